"""Decays and steps that break a careless chunked SSD."""

import numpy as np
import pytest

from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import HALF_AND_FULL, SSD
from xscan.conformance.layers.ssd import ones


def test_the_state_passes_between_chunks(target):
    y, state = SSD.run(target, ones(1000))
    assert_equal(y.ravel(), np.arange(1, 1001), "float32")
    assert state.item() == 1000


def test_the_initial_state_is_kept(target):
    y, _ = SSD.run(target, ones(1000, x=0, initial_state=7))
    assert_equal(y.ravel(), [7] * 1000, "float32")


def test_groups_are_repeated_not_tiled(target):
    y, _ = SSD.run(target, ones(3, H=4, G=2, B=[1, 2]))
    assert_equal(y[0, 0].ravel(), [1, 1, 2, 2], "float32")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (ones(256, A=-16, dt=0.1), 0.125297),
        (ones(256, A=-1, dt=[1e6] + [0.01] * 255, x=[0] + [1] * 255), 0.926536),
        (ones(100, A=0.01), 170.970),
    ],
    ids=["a strong decay", "a huge step first", "growth"],
)
def test_final_states(target, arguments, expected):
    _, state = SSD.check(target, arguments)
    assert state.item() == pytest.approx(expected, rel=1e-5)


def test_an_infinite_decay_forgets(target):
    y, _ = SSD.run(target, ones(4, A=None, log_decay=[0, 0, -np.inf, 0]))
    assert_equal(y.ravel(), [1, 2, 1, 2], "float32")


@pytest.mark.parametrize("function", ["ssd", "ssd_step"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dt": -20, "dt_softplus": True}, 2.0611536e-9),
        ({"dt": 200, "dt_softplus": True}, 200),
        ({"dt": 5, "dt_limit": (0, 1)}, 1),
        ({"dt": -5, "dt_limit": (0.5, np.inf)}, 0.5),
        ({"dt": -5}, -5),
    ],
    ids=["small softplus", "large softplus", "upper limit", "lower limit", "negative"],
)
def test_the_step(target, function, options, expected):
    arguments = ones(1, **options)
    if function == "ssd_step":
        arguments = SSD.tokens(arguments, 0) | {"state": np.zeros((1, 1, 1, 1), np.float32)}
    y, _ = SSD.run(target, arguments)
    assert y.item() == pytest.approx(expected, rel=1e-5, abs=0)


# The same kinds again, at sizes that a backend's fastest kernel takes.


@HALF_AND_FULL
def test_strong_decays(target, dtype):
    arguments = SSD.sample(L=256, dtype=dtype)
    SSD.check(target, arguments | {"dt": np.full((2, 256, 4), 0.1, "f"), "A": np.full(4, -16, "f")})


@HALF_AND_FULL
@pytest.mark.parametrize("huge", [1e2, 1e4, 1e6, 1e30])
def test_a_huge_step_does_not_swallow_the_next(target, dtype, huge):
    arguments = SSD.sample(L=256, dtype=dtype)
    arguments["dt"][:, [0, 37, 63, 130, 200]] = huge
    arguments["x"][:, [0, 37, 63, 130, 200]] = 0
    SSD.check(target, arguments)


@HALF_AND_FULL
def test_rounding_makes_no_exponent_positive(target, dtype):
    random = np.random.default_rng(0)
    dt = random.uniform(0, 10, (2, 512, 4)) * (random.random((2, 512, 4)) < 0.5)
    changes = {"A": np.full(4, -1e8, "f"), "dt": dt.astype("f")}
    SSD.check(target, SSD.sample(L=512, dtype=dtype) | changes)


@HALF_AND_FULL
def test_nothing_is_clamped_unasked(target, dtype):
    arguments = SSD.sample(L=200, dtype=dtype)
    arguments["A"][:2] = 0.5
    arguments["dt"][:, ::3] *= -0.5
    SSD.check(target, arguments)


@HALF_AND_FULL
def test_infinite_decays_anywhere(target, dtype):
    arguments = SSD.sample(L=300, dtype=dtype, extras="log_decay initial_state")
    arguments["log_decay"][0, [0, 1, 31, 32, 63, 64, 100, 128, 299]] = -np.inf
    arguments["log_decay"][1, :, 0] = -np.inf
    SSD.check(target, arguments)


@HALF_AND_FULL
def test_infinite_decays_in_a_long_sequence(target, dtype):
    arguments = SSD.sample(1, 5003, dtype=dtype, extras="log_decay initial_state")
    arguments["log_decay"] /= 10
    arguments["log_decay"][0, [700, 1024, 2047, 4990], :3] = -np.inf
    SSD.check(target, arguments)


@HALF_AND_FULL
def test_a_saturated_gate(target, dtype):
    arguments = SSD.sample(dtype=dtype, extras="z")
    arguments["z"][:, ::2] *= 200
    SSD.check(target, arguments)

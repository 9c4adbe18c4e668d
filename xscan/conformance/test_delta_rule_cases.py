"""Keys and decays that break a careless chunked delta rule."""

import numpy as np
import pytest

from xscan.conformance.checks import assert_equal, relative_error
from xscan.conformance.layers import BOUNDS, DELTA_RULE, HALF_AND_FULL
from xscan.conformance.layers.delta_rule import unit

ALIKE = {"float64": 1e-11, "float32": 1e-4, "float16": 3e-3, "bfloat16": 1.5e-2}
"""The bounds for keys that are nearly equal."""

EITHER_DECAY = pytest.mark.parametrize("decay", ["log_decay", "log_decay[K]"])


def one_key(length, size, beta, **changes):
    """Return one head whose `q` and `k` are always the first unit vector."""
    arguments = DELTA_RULE.sample(1, length, H=1, G=1, K=size, V=size)
    key = np.zeros_like(arguments["k"])
    key[..., 0] = 1
    return arguments | {"q": key, "k": key, "beta": np.full((1, length, 1), beta, "f")} | changes


@pytest.mark.parametrize("dtype", ALIKE)
@pytest.mark.parametrize("noise", [0.01, 0])
@EITHER_DECAY
def test_keys_that_are_alike(target, dtype, noise, decay):
    arguments = DELTA_RULE.sample(1, 1000, dtype=dtype, extras=decay, **DELTA_RULE.real_heads)
    keys = arguments["k"].astype("d")
    arguments["k"] = unit(0.99 * keys[:, :1] + noise * keys).astype(dtype)
    if not noise:
        arguments["beta"][...], arguments["log_decay"][...] = 0.835, -1e-3
    DELTA_RULE.check(target, arguments, ALIKE[dtype] / BOUNDS[dtype])


def test_overwriting(target):
    arguments = one_key(300, 32, beta=1, scale=1)
    y, _ = DELTA_RULE.run(target, arguments)
    assert relative_error(y, arguments["v"]) <= BOUNDS["float32"]


def test_a_reflection(target):
    start = {"v": np.zeros((1, 300, 1, 1), "f"), "initial_state": np.ones((1, 1, 1, 1), "f")}
    y, _ = DELTA_RULE.run(target, one_key(300, 1, beta=2, **start))
    assert_equal(y.ravel(), [-1, 1] * 150, "float32")


def test_a_long_sequence_recalls_its_first_token(target):
    arguments = one_key(65_536, 32, beta=0, scale=1)
    arguments["beta"][:, 0] = 1
    y, _ = DELTA_RULE.run(target, arguments)
    assert_equal(y[:, -1], arguments["v"][:, 0])


def test_groups_are_repeated_not_tiled(target):
    key, ones = np.float32([1, 2]).reshape(1, 1, 2, 1), np.ones((1, 1, 4), "f")
    y, _ = target.run("gated_delta_rule", key, key, ones[..., None], ones)
    assert_equal(y.ravel(), [1, 1, 4, 4], "float32")


@HALF_AND_FULL
def test_a_channel_decays_hard(target, dtype):
    arguments = DELTA_RULE.sample(L=200, dtype=dtype, extras="log_decay[K] initial_state")
    arguments["log_decay"][..., ::2], arguments["log_decay"][..., 1::2] = -60, 0
    DELTA_RULE.check(target, arguments)


@HALF_AND_FULL
@EITHER_DECAY
@pytest.mark.parametrize("huge", [1e4, 1e30, np.inf])
def test_a_huge_decay_forgets_and_does_not_swallow_the_next(target, dtype, decay, huge):
    arguments = DELTA_RULE.sample(L=300, dtype=dtype, extras=f"{decay} initial_state")
    arguments["log_decay"][0, [0, 1, 31, 32, 63, 64, 100, 128, 299]] = -huge
    arguments["log_decay"][1, :, ..., 0] = -huge
    DELTA_RULE.check(target, arguments)


@EITHER_DECAY
def test_nothing_is_clamped_unasked(target, decay):
    arguments = DELTA_RULE.sample(L=200, extras=f"{decay} initial_state")
    arguments["log_decay"][:, ::2] *= -1
    arguments["beta"][:, ::3] *= -0.25
    DELTA_RULE.check(target, arguments)


@HALF_AND_FULL
def test_a_zero_key(target, dtype):
    arguments = DELTA_RULE.full(dtype=dtype)
    arguments["k"][:, ::3] = arguments["q"][:, ::2] = 0
    y, _ = DELTA_RULE.check(target, arguments)
    assert not y[:, ::2].any()

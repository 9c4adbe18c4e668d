"""Rates and steps that break a careless selective scan."""

import numpy as np
import pytest

from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import HALF_AND_FULL, SELECTIVE_SCAN


def ones(length, channels=1, groups=1):
    """Return `x = dt = B = C = 1` and `A = 0`."""
    arguments = SELECTIVE_SCAN.sample(1, length, channels, groups, 1)
    return {name: np.full_like(x, name != "A") for name, x in arguments.items()}


def test_the_state_passes_between_chunks(target):
    y, _ = SELECTIVE_SCAN.run(target, ones(1000))
    assert_equal(y.ravel(), np.arange(1, 1001), "float32")


def test_groups_are_repeated_not_tiled(target):
    arguments = ones(1, 4, 2)
    arguments["B"][:, :, 1] = 2
    assert_equal(SELECTIVE_SCAN.run(target, arguments)[0].ravel(), [1, 1, 2, 2], "float32")


@pytest.mark.parametrize(("dt", "step"), [(-20, 2.0611536e-9), (200, 200)])
def test_softplus_at_its_ends(target, dt, step):
    changes = {"dt": np.full((1, 1, 1), dt, "f"), "dt_softplus": True}
    y, _ = SELECTIVE_SCAN.run(target, ones(1) | changes)
    assert y.item() == pytest.approx(step, rel=1e-5, abs=0)


@HALF_AND_FULL
@pytest.mark.parametrize("huge", [1e2, 1e6, 1e30])
def test_a_huge_step_does_not_swallow_the_next(target, dtype, huge):
    arguments = SELECTIVE_SCAN.sample(L=256, dtype=dtype)
    arguments["dt"][:, [0, 37, 63, 130, 200]] = huge
    arguments["x"][:, [0, 37, 63, 130, 200]] = 0
    SELECTIVE_SCAN.check(target, arguments)


@HALF_AND_FULL
def test_an_infinite_rate_forgets(target, dtype):
    arguments = SELECTIVE_SCAN.full(dtype=dtype)
    arguments["A"][::3, ::2] = -np.inf
    SELECTIVE_SCAN.check(target, arguments)


@HALF_AND_FULL
def test_nothing_is_clamped_unasked(target, dtype):
    arguments = SELECTIVE_SCAN.sample(L=200, dtype=dtype)
    arguments["A"][:2] = 0.5
    arguments["dt"][:, ::3] *= -0.5
    SELECTIVE_SCAN.check(target, arguments)


def test_growth_times_nothing(target):
    arguments = ones(1000) | {"A": np.float32([[30]])}
    arguments["x"][:, :-1] = 0
    assert_equal(SELECTIVE_SCAN.run(target, arguments)[0], arguments["x"])


@HALF_AND_FULL
def test_a_saturated_gate(target, dtype):
    arguments = SELECTIVE_SCAN.sample(dtype=dtype, extras="z")
    arguments["z"][:, ::2] *= 200
    SELECTIVE_SCAN.check(target, arguments)

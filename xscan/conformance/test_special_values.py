"""NaN, infinities, signed zeros, subnormals, and products that overflow when regrouped."""

import numpy as np
import pytest
from numpy import inf, nan

from xscan.conformance import libraries, samples
from xscan.conformance.checks import assert_equal, assert_within, check
from xscan.conformance.samples import REDUCTIONS, SCANS

LINES = pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 9), 1), ((70_001,), 0), ((3001, 5), 0)],
    ids=["rows", "long", "columns"],
)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        ("cumulative_logsumexp", [2, -inf, -inf, 1, 3], [2, 2, 2, 2.313262, 3.407606]),
        ("cumulative_logsumexp", [inf, inf, 1], [inf, inf, inf]),
        ("cumulative_logsumexp", [-inf, -inf], [-inf, -inf]),
        ("cumulative_logsumexp", [1, nan, 2], [1, nan, nan]),
        ("cumulative_logsumexp", [inf, -inf, nan], [inf, inf, nan]),
        ("cumulative_logsumexp", [-3e38, 3e38, -3e38], [-3e38, 3e38, 3e38]),
        ("logsumexp", [250, 248, 255, 251], 255.025634),
        ("logsumexp", [-1000, -1000], -999.306853),
        ("logsumexp", [-inf, -inf], -inf),
        ("logsumexp", [inf, inf, 1], inf),
        ("logsumexp", [-inf, nan], nan),
        ("cumulative_max", [1, 3, nan, 5], [1, 3, nan, nan]),
        ("cumulative_min", [3, 1, nan, 0], [3, 1, nan, nan]),
        ("cumulative_sum", [1, inf, 1, -inf, 1], [1, inf, inf, nan, nan]),
        ("cumulative_prod", [2, inf, -1, 0, 1], [2, inf, -inf, nan, nan]),
    ],
    ids=str,
)
def test_examples(target, function, x, expected):
    expected = np.array(expected, float)
    assert_within(target.run(function, np.float32(x)), expected, 1e-6 * abs(expected))


def test_exclusive_is_not_done_by_subtracting(target):
    assert_equal(target.run("cumulative_sum", np.float32([1, inf]), exclusive=True), [0, 1], "f")
    x = np.float32([1, 1e30, nan])
    assert_equal(target.run("cumulative_sum", x, exclusive=True), [0, 1, 1e30], "f")


@pytest.mark.parametrize("function", ["logsumexp", "cumulative_logsumexp"])
@pytest.mark.parametrize("x", [[0, -40], [-40, 0]], ids=str)
def test_a_small_term_is_not_lost_against_one(target, function, x):
    last = target.run(function, np.float64(x)).flat[-1]
    assert last == pytest.approx(4.248354255291589e-18, rel=1e-12, abs=0)


@pytest.mark.parametrize("function", SCANS + REDUCTIONS)
@pytest.mark.parametrize("value", [nan, inf, -inf])
@pytest.mark.parametrize("length", [5, 20_011])
def test_special_values_anywhere(target, function, value, length):
    for places in ([0], [length // 2], [-1], [1, length - 2]):
        x = samples.suited(function, (length,))
        x[places] = value
        check(target, function, x)


@LINES
@pytest.mark.parametrize("function", ["cumulative_logsumexp", "logsumexp"])
def test_logsumexp_over_a_wide_range(target, function, shape, axis):
    x = samples.values(shape) * 300
    np.moveaxis(x, axis, 0)[: shape[axis] // 2] = -inf
    check(target, function, x, axis=axis)
    # Early outputs must not be shifted by a maximum that comes after them.
    rising = (np.indices(shape)[axis] * 3 - 5000).astype(np.float32)
    check(target, function, rising, axis=axis)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2,), 0), ((40, 9), 1), ((70_001,), 0), ((3001, 5), 0)], ids=str
)
def test_no_sum_is_seeded_with_a_positive_zero(target, shape, axis):
    y = target.run("cumulative_sum", np.full(shape, -0.0, np.float32), axis=axis)
    assert not y.any()
    assert np.signbit(y).all()


@pytest.mark.parametrize("dtype", samples.FLOATS)
def test_subnormals_are_kept(target, dtype):
    target.needs_compiled()
    x = np.ones(7, f"u{np.dtype(dtype).itemsize}").view(dtype)
    if not libraries.keeps_subnormals(target.put(x)):
        pytest.skip("the device flushes them")
    y = target.run("cumulative_sum", x)
    assert_equal(y.view(f"u{x.itemsize}"), range(1, 8), f"u{x.itemsize}")


@pytest.mark.parametrize("function", ["cumulative_prod", "prod"])
@pytest.mark.parametrize(
    "x",
    [np.float64([0, 1, 1e200, 1e200]), np.float32([0] + [2] * 10**6)],
    ids=["four", "a million"],
)
def test_a_product_that_holds_a_zero_is_zero(target, function, x):
    target.needs_compiled()
    assert not target.run(function, x).any()


@LINES
def test_a_zero_after_an_overflow_gives_zero(target, shape, axis):
    target.needs_compiled()
    x = np.full(shape, -1e30, np.float32)
    np.moveaxis(x, axis, 0)[4] = 0
    assert not np.moveaxis(target.run("cumulative_prod", x, axis=axis), axis, 0)[4:].any()
    assert not target.run("prod", x, axis=axis).any()


def test_factors_that_cancel_in_turn_do_not_overflow(target):
    target.needs_compiled()
    x = np.tile(np.float32([2, 0.5]), 1 << 19)
    assert_equal(target.run("cumulative_prod", x), np.cumprod(x))
    assert target.run("prod", x) == 1


@pytest.mark.parametrize(
    ("shape", "axis"), [((1000,), 0), ((40, 200), 1), ((70_001,), 0), ((3001, 5), 0)], ids=str
)
@pytest.mark.parametrize("initial", [None, 0.0])
def test_a_zero_carry_adds_zero(target, shape, axis, initial):
    target.needs_compiled()
    b = np.zeros(shape, np.float32)
    np.moveaxis(b, axis, 0)[-1] = 1
    for a in (2, np.full(shape, -1e30, np.float32)):
        assert_equal(target.run("linear_recurrence", a, b, axis=axis, initial=initial), b)

"""The error bounds hold at any length, on inputs whose roundings all lean one way."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import check, check_recurrence

LONG = pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**21,), 0), ((2**19, 2), 0), ((2**15, 64), 0), ((64, 2**15), 1)],
    ids=["row", "two columns", "columns", "rows"],
)


@pytest.mark.parametrize("columns", [(), (2,)], ids=str)
def test_float32_does_not_stall(target, columns):
    x = target.put(np.ones((2**24 + 8, *columns), np.float32))
    ends = target.get(target.call("cumulative_sum", x, axis=0)[-1, ...])
    assert (ends == 16777224).all()
    assert (target.get(target.call("sum", x, axis=0)) == 16777224).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_round_once(target, dtype):
    x = np.ones(4096, dtype)
    assert (target.run("cumulative_sum", x) == np.arange(1.0, 4097).astype(dtype)).all()
    assert target.run("sum", x) == 4096


def test_float16_may_leave_its_range_on_the_way(target):
    x = np.float16([60000, 60000, -60000, -60000, 1])
    assert target.run("cumulative_sum", x).tolist() == [60000, np.inf, 60000, 0, 1]


def test_logsumexp_does_not_stall(target):
    x = np.zeros(2**22, np.float32)
    assert target.run("cumulative_logsumexp", x)[-1] == pytest.approx(15.249238, rel=4e-6)
    assert target.run("logsumexp", x) == pytest.approx(15.249238, rel=4e-6)


@LONG
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_of_one_value(target, dtype, shape, axis):
    x = np.full(shape, 0.1, dtype)
    check(target, "cumulative_sum", x, axis=axis)
    check(target, "sum", x, axis=axis)


@LONG
@pytest.mark.parametrize(("dtype", "small"), [("float32", 5e-8), ("float64", 1e-16)])
def test_small_terms_after_a_large_one(target, dtype, small, shape, axis):
    x = np.full(shape, small, dtype)
    np.moveaxis(x, axis, 0)[0] = 1
    check(target, "cumulative_sum", x, axis=axis)
    check(target, "sum", x, axis=axis)


@LONG
def test_logsumexp_of_a_slow_rise(target, shape, axis):
    """Each element is a new maximum, so the sum so far is rescaled at every step."""
    x = (np.indices(shape)[axis] * 1e-5 - 12).astype(np.float32)
    check(target, "cumulative_logsumexp", x, axis=axis)
    check(target, "logsumexp", x, axis=axis)


def test_logsumexp_in_float64(target):
    x = samples.values((300_007,), "float64")
    check(target, "cumulative_logsumexp", x)
    check(target, "logsumexp", x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_of_one_value(target, dtype):
    """A tree of squarings repeats one rounding error, where a loop's errors cancel."""
    target.needs_compiled()
    x = np.full(300_007, 1.00001, dtype)
    check(target, "cumulative_prod", x)
    check(target, "prod", x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("a", [0.9, 0.9999, 1.00001])
def test_long_moving_averages(target, dtype, a):
    target.needs_compiled()
    check_recurrence(target, np.full(100_003, a, dtype), samples.values((100_003,), dtype))

"""Long lines of an operator that only selects, where most blocks are passed over."""

import numpy as np
import pytest

import xscan
from xscan.frontend.function import REGISTRY
from xscan.operators.recipe import Feed, build
from xscan_numpy.fold.costs import selects

LENGTH = 700_003


def records_at(places, dtype):
    """Return noise with ties, and a new record at each of some places."""
    x = np.random.default_rng(0).integers(-90, -80, LENGTH).astype(dtype)
    x[places] = np.arange(len(places)) - 70
    return x


def running_argmax(x):
    is_record = np.r_[True, x[1:] > np.maximum.accumulate(x)[:-1]]
    return np.maximum.accumulate(np.where(is_record, np.arange(len(x)), 0))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_no_record_is_passed_over(each_processor, dtype):
    """Records fall in every lane of a block, next to each other, and at the line's end."""
    places = np.r_[np.arange(1, 130) * 4097, 600_000:600_040, LENGTH - 2, LENGTH - 1]
    x = records_at(places, dtype)
    np.testing.assert_array_equal(xscan.cumulative_argmax(x), running_argmax(x))
    backwards = xscan.cumulative_argmax(x[::-1], reverse=True)
    np.testing.assert_array_equal(LENGTH - 1 - backwards[::-1], running_argmax(x))


def test_the_first_nan_is_the_last_record():
    x = records_at([5, 300_001, 500_000], "float32")
    expected = running_argmax(x)
    x[[400_009, 600_000]], expected[400_009:] = np.nan, 400_009
    np.testing.assert_array_equal(xscan.cumulative_argmax(x), expected)


def test_a_zero_of_the_other_sign_is_a_change():
    x = np.full(LENGTH, np.nan, "float32")
    x[0], x[300_001], x[500_003] = 0.0, -0.0, 0.0
    assert np.flatnonzero(np.signbit(xscan.fill_forward(x))).tolist() == [*range(300_001, 500_003)]


def test_a_users_selection_in_an_exclusive_scan_and_a_reduction():
    def best(earlier, later):
        takes = later[0] > earlier[0]
        return tuple(xscan.math.where(takes, b, a) for a, b in zip(earlier, later, strict=True))

    x, names = records_at([9, 70_000, 650_001], "int32"), np.arange(LENGTH) * 3
    _, before = xscan.associative_scan(best, (x, names), exclusive=True, initial=(-100, -1))
    np.testing.assert_array_equal(before, np.r_[-1, 3 * running_argmax(x)[:-1]])
    assert xscan.associative_reduce(best, (x, names))[1] == 3 * 650_001


@pytest.mark.parametrize(("name", "expected"), [("max", True), ("sum", False), ("prod", False)])
def test_which_operators_select(name, expected):
    operator = build(REGISTRY[name].recipe, (Feed("int32", "int32"),), ("int32",))
    assert selects(operator) == expected

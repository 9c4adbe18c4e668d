"""Shapes that reach every schedule: many rows, long rows, narrow and wide columns."""

import pytest

from xscan.conformance import samples
from xscan.conformance.checks import check, check_order, check_recurrence

REGIMES = {
    "tiny rows": ((70_000, 2), 1),
    "short rows": ((9001, 32), 1),
    "odd short rows": ((5003, 37), 1),
    "medium rows": ((1201, 515), 1),
    "aligned rows": ((300, 4096), 1),
    "a few long rows": ((3, 300_007), 1),
    "one long row": ((2**21 + 5,), 0),
    "two columns": ((200_003, 2), 0),
    "narrow columns": ((20_011, 64), 0),
    "odd narrow columns": ((30_011, 7), 0),
    "wide columns": ((1031, 1028), 0),
    "short wide columns": ((2, 1280, 1280), 0),
    "a middle axis": ((33, 301, 65), 1),
    "many small planes": ((70_000, 3, 2), 1),
}
SPARSE = ["short rows", "a few long rows", "narrow columns", "wide columns"]
"""One of each kind, for the operators that are not run on all."""


def regimes(usual=REGIMES):
    """Parametrize over all regimes, of which those that are not `usual` run on request."""
    return pytest.mark.parametrize(
        ("shape", "axis"),
        [
            pytest.param(*case, id=name, marks=() if name in usual else pytest.mark.exhaustive)
            for name, case in REGIMES.items()
        ],
    )


@regimes()
def test_sums(target, shape, axis):
    x = samples.values(shape)
    check(target, "cumulative_sum", x, axis=axis)
    check(target, "sum", x, axis=axis)


@regimes()
def test_scan_order(target, shape, axis):
    check_order(target, "associative_scan", samples.maps(shape), axis=axis)


@regimes()
def test_reduction_order(target, shape, axis):
    check_order(target, "associative_reduce", samples.maps(shape), axis=axis)


@regimes(SPARSE)
def test_scan_order_backwards_from_a_carry(target, shape, axis):
    initial = samples.maps(shape[:axis] + shape[axis + 1 :], seed=5)
    options = {"axis": axis, "initial": initial, "exclusive": True, "reverse": True}
    check_order(target, "associative_scan", samples.maps(shape), **options)


@regimes(SPARSE)
def test_include_initial(target, shape, axis):
    check(target, "cumulative_sum", samples.values(shape), axis=axis, include_initial=True)


@regimes(SPARSE)
def test_segments(target, shape, axis):
    x = samples.values(shape)
    for mean in (30, 1 + shape[axis] / 4):
        ids = samples.segments((shape[axis],), mean=mean)
        check(target, "cumulative_sum", x, axis=axis, segment_ids=ids)


@regimes(SPARSE)
@pytest.mark.parametrize("function", ["cumulative_logsumexp", "logsumexp", "argmax"])
def test_compound_states(target, function, shape, axis):
    check(target, function, samples.suited("cumulative_max", shape), axis=axis)


@regimes(SPARSE)
def test_recurrence(target, shape, axis):
    check_recurrence(target, samples.decays(shape), samples.values(shape), axis=axis)


@regimes(["a few long rows", "narrow columns"])
@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        ("cumulative_max", "int8"),
        ("cumulative_sum", "bfloat16"),
        ("cumulative_sum", "int64"),
        ("cumulative_prod", "float32"),
    ],
)
def test_other_widths(target, function, dtype, shape, axis):
    check(target, function, samples.suited(function, shape, dtype), axis=axis)


def test_order_through_every_level_of_the_tree(target):
    target.needs_compiled()
    maps = samples.maps((2**24 + 2**13 + 3,))
    check_order(target, "associative_scan", maps)


@pytest.mark.parametrize("axis", [None, (0, 2), (0, 2, 3), (1, 3)], ids=str)
def test_several_large_axes(target, axis):
    shape = (33, 5, 67, 41)
    check(target, "sum", samples.values(shape), axis=axis)
    check_order(target, "associative_reduce", samples.maps(shape), axis=axis)

"""The options of the built-in scans."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, assert_right, check, check_segsum
from xscan.conformance.layouts import LAYOUTS, Placed
from xscan.conformance.samples import DIRECTIONS, SCANS

SHAPE = (3, 37, 5)


@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        ("inclusive", [1, 3, 6]),
        ("exclusive", [0, 1, 3]),
        ("reverse", [6, 5, 3]),
        ("both", [5, 3, 0]),
        ("include_initial", [0, 1, 3, 6]),
        ("include_initial-reverse", [6, 5, 3, 0]),
    ],
)
def test_directions_by_example(target, direction, expected):
    actual = target.run("cumulative_sum", np.float32([1, 2, 3]), **DIRECTIONS[direction])
    assert_equal(actual, expected, "float32")


@pytest.mark.parametrize("function", SCANS)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_directions(target, function, direction):
    check(target, function, samples.suited(function, (37,)), **DIRECTIONS[direction])


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_every_axis(target, axis, direction):
    check(target, "cumulative_sum", samples.values(SHAPE), axis=axis, **DIRECTIONS[direction])


@pytest.mark.parametrize("function", SCANS)
def test_columns(target, function):
    check(target, function, samples.suited(function, SHAPE), axis=1)


@pytest.mark.parametrize("function", ["cumulative_max", "cumulative_min"])
@pytest.mark.parametrize("dtype", ["bool", "int64"])
def test_identities_of_other_types(target, function, dtype):
    check(target, function, samples.values((9,), dtype), exclusive=True)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 3), (1,), (1, 1), (4, 1)], ids=str)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_empty_and_single_axes(target, shape, direction):
    for axis in range(len(shape)):
        check(target, "cumulative_sum", samples.values(shape), axis=axis, **DIRECTIONS[direction])


@pytest.mark.parametrize("function", SCANS)
def test_initial_takes_the_place_of_the_identity(target, function):
    check(target, function, samples.suited(function, (37,)), initial=0.75, include_initial=True)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("shape", [(3, 5), (5,), (3, 1), ()], ids=str)
def test_initial_broadcasts(target, direction, shape):
    x, initial = samples.values(SHAPE), samples.values(shape, seed=1)
    check(target, "cumulative_sum", x, axis=1, initial=initial, **DIRECTIONS[direction])


@pytest.mark.parametrize("initial", [3, np.int8(3), np.float32(3), np.array(3, np.int16)], ids=repr)
def test_initial_is_cast(target, initial):
    check(target, "cumulative_sum", samples.values((37,)), initial=initial)


def test_a_large_integer_initial_is_exact(target):
    check(target, "cumulative_sum", np.int64([1, 2, 3]), initial=2**62 + 1)


def test_initial_is_a_view(target):
    initial = Placed(samples.values((3, 5), seed=1), LAYOUTS["strided"])
    check(target, "cumulative_sum", samples.values(SHAPE), axis=1, initial=initial)


def test_initial_of_an_empty_scan(target):
    x, initial = samples.values((2, 0)), np.float32([4, 5])
    actual = target.run("cumulative_sum", x, axis=1, initial=initial, include_initial=True)
    assert_equal(actual, [[4], [5]], "float32")


@pytest.mark.parametrize("function", SCANS)
def test_pieces_equal_the_whole(target, function):
    x = samples.suited(function, (200,))
    first = target.run(function, x[:77])
    second = target.run(function, x[77:], initial=first[-1, ...])
    assert_right(target, function, np.concatenate([first, second]), x)


def test_initial_keeps_the_accumulators_precision(target):
    x = np.float16([1, 1, 1])
    assert_equal(target.run("cumulative_sum", x, initial=2049.0), [2050, 2052, 2052], "float16")


@pytest.mark.parametrize("function", SCANS)
def test_segments(target, function):
    x, ids = samples.suited(function, (300,)), samples.segments((300,))
    check(target, function, x, segment_ids=ids)


@pytest.mark.parametrize("direction", ["inclusive", "exclusive", "reverse", "both"])
@pytest.mark.parametrize("initial", [None, 100.0])
def test_initial_reaches_the_first_segment_scanned(target, direction, initial):
    x, ids = samples.values((300,)), samples.segments((300,))
    check(target, "cumulative_sum", x, segment_ids=ids, initial=initial, **DIRECTIONS[direction])


@pytest.mark.parametrize("shape", [(37,), SHAPE, (1, 37, 5), (3, 37, 1), (3, 1, 5)], ids=str)
def test_segment_ids_broadcast(target, shape):
    ids = samples.segments(shape, axis=min(len(shape) - 1, 1))
    check(target, "cumulative_sum", samples.values(SHAPE), axis=1, segment_ids=ids)


def test_flat_segment_ids_follow_the_axis(target):
    x, ids = samples.values((6, 6)), np.int32([0, 0, 1, 1, 1, 0])
    check(target, "cumulative_sum", x, axis=0, segment_ids=ids)


@pytest.mark.parametrize(
    "ids",
    [
        np.array([False, False, True, False, False, True]),
        np.uint64([0, 2**32, 2**32, 2**63, 2**63 + 1, 0]),
        np.int32([5] * 6),
        np.arange(6, dtype=np.int32),
    ],
    ids=["bool", "wide", "one", "all"],
)
def test_kinds_of_segment_ids(target, ids):
    check(target, "cumulative_sum", samples.values((6,)), segment_ids=ids)


@pytest.mark.parametrize("function", SCANS)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_nothing_crosses_a_segment_boundary(target, function, poison):
    x, ids = samples.suited(function, (300,)), samples.segments((300,))
    x[3::41] = poison
    check(target, function, x, segment_ids=ids)


@pytest.mark.parametrize("shape", [(0,), (1,), (2, 3), (2, 40, 40)], ids=str)
def test_segsum(target, shape):
    x = samples.values(shape)
    check_segsum(target, x)


def test_segsum_adds_and_never_subtracts(target):
    x = -abs(samples.values((2, 40)))
    x[0, 7], x[0, 20], x[1, 3] = -np.inf, -np.inf, -1e9
    check_segsum(target, x)


def test_segsum_of_a_view(target):
    check_segsum(target, Placed(samples.values((3, 33), "float64"), LAYOUTS["strided"]))

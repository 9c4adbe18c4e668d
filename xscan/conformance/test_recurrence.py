"""`linear_recurrence`."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, check_recurrence
from xscan.conformance.layouts import LAYOUTS, Placed

SHAPE = (3, 37, 5)


def test_operands_are_not_swapped(target):
    a, b = np.float32([2, 3, 4]), np.float32([1, 1, 1])
    assert_equal(target.run("linear_recurrence", a, b), [1, 4, 17], "float32")
    assert_equal(target.run("linear_recurrence", a, b, reverse=True), [9, 4, 1], "float32")


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("reverse", [False, True])
def test_every_axis(target, axis, reverse):
    a, b = samples.decays(SHAPE), samples.values(SHAPE)
    check_recurrence(target, a, b, axis=axis, reverse=reverse)


@pytest.mark.parametrize("dtype", samples.FLOATS + samples.COMPLEX)
def test_types(target, dtype):
    a, b = samples.decays((300,), dtype), samples.values((300,), dtype)
    assert check_recurrence(target, a, b).dtype == dtype


@pytest.mark.parametrize(
    ("a", "b", "result"), [("float64", "float32", "float64"), ("float32", "complex64", "complex64")]
)
def test_types_promote(target, a, b, result):
    h = check_recurrence(target, samples.decays((37,), a), samples.values((37,), b))
    assert h.dtype == result


def test_integers_become_the_default_float(target):
    h = target.run("linear_recurrence", np.int32([2, 3, 4]), np.int32([1, 1, 1]))
    assert_equal(h, [1, 4, 17], target.traits.default_float)


@pytest.mark.parametrize("a", [0.875, np.float32(0.875), np.array(0.875, np.float32)], ids=repr)
def test_a_scalar_gives_a_moving_average(target, a):
    assert check_recurrence(target, a, samples.values(SHAPE), axis=1).dtype == "float32"


def test_a_scalar_is_added(target):
    assert check_recurrence(target, samples.decays((37,)), 0.5).dtype == "float32"


@pytest.mark.parametrize(
    ("a", "b"),
    [((5,), (5, 5)), ((37, 1), SHAPE), (SHAPE, (1, 37, 1)), ((3, 1, 1), (37, 5))],
    ids=str,
)
def test_operands_broadcast(target, a, b):
    check_recurrence(target, samples.decays(a), samples.values(b), axis=-2)


def test_operands_differ_in_layout(target):
    a = Placed(samples.decays(SHAPE), LAYOUTS["transposed"])
    check_recurrence(target, a, Placed(samples.values(SHAPE), LAYOUTS["strided"]), axis=1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("initial", [2.5, samples.values((3, 5), seed=3)], ids=["scalar", "array"])
def test_initial(target, reverse, initial):
    a, b = samples.decays(SHAPE), samples.values(SHAPE)
    check_recurrence(target, a, b, axis=1, initial=initial, reverse=reverse)


@pytest.mark.parametrize("first", [np.inf, np.nan])
def test_without_initial_the_first_coefficient_is_unused(target, first):
    h = target.run("linear_recurrence", np.float32([first, 2, 2]), np.float32([1, 1, 1]))
    assert_equal(h, [1, 3, 7], "float32")


@pytest.mark.parametrize("reverse", [False, True])
def test_segments(target, reverse):
    a, b, ids = samples.decays((300,)), samples.values((300,)), samples.segments((300,))
    a[50], b[120], b[200] = np.nan, np.nan, np.inf
    check_recurrence(target, a, b, segment_ids=ids, initial=7.0, reverse=reverse)


def test_a_zero_coefficient_forgets(target):
    a, b = np.ones(5000, np.float32), np.ones(5000, np.float32)
    a[::1000], b[500::1000] = 0, 1e30
    h = target.run("linear_recurrence", a, b)
    assert_equal(h.reshape(5, 1000)[:, :500], np.tile(np.arange(1, 501), (5, 1)), "float32")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_special_values_go_only_forward(target, value):
    a, b = np.ones(5000, np.float32), samples.values((5000,))
    b[3001] = value
    check_recurrence(target, a, b)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1, 3)], ids=str)
def test_empty_and_single_axes(target, shape):
    check_recurrence(target, samples.decays(shape), samples.values(shape), axis=0)

"""The options of the built-in reductions."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, check
from xscan.conformance.layouts import LAYOUTS, Placed
from xscan.conformance.samples import REDUCTIONS

SHAPE = (3, 4, 37, 5)


@pytest.mark.parametrize("function", REDUCTIONS)
@pytest.mark.parametrize("axis", [None, 2, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(target, function, axis, keepdims):
    check(target, function, samples.suited(function, SHAPE), axis=axis, keepdims=keepdims)


@pytest.mark.parametrize(
    "axis", [(), (0,), (0, 1), (0, 2), (3, 1), (0, 2, 3), (-1, 0), (0, 1, 2, 3)], ids=str
)
@pytest.mark.parametrize("keepdims", [False, True])
def test_several_axes(target, axis, keepdims):
    check(target, "sum", samples.values(SHAPE), axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("function", ["logsumexp", "max"])
def test_axes_apart(target, function):
    check(target, function, samples.values(SHAPE), axis=(0, 2, 3))


@pytest.mark.parametrize("function", REDUCTIONS)
def test_no_dimensions(target, function):
    check(target, function, np.array(1.5, np.float32))


@pytest.mark.parametrize(
    ("function", "value"), [("sum", 0), ("prod", 1), ("logsumexp", -np.inf), ("mean", np.nan)]
)
def test_nothing_reduces_to_the_identity(target, function, value):
    assert_equal(target.run(function, samples.values((0,))), value, "float32")
    assert_equal(target.run(function, samples.values((2, 0)), axis=1), [value] * 2, "float32")
    assert_equal(target.run(function, samples.values((2, 0)), axis=0), [], "float32")


@pytest.mark.parametrize("function", ["max", "min", "argmax", "argmin"])
def test_nothing_has_no_extreme(target, function):
    x = samples.values((0, 2))
    assert target.run(function, x, axis=1).shape == (0,)
    for axis in (0, None):
        with pytest.raises(ValueError, match=function):
            target.run(function, x, axis=axis)


@pytest.mark.parametrize("function", ["argmax", "argmin"])
@pytest.mark.parametrize(("shape", "axis"), [((70_001,), 0), ((9, 300), 1), ((3001, 5), 0)])
def test_the_first_tie_wins(target, function, shape, axis):
    x = np.clip(np.round(samples.values(shape)), -2, 2)
    check(target, function, x, axis=axis)
    for value in (0.0, np.inf, -np.inf):
        check(target, function, np.full(shape, value, np.float32), axis=axis)


@pytest.mark.parametrize("function", ["argmax", "argmin"])
def test_zeros_of_either_sign_tie(target, function):
    for zeros in ([0.0, -0.0], [-0.0, 0.0]):
        assert target.run(function, np.float32(zeros * 40)) == 0


@pytest.mark.parametrize("function", ["argmax", "argmin"])
@pytest.mark.parametrize("length", [9, 70_001])
def test_the_first_nan_wins(target, function, length):
    x = samples.values((length,))
    x[[0, 1]] = np.inf, -np.inf
    x[[length // 3, length // 2, -1]] = np.nan
    assert target.run(function, x) == length // 3


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [None, 0])
def test_positions_count_in_index_order(target, layout, axis):
    x = np.clip(np.round(samples.values((23, 31))), -2, 2)
    check(target, "argmax", Placed(x, LAYOUTS[layout]), axis=axis)

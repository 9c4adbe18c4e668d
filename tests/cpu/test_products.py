"""Real products, where the quick loops have to hand over to the careful ones."""

import numpy as np
import pytest

import xscan
from xscan.frontend.function import REGISTRY
from xscan.operators.recipe import Feed, build
from xscan_numpy.fold.products import multiplies

SHAPE = 100, 4096 + 77


def factors(dtype):
    rng = np.random.default_rng(0)
    return (np.exp(rng.normal(0, 1e-2, SHAPE)) * rng.choice([-1, 1], SHAPE)).astype(dtype)


def assert_as_a_loop(x):
    with np.errstate(all="ignore"):
        expected = np.cumprod(x.astype(np.longdouble), 1).astype(x.dtype)
    bound = 4e-6 if x.dtype == "float32" else 1e-12
    running, total = xscan.cumulative_prod(x, axis=1), xscan.prod(x, axis=1)
    for actual, right in (running, expected), (total, expected[:, -1]):
        np.testing.assert_allclose(actual, right, bound)
        np.testing.assert_array_equal(np.signbit(actual[right == 0]), np.signbit(right[right == 0]))


@pytest.mark.parametrize(("dtype", "expected"), [("float32", True), ("complex64", False)])
def test_only_factors_without_errors_are_recognised(dtype, expected):
    operator = build(REGISTRY["prod"].recipe, (Feed(dtype, dtype),), (dtype,))
    assert multiplies(operator) == expected
    assert not multiplies(operator.resumed())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_factors_anywhere_in_a_line(each_processor, dtype):
    x = factors(dtype)
    for row in range(0, len(x), 2):
        x[row, row * 85 % SHAPE[1]] = [0, -0.0, np.inf, np.nan][row // 2 % 4]
    assert_as_a_loop(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_lane_that_underflows_and_recovers_loses_nothing(each_processor, dtype):
    """Neighbours cancel, but the elements that share a lane sink among the subnormals."""
    x, step = factors(dtype), 2.0 ** (13 if dtype == "float32" else 98)
    for number, scale in enumerate([step] * 4 + [1 / step] * 4):
        x[:, 32 * number : 32 * number + 5] *= [scale**-4, *[scale] * 4]
    assert_as_a_loop(x)


def test_a_prefix_and_a_shift():
    x = factors("float32")[:, :4096]
    expected = np.cumulative_prod(x.astype(float), axis=1, include_initial=True)
    actual = xscan.cumulative_prod(x, axis=1, include_initial=True)
    np.testing.assert_allclose(actual, expected, 4e-6)
    xscan.cumulative_prod(x[:, ::-1], axis=1, reverse=True, initial=-3, out=x[:, ::-1])
    np.testing.assert_allclose(x, -3 * expected[:, 1:], 4e-6)

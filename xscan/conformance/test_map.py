"""`map`, and what a function may do with an element: each means what it means in NumPy."""

from functools import partial

import array_api_compat
import numpy as np
import pytest
from numpy import inf, nan

import xscan
from xscan.conformance import reference, samples
from xscan.conformance.checks import assert_equal, relative_error
from xscan.conformance.layouts import LAYOUTS, Placed
from xscan.math import astype, logsumexp, solve, stack

TURN = np.float32([[0, 1, 0], [0.5, 0, 0], [0, 0, 2]])

# Each takes a namespace, a 3 x 3 matrix and a vector of 3.
ON_AXES = {
    "products": lambda m, a, v: (a @ a.mT, a @ v, v @ a, v @ v),
    "constants": lambda m, a, v: (TURN @ a[:, :1] + TURN[:, 1:2], v * np.float32(0.3)),
    "stacks of matrices": lambda m, a, v: m.stack([a[:2], -a[1:]]) @ v,
    "broadcasting": lambda m, a, v: m.where(v[:, None] > v[:2], a[..., :1], 0.5),
    "indices": lambda m, a, v: (a[-1, ::-2], a[None, ..., 1], a[2:0:-1, 0], v[0][..., None]),
    "unpacking": lambda m, a, v: m.stack([x * y for x, y in zip(a[0], v, strict=True)], axis=-1),
    "sums": lambda m, a, v: (m.sum(a), m.sum(a, axis=0), m.sum(a, axis=(-1,), keepdims=True)),
    "extremes": lambda m, a, v: (m.max(a, axis=-1), m.min(a, axis=(0, 1)), m.max(v > 0)),
    "numpy's names": lambda m, a, v: np.sum(np.stack([v, np.clip(v, 0, 1)], 1), axis=1),
}
ELEMENTWISE = {
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin", "logaddexp"), 2),
    **dict.fromkeys(("isfinite", "sign", "floor", "ceil", "sin", "cos", "tanh", "exp"), 1),
    **dict.fromkeys(("conj", "real", "imag"), 1),
}
SPECIAL = np.float32([nan, inf, -inf, 0, -0.0, 1, -1.5, 2.5, 0.1, -20])


def flat(values):
    return [y for value in values for y in (value if isinstance(value, tuple) else (value,))]


def assert_close(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def needs_namespace(target):
    if not array_api_compat.is_array_api_obj(target.put(SPECIAL)):
        pytest.skip("has no Array API namespace")


@pytest.mark.parametrize("padding", [1, 300], ids=["compiled", "whole arrays"])
def test_operations_over_axes(target, padding):
    def fn(m, a, v):
        return flat(expression(m, a, v) for expression in ON_AXES.values())

    if padding > 1:
        needs_namespace(target)
    a, v, unused = samples.values((5, 3, 3)), samples.values((5, 3), seed=1), np.zeros(padding, "f")
    actual = target.run(
        "map", lambda a, v, _: fn(xscan.math, a, v), a, v, unused, element_ndim=(2, 1, 1)
    )
    for y, right in zip(actual, reference.mapped(partial(fn, np), a, v), strict=True):
        assert_close(y, right)


@np.errstate(all="ignore")
def test_elementwise_functions(target):
    def fn(m, x, y):
        results = [getattr(m, name)(*(x, y)[:count]) for name, count in ELEMENTWISE.items()]
        return [*results, m.clip(x, -1, 2), m.clip(x, y, None), m.astype(x > y, np.int8)]

    x, y = np.meshgrid(SPECIAL, SPECIAL)
    actual = target.run("map", lambda x, y: fn(xscan.math, x, y), x, y)
    for result, expected in zip(actual, fn(np, x, y), strict=True):
        assert_close(result, expected)


@np.errstate(all="ignore")
def test_elementwise_functions_take_ordinary_arrays(target):
    x, m = target.put(SPECIAL), xscan.math
    assert_close(target.get(m.fmax(x, 1)), np.fmax(SPECIAL, 1))
    assert_close(target.get(m.where(m.isnan(x), 2.0, x)), np.where(np.isnan(SPECIAL), 2, SPECIAL))
    assert_close(target.get(m.imag(x)), SPECIAL.imag)
    assert_close(target.get(m.astype(x, "complex64")), SPECIAL.astype("complex64"))


def test_parts_of_complex_numbers(target):
    z = samples.values((9, 2, 2), "complex64")
    actual = target.run("map", lambda z: (z.real, z.imag, z.mT.conj() @ z), z, element_ndim=2)
    for result, expected in zip(actual, (z.real, z.imag, z.mT.conj() @ z), strict=True):
        assert_close(result, expected)


def test_logsumexp_at_the_extremes(target):
    x = np.float32([[-inf, -inf], [1, inf], [nan, 1], [1e30, 1e30], [-inf, 2], [-1000, -1000]])
    expected = np.float32([-inf, inf, nan, 1e30, 2, np.log(2) - 1000])
    assert_close(target.run("map", logsumexp, x, element_ndim=1), expected)
    assert_close(logsumexp(x, axis=-1), expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_solve_pivots(target, dtype):
    a = samples.values((50, 4, 4), dtype) / 10 + np.eye(4, dtype=dtype)[[2, 0, 3, 1]]
    a[::2, 0, 0], a[1::2, 0, 0] = 0, 1e-12
    b = samples.values((50, 4, 2), dtype, seed=1)
    x, first = target.run(
        "map", lambda a, b: (solve(a, b), solve(a, b[:, 0])), a, b, element_ndim=2
    )
    assert relative_error(x, np.linalg.solve(a.astype("D"), b)) < 1e-6
    assert_close(first, x[..., 0])


def test_a_function_with_negative_axes_runs_on_ordinary_arrays(target):
    def fn(a, b):
        x = solve(a.mT @ a + 1, b)
        return stack([logsumexp(x, axis=-2), xscan.math.max(x, axis=-2)], axis=-1)

    needs_namespace(target)
    a, b = target.put((samples.values((5, 4, 2)), samples.values((5, 2, 3))))
    assert_close(target.get(fn(a, b)), target.get(target.call("map", fn, a, b, element_ndim=2)))


def test_types_follow_numpy(target):
    def fn(half, small, single):
        return half * 0.5, half + small, half + single, small * 2, xscan.math.sum(small > 0), 1.0

    arrays = [samples.values((7,), dtype) for dtype in ("float16", "int8", "float32")]
    names = ["float16", "float16", "float32", "int8", target.traits.default_int, "float32"]
    assert [y.dtype for y in target.run("map", fn, *arrays)] == names


def test_only_a_cast_rounds_a_half(target):
    def fn(x):
        return x + 1 - x, astype(x + 1, x.dtype) - x

    kept, rounded = target.run("map", fn, np.float16([2048]))
    assert_equal(np.concatenate([kept, rounded]), [1, 0], "float16")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arguments_broadcast_in_any_layout(target, layout):
    x, y = samples.values((37, 70)), samples.values((37, 1), seed=1)
    actual = target.run("map", lambda x, y, z: x * z - y, Placed(x, LAYOUTS[layout]), y, 0.3)
    assert_equal(actual, x * 0.3 - y)


@pytest.mark.parametrize("shape", [(), (0, 3)], ids=str)
def test_one_element_or_none(target, shape):
    x = samples.values((*shape, 2))
    assert_equal(target.run("map", lambda v: v[::-1], x, element_ndim=1), x[..., ::-1])


def test_arguments_may_be_nests(target):
    xs, ndims = {"v": samples.values((5, 2)), "by": np.float32([2] * 5)}, {"v": 1, "by": 0}
    y = target.run("map", lambda p: {"scaled": p["v"] * p["by"]}, xs, element_ndim=ndims)
    assert_equal(y["scaled"], 2 * xs["v"])


def test_outputs_may_be_the_inputs(target):
    target.needs_mutable()
    x, y = samples.values((2001, 2)), samples.values((2001, 2), seed=1)
    a, b = target.put((x, y))
    target.call("map", lambda a, b: (a[::-1], b - a), a, b, element_ndim=1, out=(b, a))
    assert_equal(target.get(a), y - x)
    assert_equal(target.get(b), x[:, ::-1])


def test_explain_shows_one_kernel_for_any_float(target):
    x = target.put(samples.values((9,)))
    one, other = (target.explain("map", np.multiply, x, factor) for factor in (0.5, 3.0))
    assert (one.backend, one.copies, one.source) == (target.name, 0, other.source)

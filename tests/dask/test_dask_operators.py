"""Elements with axes, nests, `lift`, `finish` and `map`, against the same calls on whole arrays."""

import operator

import numpy as np
import pytest

import xscan
from xscan.conformance import samples

dask = pytest.importorskip("dask")


def matrices(*leading, size=2):
    """Integers wrap, so any grouping gives the same bits and any other order different ones."""
    return np.random.default_rng(len(leading)).integers(-9, 9, (*leading, size, size)) | np.eye(
        size, dtype=int
    )


def assert_as_unchunked(chunked, function, fn, *xs, **options):
    function = getattr(xscan, function)
    lazy, expected = (
        function(fn, *chunked.put(xs), **chunked.put(options)),
        function(fn, *xs, **options),
    )
    if isinstance(expected, dict):
        assert lazy.keys() == expected.keys()
        lazy, expected = tuple(lazy.values()), tuple(expected.values())
    np.testing.assert_equal(chunked.get(lazy), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reverse": True, "initial": matrices(3)},
        {"include_initial": True, "identity": np.eye(2, dtype=int)},
        {"exclusive": True, "identity": np.eye(2, dtype=int), "segment_ids": np.arange(23) // 5},
        {"initial": matrices(), "segment_ids": np.arange(23) // 9},
    ],
    ids=" ".join,
)
def test_scans_of_matrices(chunked, options):
    options = {"axis": 1, "element_ndim": 2} | options
    assert_as_unchunked(chunked, "associative_scan", operator.matmul, matrices(3, 23), **options)


@pytest.mark.parametrize(("shape", "axis"), [((5, 7), None), ((5, 7), 0), ((5, 0), 1)], ids=str)
def test_reductions_of_matrices(chunked, shape, axis):
    options = {"axis": axis, "element_ndim": 2, "identity": np.eye(2, dtype=int)}
    assert_as_unchunked(chunked, "associative_reduce", operator.matmul, matrices(*shape), **options)


@pytest.mark.parametrize("function", ["associative_scan", "associative_reduce"])
def test_nests_with_lift_and_finish(chunked, function):
    assert_as_unchunked(
        chunked,
        function,
        lambda f, g: (g[0] @ f[0], g[0] @ f[1] + g[1]),
        {"A": matrices(23), "gain": np.arange(23)},
        element_ndim={"A": 2, "gain": 0},
        lift=lambda x: (x["A"], x["gain"] * x["A"][:, 0]),
        finish=lambda state: {"h": state[1], "corner": state[0][0, 1] > 0},
    )


def test_maps_broadcast(chunked):
    xs = matrices(4, 9), np.arange(18).reshape(9, 2), 3
    assert_as_unchunked(
        chunked, "map", lambda A, v, k: (A @ v, v[0] * k), *xs, element_ndim=(2, 1, 0)
    )
    assert_as_unchunked(chunked, "map", operator.add, np.array(2.0), np.array(0.5))
    assert_as_unchunked(chunked, "map", operator.neg, samples.values((0, 5)))


@pytest.mark.parametrize("function", ["associative_scan", "associative_reduce"])
def test_an_operator_too_large_to_compile(chunked, function):
    chunked.chunks, x = 2, matrices(9, size=12)
    assert_as_unchunked(chunked, function, operator.matmul, x, element_ndim=2)
    lazy = chunked.put(x)
    assert "whole arrays" in str(
        xscan.explain(getattr(xscan, function), operator.matmul, lazy, element_ndim=2)
    )

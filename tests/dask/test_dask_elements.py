"""Dask arrays in operators that are too large to compile, in `xscan.math` and in `asarray`."""

import numpy as np
import pytest

import xscan

da = pytest.importorskip("dask.array")


def test_a_large_operator_stays_lazy():
    roots = np.random.default_rng(0).normal(size=(7, 12, 12))
    host = roots @ roots.mT + np.eye(12)
    arguments = lambda a, b: a @ xscan.math.solve(a + b, b), da.from_array(host, chunks=(3, 6, 12))
    assert xscan.explain(xscan.associative_scan, *arguments, element_ndim=2).backend == "portable"
    y = xscan.associative_scan(*arguments, element_ndim=2, reverse=True)
    expected = np.linalg.inv(np.linalg.inv(host[::-1]).cumsum(0))[::-1]
    np.testing.assert_allclose(y.compute(), expected, atol=1e-12)


def test_math_and_asarray_stay_lazy():
    x = da.zeros((4, 2), chunks=2)
    floor = xscan.asarray([1, -1], like=x, dtype=x.dtype)
    y = xscan.math.logsumexp(xscan.math.fmax(xscan.math.clip(x, -5, 0.5), floor), axis=-1)
    np.testing.assert_allclose(y.compute(), np.logaddexp(1, 0))
    assert xscan.asarray(x, dtype="int8").chunks == x.chunks

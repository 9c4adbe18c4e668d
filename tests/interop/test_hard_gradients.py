"""Gradients at NaNs, infinities and huge values, of built-in and of users' operators."""

from functools import partial
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest

import xscan
from xscan.math import logaddexp, sqrt, where

SCANS = [xscan.cumulative_logsumexp, partial(xscan.associative_scan, logaddexp)]
REDUCTIONS = [xscan.logsumexp, partial(xscan.associative_reduce, logaddexp)]
KINDS = ["built-in", "user's"]


@pytest.fixture(params=["torch", "jax"])
def on(request):
    """Give the few things that these tests need of each framework."""
    library = pytest.importorskip(request.param)
    transforms = getattr(library, "func", library)
    array = library.tensor if request.param == "torch" else library.numpy.asarray

    def at(transform):
        return lambda function, x: np.array(transform(function)(array(np.float32(x))).tolist())

    modes = {"reverse": at(transforms.grad), "forward": at(transforms.jacfwd)}
    return SimpleNamespace(array=array, hessian=at(transforms.hessian), **modes)


def assert_gradient(on, function, x, expected):
    np.testing.assert_allclose(on.reverse(function, x), expected, rtol=1e-6)
    np.testing.assert_allclose(on.forward(function, x), expected, rtol=1e-6)


def test_no_nan_crosses_a_segment(on):
    def scan(x, ids):
        return xscan.associative_scan(lambda a, b: a * b / (a + b), x, segment_ids=on.array(ids))

    assert_gradient(on, lambda x: scan(x, [0, 1]).sum(), [2, -2], [1, 1])
    found = on.reverse(lambda x: scan(x, [0, 0, 1, 1]).sum(), [1, 1, nan, 1])
    np.testing.assert_equal(found, [1.25, 0.25, nan, nan])


def test_no_nan_comes_from_a_branch_not_taken(on):
    def lift(x):
        return where(x > 0, sqrt(x), 0)

    reduce = partial(xscan.associative_reduce, lambda a, b: a + lift(b))
    assert_gradient(on, reduce, [1, -4], [1, 0])


@pytest.mark.parametrize("scan", SCANS, ids=KINDS)
@pytest.mark.parametrize("later", [inf, nan])
def test_nothing_reaches_back_from_a_later_element(on, scan, later):
    assert_gradient(on, lambda x: scan(x)[1], [1, 1, later], [0.5, 0.5, 0])


@pytest.mark.parametrize(
    "scan",
    [xscan.cumulative_prod, lambda x: xscan.linear_recurrence(x, x) - x],
    ids=["prod", "recurrence"],
)
def test_nothing_reaches_back_from_a_later_infinity_in_a_product(on, scan):
    np.testing.assert_equal(on.reverse(lambda x: scan(x)[1], [2, 3, inf, 1]), [3, 2, 0, 0])


@pytest.mark.parametrize("reduce", REDUCTIONS, ids=KINDS)
def test_one_infinity_takes_the_whole_gradient(on, reduce):
    assert_gradient(on, reduce, [1, inf], [0, 1])
    assert_gradient(on, reduce, [inf, inf], [0.5, 0.5])


@pytest.mark.parametrize("reduce", REDUCTIONS, ids=KINDS)
def test_weights_sum_to_one_where_the_result_is_rounded(on, reduce):
    assert on.reverse(reduce, [3e9] * 4).sum() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("scan", SCANS, ids=KINDS)
def test_second_derivatives_are_finite_and_right_at_a_tie(on, scan):
    np.testing.assert_allclose(on.hessian(lambda x: scan(x).sum(), [-100, 0]), 0, atol=1e-30)
    found = on.hessian(lambda x: scan(x).sum(), [3, 3])
    np.testing.assert_allclose(found, [[0.25, -0.25], [-0.25, 0.25]], rtol=1e-6)


def test_long_gradients_are_as_accurate_as_the_results(on):
    length, a = 10**6, np.float32(0.99999)
    found = on.reverse(lambda b: xscan.linear_recurrence(float(a), b)[-1], np.ones(length))
    np.testing.assert_allclose(found, np.float64(a) ** np.arange(length)[::-1], rtol=4e-6)
    found = on.reverse(lambda x: xscan.cumulative_logsumexp(x)[-1], np.zeros(length))
    np.testing.assert_allclose(found, 1 / length, rtol=4e-6)


def test_a_users_scan_compiles_once_for_all_lengths():
    torch = pytest.importorskip("torch")
    from torch._dynamo.testing import CompileCounterWithBackend

    def loss(x):
        return xscan.associative_scan(logaddexp, x).sum()

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(loss, backend=counter, dynamic=True, fullgraph=True)
    for length in range(2, 22):
        x = torch.linspace(0, 1, length, requires_grad=True)
        got, expected = (torch.autograd.grad(y, x) for y in (compiled(x), x.logcumsumexp(0).sum()))
        torch.testing.assert_close(got, expected)
    assert counter.frame_count == 1


def test_a_mean_of_more_elements_than_float16_can_count(on):
    x, half = np.ones(1 << 17), on.array(np.float16(0)).dtype

    def mean(x):
        return xscan.mean(x.to(half) if hasattr(x, "to") else x.astype(half))

    np.testing.assert_array_equal(on.reverse(mean, x), x / x.size)

"""Operators with matrices, nests and constants under the transforms of torch and JAX."""

import operator
from collections import namedtuple
from itertools import accumulate

import numpy as np
import pytest

import xscan
from tests.interop.cases import normal
from xscan.math import astype, logsumexp, solve, where

Affine = namedtuple("Affine", ["slope", "offset"])
TURN = np.array([[0.5, 1.0], [-1.0, 0.25]])


def compose(earlier, later):
    return Affine(later.slope @ earlier.slope, later.slope @ earlier.offset + later.offset)


def states(slopes, pushes, first):
    """Run `h = slope @ h + push` from `first`."""
    return xscan.associative_scan(
        compose,
        {"slope": slopes, "push": pushes},
        element_ndim={"push": 1, "slope": 2},
        lift=lambda x: Affine(x["slope"], x["push"]),
        finish=lambda state: state.offset,
        initial=(0.0, first),
    )


def states_by_loop(stack, slopes, pushes, first):
    steps = zip(slopes, pushes, strict=True)
    return stack(list(accumulate(steps, lambda h, x: x[0] @ h + x[1], initial=first))[1:])


def system(n, length=5):
    return normal(length, n, n) / n, normal(length, n, seed=1), normal(n, seed=2)


SIZES = pytest.mark.parametrize("n", [2, 12], ids=["compiled", "tree"])


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def compiled(torch, function, **options):
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager", **options})


@SIZES
def test_torch_differentiates_maps_and_compiles(torch, put, n):
    def with_gradients(function):
        y = function(*operands)
        return y, torch.autograd.grad(y.sin().sum(), operands)

    slopes, pushes, first = operands = [put(x, requires_grad=True) for x in system(n)]
    expected = with_gradients(lambda *operands: states_by_loop(torch.stack, *operands))
    torch.testing.assert_close(with_gradients(states), expected)
    torch.testing.assert_close(with_gradients(compiled(torch, states)), expected)
    mapped = torch.vmap(states, (None, 0, None))(slopes, torch.stack([pushes, -pushes]), first)
    torch.testing.assert_close(mapped[0], expected[0])


@SIZES
def test_jax_differentiates_maps_and_compiles(jax, n):
    def with_gradients(function):
        return jax.value_and_grad(lambda *xs: jax.numpy.sin(function(*xs)).sum(), (0, 1, 2))

    slopes, pushes, first = operands = [jax.numpy.asarray(x) for x in system(n)]
    expected = jax.jit(with_gradients(lambda *xs: states_by_loop(jax.numpy.stack, *xs)))(*operands)
    actual = jax.jit(with_gradients(states))(*operands)
    for y, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(y, right, atol=1e-2 if jax.default_backend() == "gpu" else 1e-5)
    mapped = jax.vmap(states, (None, 0, None))(slopes, jax.numpy.stack([pushes, -pushes]), first)
    np.testing.assert_allclose(np.sin(mapped[0]).sum(), actual[0], atol=1e-2)


def test_an_identity_may_be_traced_and_differentiated(jax):
    def total(identity):
        options = {"element_ndim": 2, "exclusive": True, "segment_ids": jax.numpy.array([0, 0, 1])}
        return xscan.associative_scan(operator.matmul, x, identity=identity, **options).sum()

    x = jax.numpy.full((3, 2, 2), 5.0)
    value, gradient = jax.jit(jax.value_and_grad(total))(jax.numpy.eye(2))
    assert (value, gradient.tolist()) == (24, [[2, 2], [2, 2]])


def test_the_identity_of_groups_may_be_traced_and_differentiated(torch, put):
    def model(x, eye):
        y = xscan.associative_reduce(
            lambda a, b: (a[0] @ b[0], a[1] + b[1]),
            x,
            element_ndim=2,
            by=xscan.Offsets([0, 0, 2]),
            lift=lambda matrix: (matrix, 1),
            finish=lambda state: state[0] + state[1],
            identity=(eye, 0),
        )
        return y.sum((1, 2))

    x, eye = put(np.ones((2, 2, 2))), put(np.eye(2), requires_grad=True)
    y = compiled(torch, model)(x, eye)
    assert y.tolist() == [2, 16]
    assert torch.autograd.grad(y.sum(), eye)[0].tolist() == [[1, 1], [1, 1]]


def test_no_gradient_crosses_a_segment_in_a_tree(torch, put):
    x = put(np.outer([2.0, -2.0], np.ones(129)), requires_grad=True)
    y = xscan.associative_scan(
        lambda a, b: a * b / (a + b), x, element_ndim=1, segment_ids=put([0, 1])
    )
    assert torch.autograd.grad(y.sum(), x)[0].unique().tolist() == [1]


def test_impossible_transitions_leave_gradients_finite(torch, put):
    logs = put([[[0.0, -1.0], [-np.inf, 0.0]]] * 3, requires_grad=True)
    y = xscan.associative_reduce(
        lambda a, b: logsumexp(a[:, :, None] + b, axis=1), logs, element_ndim=2
    )
    (gradient,) = torch.autograd.grad(y[0, 1], logs)
    torch.testing.assert_close(gradient[:, 0, 1], put([1 / 3] * 3))
    torch.testing.assert_close(gradient.sum((1, 2)), put([1.0] * 3))


def test_one_graph_serves_twenty_lengths(torch, put):
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(torch, states, backend=counter, dynamic=True)
    for length in range(3, 23):
        operands = [put(x, requires_grad=True) for x in system(2, length)]
        torch.testing.assert_close(function(*operands), states(*operands))
    assert counter.frame_count == 1


def test_dynamo_reads_all_that_an_operator_may_do(torch, put):
    def fn(a, v, scale):
        a += np.eye(a.shape[-1], dtype=a.dtype) * np.float64(3)
        chosen = where(~(v > 0) & (v <= 0.5) ^ (v != v[::-1]), -v, abs(v) ** 2)
        return {
            "x": solve(TURN @ a.mT @ TURN, chosen),
            "y": astype(logsumexp(a) * scale, "float32"),
        }

    def model(a, v):
        turn = xscan.asarray(TURN, like=a, dtype=a.dtype)
        products = xscan.associative_scan(
            np.matmul, a @ turn, element_ndim=2, exclusive=True, identity=np.eye(2)
        )
        return xscan.map(fn, products, v, 0.5, element_ndim=(2, 1, 0))

    operands = [put(x) for x in system(2)[:2]]
    torch.testing.assert_close(compiled(torch, model)(*operands), model(*operands))


def test_math_on_ordinary_tensors_compiles(torch, put):
    def model(a):
        return xscan.math.clip(logsumexp(solve(a, where(a > 0, a, 0.5)), axis=-1), 0, 2.0)

    a = put(normal(3, 2, 2))
    torch.testing.assert_close(compiled(torch, model)(a), model(a))


def test_a_compiled_graph_refuses_a_constant_that_has_changed(torch):
    weights, x = np.array([1.0, 2.0]), torch.ones(3, 2, dtype=torch.float64)
    function = compiled(torch, lambda x: xscan.map(lambda v: v @ weights, x, element_ndim=1))
    assert function(x).tolist() == [3, 3, 3]
    weights[0] = 5
    with pytest.raises(RuntimeError, match="member of xs"):
        function(x)


def test_torchs_functions_name_xscans(torch):
    x = torch.ones(3)
    for fn, advice in [
        (torch.logaddexp, "xscan.math.logaddexp"),
        (lambda a, b: torch.stack([a, b]), "xscan.math.stack"),
        (lambda a, b: torch.linalg.solve(a, b), "xscan.math.solve"),
        (lambda a, b: x[0] * a, "member of xs"),
    ]:
        with pytest.raises(TypeError, match=advice):
            xscan.associative_scan(fn, x)


def test_jaxs_functions_name_xscans(jax):
    jnp = jax.numpy
    x = jnp.ones(3)
    for fn, advice in [
        (jnp.logaddexp, "xscan.math.logaddexp"),
        (jnp.maximum, "xscan.math.maximum"),
        (lambda a, b: jnp.exp(a), "xscan.math.exp"),
        (lambda a, b: jnp.where(a > b, a, b), "xscan.math.where"),
        (lambda a, b: jnp.stack([a, b]), "xscan.math.stack"),
        (lambda a, b: jnp.sum(a), "xscan.math.sum"),
        (lambda a, b: jnp.linalg.solve(a, b), "xscan.math.solve"),
        (lambda a, b: jax.nn.logsumexp(a), "xscan.math.logsumexp"),
        (lambda a, b: jax.lax.max(a, b), "xscan.math.max"),
        (jnp.matmul, "`@`"),
        (lambda a, b: x[0] * a, "member of xs"),
    ]:
        with pytest.raises(TypeError, match=advice):
            xscan.associative_scan(fn, x)


def test_asarray_makes_tensors(torch, put):
    like = put([1])
    for x, dtype in [(TURN.T[::-1], torch.float64), (TURN.tolist(), torch.float32)]:
        torch.testing.assert_close(xscan.asarray(x, like=like), put(np.array(x), dtype=dtype))
    leaf = torch.ones(2, requires_grad=True)
    xscan.asarray(leaf, like=like, dtype="bfloat16").sum().backward()
    assert leaf.grad.tolist() == [1, 1]


def test_asarray_makes_jax_arrays(jax):
    doubled = jax.jit(lambda x: xscan.map(operator.mul, x, xscan.asarray([2, 3], like=x)))
    assert doubled(jax.numpy.ones(2)).tolist() == [2, 3]
    with pytest.raises(TypeError, match="float64"):
        xscan.asarray(TURN, like=jax.numpy.ones(2), dtype="float64")

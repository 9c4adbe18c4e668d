"""The layers' gradients: their accuracy, their hard inputs, and a backend that has no kernels."""

from functools import partial

import numpy as np
import pytest

import xscan_numpy
from tests.interop.cases import BY_NAME, layer_case, normal
from xscan.conformance.layers import DELTA_RULE, EVERY_LAYER, each
from xscan.frontend import calls

torch = pytest.importorskip("torch")

BOUNDS = {"float64": 1e-10, "float32": 1e-4, "float16": 3e-3, "bfloat16": 1.5e-2}


def gradients(case, put, wrap=lambda function: function, dtype=None):
    """Return the gradients of all the float operands, for cotangents that any type can hold."""
    leaves = [
        put(x.astype("d")).to(getattr(torch, dtype or x.dtype.name)).requires_grad_()
        for x in case.floats.values()
    ]
    results = wrap(case.bind(put))(*leaves)
    cotangents = [torch.tensor(normal(*y.shape)).bfloat16().to(y) for y in results]
    found = torch.autograd.grad(results, leaves, cotangents)
    assert [g.dtype for g in found] == [x.dtype for x in leaves]
    return {name: g.cpu().double() for name, g in zip(case.floats, found, strict=True)}


@pytest.fixture
def drop_kernels(monkeypatch):
    """Return a function after which the CPU runs, and differentiates, the Array API forms."""

    def drop():
        monkeypatch.setattr(type(xscan_numpy.kernels), "layers", {})
        monkeypatch.delitem(vars(xscan_numpy.kernels), "layers", raising=False)
        calls._prepare.cache_clear()

    yield drop
    calls._prepare.cache_clear()


@pytest.mark.parametrize("dtype", BOUNDS)
@each("extras", lambda layer: ["", *layer.widest.split()])
def test_accuracy(put, drop_kernels, layer, dtype, extras):
    arguments = layer.sample(L=300, dtype=dtype, extras=f"{layer.everything} {extras}")
    case = layer_case(layer, arguments)
    found = gradients(case, put)
    drop_kernels()
    for name, exact in gradients(case, torch.tensor, dtype="float64").items():
        assert (found[name] - exact).norm() <= BOUNDS[dtype] * exact.norm(), name


@EVERY_LAYER
def test_they_repeat_bit_for_bit(put, layer):
    case = layer_case(layer, layer.full(4, 700))
    torch.testing.assert_close(gradients(case, put), gradients(case, put), rtol=0, atol=0)


@EVERY_LAYER
def test_a_nan_stays_in_its_packed_sequence(put, layer):
    arguments = layer.full(1, 200) | {"cu_seqlens": np.array([0, 5, 70, 70, 200])}
    arguments["initial_state"] = layer.states(arguments, 4)
    expected = gradients(layer_case(layer, arguments), put)
    arguments[layer.narrow[0]][0, [5, 69]] = np.nan
    found, others = gradients(layer_case(layer, arguments), put), np.r_[:5, 70:200]
    for name in found.keys() & layer.per_token:
        torch.testing.assert_close(found[name][:, others], expected[name][:, others])
    torch.testing.assert_close(found["initial_state"][::3], expected["initial_state"][::3])


@pytest.mark.parametrize("decay", ["log_decay", "log_decay[K]"])
def test_zero_keys_and_infinite_decays(put, drop_kernels, decay):
    arguments = DELTA_RULE.sample(extras=f"{DELTA_RULE.everything} {decay}", dtype="float64")
    arguments["k"][:, ::3] = arguments["q"][:, ::2] = 0
    arguments["log_decay"][0, ::7], arguments["log_decay"][1, ..., ::2] = -np.inf, -60
    found = gradients(layer_case(DELTA_RULE, arguments), put)
    assert all(g.isfinite().all() for g in found.values())
    drop_kernels()
    torch.testing.assert_close(found, gradients(layer_case(DELTA_RULE, arguments), torch.tensor))


def test_torch_compiles_a_layer_that_has_no_kernels(drop_kernels):
    case = BY_NAME["causal_conv-packed"]
    expected = gradients(case, torch.tensor)
    drop_kernels()
    torch.compiler.reset()
    compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(case, torch.tensor, compiled), expected)


def test_jax_differentiates_a_layer_that_has_no_kernels(drop_kernels):
    jax, case = pytest.importorskip("jax"), BY_NAME["causal_conv-packed"]

    def slopes():
        function = case.bind(jax.numpy.asarray)
        loss = jax.grad(lambda floats: sum(jax.numpy.sin(y).sum() for y in function(*floats)))
        return jax.jit(loss)(case.operands(jax.numpy.asarray))

    expected = slopes()
    drop_kernels()
    jax.clear_caches()
    for found, right in zip(slopes(), expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-5, atol=1e-5)

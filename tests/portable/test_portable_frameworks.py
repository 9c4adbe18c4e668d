"""`portable` on torch's and JAX's arrays, under their own autodiff, batching and tracing.

That is how it serves the devices that have no compiled backend. The CPU stands in for them.
"""

from types import SimpleNamespace

import numpy as np
import pytest

import xscan
from xscan import dispatch
from xscan.conformance import samples
from xscan.conformance.layers import SSD


@pytest.fixture(autouse=True)
def _everything_goes_to_portable(monkeypatch):
    known = [entry for entry in dispatch._KNOWN_TYPES if entry[0] == "numpy"]
    monkeypatch.setattr(dispatch, "_KNOWN_TYPES", known)
    monkeypatch.setattr(dispatch, "adapters", {})


@pytest.fixture(params=["torch", "jax"])
def framework(request):
    library = pytest.importorskip(request.param)
    if request.param == "torch":
        yield SimpleNamespace(
            array=library.asarray, grad=library.func.grad, vmap=library.func.vmap, jit=lambda f: f
        )
    else:
        with library.enable_x64():
            yield SimpleNamespace(
                array=library.numpy.asarray, grad=library.grad, vmap=library.vmap, jit=library.jit
            )


def assert_gradient(framework, function, x):
    """Compare autodiff with central differences, along a random direction for a random loss."""

    @framework.jit
    def loss(x):
        y = function(x)
        return (y * framework.array(samples.values(y.shape, "float64", 8))).sum()

    gradient = np.asarray(framework.jit(framework.grad(loss))(framework.array(x)))
    step = 1e-6 * samples.values(x.shape, "float64", 9)
    rise = float(loss(framework.array(x + step)) - loss(framework.array(x - step)))
    assert (gradient * 2 * step).sum() == pytest.approx(rise, rel=1e-5)


X = samples.values((7,), "float64")
TIED = np.array([1.0, 1, 1, 0, 1, 2, 2])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: xscan.cumulative_sum(x, reverse=True, exclusive=True, initial=x[0]), X),
        (xscan.cumulative_prod, TIED),
        (xscan.cumulative_logsumexp, TIED),
        (xscan.logsumexp, TIED),
        (xscan.cumulative_max, X),
        (lambda x: xscan.linear_recurrence(x, x * x, initial=x[1], segment_ids=x > -0.5), X),
        (lambda x: xscan.linear_recurrence(x, x), TIED),
        (lambda x: xscan.associative_scan(xscan.math.logaddexp, x), TIED),
    ],
    ids=["sum", "prod", "cumlse", "lse", "max", "recurrence", "zero slope", "operator"],
)
def test_gradients(framework, function, x):
    assert_gradient(framework, function, x)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (xscan.logsumexp, [-np.inf, -np.inf, 3, -np.inf], [0, 0, 1, 0]),
        (xscan.max, [1, 3, 3, 3], [0, 1, 0, 0]),
        (xscan.min, [1, 1, 1], [1, 0, 0]),
        (lambda x: xscan.associative_reduce(np.logaddexp, x), [-np.inf, -np.inf, 3], [0, 0, 1]),
    ],
)
def test_gradients_at_ties_and_infinities(framework, function, x, expected):
    assert framework.grad(function)(framework.array(np.float64(x))).tolist() == expected


def test_ssd_gradients(framework):
    arguments = SSD.sample(1, 9, 2, 2, 1, 3, dtype="float64", extras="D z softplus log_decay")
    arguments["log_decay"][0, 4] = -np.inf
    arguments["initial_state"] = samples.values((3, 2, 2, 3), "float64")
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}

    def function(flat):
        given, start = dict(arguments), 0
        for name, value in arrays.items():
            given[name], start = flat[start:][: value.size].reshape(value.shape), start + value.size
        operands, options = SSD.positional(given)
        y, state = xscan.ssd(*operands, **options, cu_seqlens=[0, 7, 7, 9])
        return y + state.sum()

    assert_gradient(framework, function, np.concatenate([x.ravel() for x in arrays.values()]))


def test_batching_and_tracing_read_no_values(framework):
    arguments = SSD.sample(1, 40, extras="D z softplus dt_limit")
    offsets = np.array([[0, 3, 40], [0, 40, 40]])

    def function(x, cu_seqlens):
        given = {
            k: framework.array(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()
        }
        operands, options = SSD.positional(given | {"x": x, "cu_seqlens": cu_seqlens})
        y, state = xscan.ssd(*operands, **options)
        return y, state, xscan.argmax(x)

    xs = np.stack([arguments["x"], -arguments["x"]])
    results = framework.jit(framework.vmap(function))(framework.array(xs), framework.array(offsets))
    for x, cu_seqlens, y, state, at in zip(xs, offsets, *map(np.asarray, results), strict=True):
        SSD.assert_right((y, state), arguments | {"x": x, "cu_seqlens": cu_seqlens})
        assert at == x.argmax()


def test_a_device_with_no_values_at_all():
    torch = pytest.importorskip("torch")
    arguments = {k: torch.asarray(v, device="meta") for k, v in SSD.sample(1).items()}
    offsets = torch.zeros(4, dtype=torch.int32, device="meta")
    y, state = xscan.ssd(*arguments.values(), cu_seqlens=offsets)
    assert (y.device.type, state.shape[0]) == ("meta", 3)
    assert xscan.cumulative_logsumexp(y, axis=1, exclusive=True).device.type == "meta"


def test_half_types_accumulate_in_float32():
    torch = pytest.importorskip("torch")
    y = xscan.cumulative_sum(torch.ones(4096, dtype=torch.bfloat16))
    assert y.dtype == torch.bfloat16
    assert np.array_equal(
        xscan.asarray(y, backend="numpy"), np.arange(1.0, 4097).astype("bfloat16")
    )


def test_a_library_without_64_bit_types():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        x = jax.numpy.asarray([1, 3, 2], "int8")
        assert xscan.cumulative_sum(x, initial=1).tolist() == [2, 5, 7]
        assert (xscan.argmax(x).dtype, xscan.logsumexp(x).dtype) == ("int32", "float32")
        with pytest.raises(TypeError, match="immutable"):
            xscan.cumulative_max(x, out=x)

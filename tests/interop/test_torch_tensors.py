"""How torch's tensors reach the kernels."""

import warnings
from functools import partial

import numpy as np
import pytest

import xscan
from tests.interop.cases import BY_NAME, layer, normal
from xscan.frontend import calls
from xscan.interop import kernels

torch = pytest.importorskip("torch")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "bfloat16", "float32", "complex64"])
def test_views_run_on_the_compiled_backend_with_no_copy(put, device, dtype):
    whole = put(np.arange(60).reshape(5, 12) % 3).to(getattr(torch, dtype))
    for x in (whole, whole.T, whole[1:, 3::2], whole[0].expand(4, 12)):
        y = xscan.cumulative_sum(x, axis=1)
        assert y.device == x.device
        torch.testing.assert_close(y, torch.cumsum(x, 1), rtol=0, atol=0)
        explanation = xscan.explain(xscan.cumulative_sum, x, axis=1)
        assert explanation.backend == xscan.backend_of(x) == {"cpu": "numpy"}.get(device, device)
        assert explanation.copies == 0


def test_lazy_conjugates_and_negatives_are_applied(put):
    x = put([1 + 2j, 3 - 1j])
    assert xscan.cumulative_sum(x.conj()).tolist() == [1 - 2j, 4 - 1j]
    assert xscan.cumulative_sum(x.conj().imag).tolist() == [-2, -1]
    out = torch.zeros_like(x)
    xscan.cumulative_sum(x, out=out.conj())
    assert out.tolist() == [1 - 2j, 4 - 1j]


def test_out_may_overlap_the_input(put):
    x = put(np.arange(8.0))
    assert xscan.cumulative_sum(x[:-1], out=x[1:]).tolist() == [0, 1, 3, 6, 10, 15, 21]
    assert xscan.cumulative_max(x, reverse=True, out=x) is x
    assert x.tolist() == [21] * 8


def test_empty_and_zero_dimensional_tensors(put):
    assert xscan.cumulative_prod(put(np.zeros((0, 3))), axis=0).shape == (0, 3)
    assert xscan.logsumexp(put([])).item() == -np.inf
    assert xscan.sum(put(2.0)).item() == 2


def test_the_default_dtype_is_part_of_the_plan(put):
    x = put([1, 2])
    assert xscan.logsumexp(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert xscan.logsumexp(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_what_cannot_be_run_is_named(put):
    x = put([1.0, 2.0])
    with pytest.raises(TypeError, match=r"torch\.Tensor and numpy\.ndarray"):
        xscan.linear_recurrence(x, np.ones(2))
    with pytest.raises(TypeError, match=rf"on {x.device} and torch\.Tensor on meta"):
        xscan.linear_recurrence(x, x.to("meta"))
    with pytest.raises(TypeError, match="sparse"):
        xscan.sum(x.to_sparse())
    with pytest.raises(TypeError, match="float8"):
        xscan.sum(x.to(torch.float8_e5m2))
    with pytest.raises(TypeError, match="detach"):
        xscan.asarray(x.requires_grad_(), backend="numpy")
    with torch.inference_mode():
        frozen = put([1.0, 2.0])
        assert xscan.cumulative_sum(frozen, out=frozen).tolist() == [1, 3]
    with pytest.raises(ValueError, match="read-only"):
        xscan.cumulative_sum(frozen, out=frozen)


def test_asarray_takes_bfloat16(put):
    moved = xscan.asarray(put([1.5, 2.0], dtype=torch.bfloat16), backend="numpy")
    assert (moved.dtype.name, moved.tolist()) == ("bfloat16", [1.5, 2.0])


@pytest.fixture
def other_device(monkeypatch):
    """Treat every device as one that has no kernels."""
    monkeypatch.setattr("xscan.interop.torch.memory.backend_for", lambda platform: "portable")
    calls._prepare.cache_clear()
    yield
    calls._prepare.cache_clear()


@pytest.mark.parametrize(
    "name", ["cumulative_max-exclusive", "linear_recurrence-scalars", "ssd-packed"]
)
def test_other_devices_run_portable_with_the_same_gradients(put, name, other_device):
    case = BY_NAME[name]
    operands = case.operands(partial(put, requires_grad=True))
    assert xscan.backend_of(operands[0]) == "portable"
    assert torch.autograd.gradcheck(case.bind(put), operands, fast_mode=True)


def test_meta_tensors_give_shapes():
    x = torch.empty(3, 5, device="meta")
    assert xscan.backend_of(x) == "portable"
    assert xscan.cumulative_sum(x, axis=1, include_initial=True).shape == (3, 6)


def test_a_gpu_without_cupy_gets_portable_and_one_warning(monkeypatch):
    monkeypatch.setattr(kernels, "find_spec", lambda name: None)
    kernels.backend_for.cache_clear()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert [kernels.backend_for("cuda") for _ in range(2)] == ["portable"] * 2
    finally:
        kernels.backend_for.cache_clear()
    (warning,) = caught
    assert "xscan[cuda12]" in str(warning.message)


@pytest.mark.parametrize("name", ["cumulative_logsumexp", "ssd", "associative_scan"])
def test_autocast_changes_nothing(put, device, name):
    case = BY_NAME[name]
    operands = case.operands(partial(put, dtype=torch.float32, requires_grad=True))

    def run():
        results = case.bind(put)(*operands)
        return results, torch.autograd.grad([y.sum() for y in results], operands)

    expected = run()
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(run(), expected, rtol=0, atol=0)


def test_a_layer_takes_the_mixed_types_that_autocast_makes(put, device):
    floats = {name: put(x, dtype=torch.float32) for name, x in layer().items()}
    weight = put(normal(3, 3), dtype=torch.float32, requires_grad=True)

    def slope():
        y = xscan.ssd(**floats | {"x": floats["x"] @ weight}, dt_softplus=True).y
        return y.dtype, torch.autograd.grad(y.float().square().sum(), weight)[0]

    _, expected = slope()
    with torch.autocast(device, torch.bfloat16):
        dtype, found = slope()
    assert dtype == torch.bfloat16
    assert (found - expected).norm() < 2e-2 * expected.norm()


@needs_gpu
def test_kernels_run_on_the_current_stream():
    x, stream = torch.zeros(1 << 20, device="cuda"), torch.cuda.Stream()
    xscan.cumulative_sum(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        assert xscan.cumulative_sum(x.fill_(1))[-1].item() == 1 << 20


@needs_gpu
def test_a_cuda_graph_replays_forward_backward_and_a_step():
    put = partial(torch.tensor, device="cuda", dtype=torch.bfloat16)
    floats = layer(length=300, size=64, groups=1, state=128)
    floats = {name: put(x, requires_grad=True) for name, x in floats.items()}
    token = {name: put(x) for name, x in layer(length=None).items()}
    state, long = token.pop("initial_state").float(), torch.ones(1 << 22, device="cuda")

    def work():
        y = xscan.ssd(**floats, dt_softplus=True).y
        gradients = torch.autograd.grad(y, list(floats.values()), y)
        step = xscan.ssd_step(**token, state=state.clone(), dt_softplus=True, inplace=True)
        return y.detach(), gradients, step, xscan.cumulative_sum(long, initial=1.0)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        captured = work()
    for _ in range(3):
        for x in (floats["x"].detach(), token["x"], long):
            x.normal_()
        graph.replay()
        torch.testing.assert_close(captured, work(), rtol=0, atol=0)

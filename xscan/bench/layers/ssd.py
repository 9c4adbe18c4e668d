"""SSD, beside mamba-ssm and fla-core on CUDA and transformers on the CPU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from xscan.bench import folds, startup
from xscan.bench.cases import Binder, Call, Case
from xscan.bench.devices import Device
from xscan.bench.layers.work import Operand, Work, gated, usual_dtype
from xscan.contract import Array

SIZES = {
    "S1": (1, 2048, 24, 64, 1, 128),
    "S2": (8, 2048, 80, 64, 1, 128),
    "S3": (4, 8192, 128, 64, 8, 128),
    "S4": (1, 65536, 32, 64, 1, 128),
    "S5": (8, 4096, 32, 64, 1, 64),
}
UNUSUAL = {
    "U1": (4, 4096, 32, 128, 2, 256),
    "U2": (4, 4096, 24, 64, 1, 256),
    "U3": (4, 4096, 32, 128, 32, 128),
    "U4": (4, 4096, 96, 80, 8, 128),
    "U5": (4, 4096, 64, 32, 1, 16),
    "U6": (64, 200, 48, 64, 1, 128),
}


def _advance(
    xp: Any, state: Array, x: Array, dt: Array, A: Array, B: Array, C: Array, **rest: Array
) -> tuple[Array, Array]:
    step = xp.log1p(xp.exp(dt + rest["dt_bias"])) if "dt_bias" in rest else dt
    state = step * xp.outer(x, B) + (0 if state is None else xp.exp(step * A) * state)
    return gated(xp, state @ C + rest["D"] * x, rest.get("z")), state


_WORK = Work(
    function="ssd",
    axes="b L H P G N",
    operands={
        "x": Operand("normal", "b L H P", narrow=True),
        "dt": Operand("steps", "b L H"),
        "A": Operand("rates", "H"),
        **dict.fromkeys("BC", Operand("normal", "b L G N", narrow=True)),
        "D": Operand("normal", "H"),
    },
    state=Operand("normal", "b H P N"),
    advance=_advance,
)


def forward(device: Device, full: bool) -> Iterator[Case]:
    """The forward pass. On CUDA a full run adds the other types, the options and a graph."""
    if device.name != "cuda":
        for name in ("S1", "S2") if device.is_gpu else ("S1",):
            yield _layer(device, name, "float32")
        return
    half = usual_dtype(device)
    for name in SIZES if full else ("S1", "S2"):
        yield _layer(device, name, half)
    if not full:
        return
    plain = _layer(device, "S1", half)
    graphs = {name: _graphed(plain.calls[name], capture) for name, capture in _CAPTURES.items()}
    yield replace(plain, function=f"{plain.function}/graph", calls=graphs, exclusive=True)
    for name in SIZES if half != "float16" else ():
        yield _layer(device, name, "float16", compare=False)
    yield _layer(device, "S2", "float32")
    for option in ("z", "softplus", "packed"):
        for name in SIZES:
            yield _layer(device, name, half, option, compare=False)
    for name, dtype in [*((name, half) for name in UNUSUAL), ("U2", "float32")]:
        yield _layer(device, name, dtype, compare=False)


def backward(device: Device, full: bool) -> Iterator[Case]:
    """The forward pass and the gradients of all its operands, through torch."""
    if not (device.is_gpu and full):
        yield _layer(device, "S1", usual_dtype(device), "backward")
        return
    for name in ("S2", "S3", "S4", *UNUSUAL):
        yield _layer(device, name, usual_dtype(device), "backward", compare=name in SIZES)
    yield _layer(device, "S2", usual_dtype(device), "z/softplus/backward", compare=False)
    for name in ("S2", "U2"):
        yield _layer(device, name, "float32", "backward", compare=False)
    yield startup.first_call(device, first_training)


def first_training(device: Device) -> Case:
    """Return the case whose first call is timed."""
    return _layer(device, "S2", usual_dtype(device), "backward", compare=False)


def step(device: Device, full: bool) -> Iterator[Case]:
    """One token, updating a float32 state in place."""
    yield from _WORK.step(device, SIZES["S2"], {"mamba-ssm": _mamba_step})


def growth(device: Device, full: bool) -> Iterator[Case]:
    """A length that is beyond the cache already, and ten times as much."""
    length = device.elements(full) // (16 if device.is_gpu else 2)
    for times in (1, 10):
        yield folds.case(device, "cumsum", folds.CUMSUM, (times * length,), 0)
    for times in (1, 10):
        yield _layer(device, "S1", "float32", compare=False, stretch=2 * times)


def _layer(
    device: Device, name: str, dtype: str, option: str = "", compare: bool = True, stretch: int = 1
) -> Case:
    (batch, length, *sizes), work, words = (SIZES | UNUSUAL)[name], _WORK, option.split("/")
    if "z" in words:
        work = work.plus(z=work.operands["x"])
    if "softplus" in words:
        raw, bias = Operand("raw steps", "b L H"), Operand("biases", "H")
        work = replace(work.plus(dt=raw, dt_bias=bias), options={"dt_softplus": True})
    others: dict[str, Binder] = {"mamba-ssm": _mamba} if compare else {}
    if compare and "backward" not in words:
        others["transformers"] = _transformers
        others |= {} if dtype == "float32" else {"fla-core": _fla}
    return work.case(device, name, (batch, stretch * length, *sizes), dtype, option, others)


def _mamba_step(x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array, state: Array) -> Call:
    update = import_module("mamba_ssm.ops.triton.selective_state_update").selective_state_update
    (_, H, P, N), state, dt = state.shape, state.clone(), dt[..., None].expand(x.shape)
    A, D = A[:, None, None].expand(H, P, N), D[:, None].expand(H, P)
    bias = D.new_zeros(H)[:, None].expand(H, P)
    return lambda: (update(state, x, dt, A, B, C, D, dt_bias=bias), state)


def _mamba(x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array) -> Call:
    layer = import_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined
    return partial(layer, x, dt, A, B, C, 256, D=D, return_final_states=True)


def _transformers(x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array) -> Call:
    """Its torch path, at the chunk size that suits it best."""
    layer = import_module("transformers.models.mamba2.modeling_mamba2").mamba2_chunk_scan
    return partial(layer, x, dt, A, B, C, 64, D=D, return_final_states=True)


def _fla(x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array) -> Call:
    """Gated linear attention is the same layer, once each head has its own `B` and `C`."""
    attend = import_module("fla.ops.simple_gla").chunk_simple_gla
    queries, keys = (each.repeat_interleave(x.shape[2] // B.shape[2], 2) for each in (C, B))
    dt_half, D = dt[..., None].to(x.dtype), D[:, None].to(x.dtype)

    def call() -> Any:
        y, state = attend(queries, keys, x * dt_half, g=dt * A, scale=1.0, output_final_state=True)
        return y.addcmul_(x, D), state

    return call


def _graphed(bind: Binder, capture: Callable[[Call], tuple[Call, Any]]) -> Binder:
    """Capture a call in a CUDA graph."""

    def bind_replay(*arrays: Array) -> Call:
        call = bind(*arrays)
        call()
        launch, result = capture(call)
        return lambda: launch() or result

    return bind_replay


def _capture(call: Call) -> tuple[Call, Any]:
    with import_module("cupy").cuda.Stream(non_blocking=True) as stream:
        call()  # Fills this stream's memory pool, which nothing else draws on.
        stream.synchronize()
        stream.begin_capture()
        try:
            result = call()
        finally:
            graph = stream.end_capture()
    return partial(graph.launch, stream), result


def _capture_torch(call: Call) -> tuple[Call, Any]:
    cuda = import_module("torch").cuda
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        result = call()
    return graph.replay, result


_CAPTURES = {"xscan": _capture, "mamba-ssm": _capture_torch}

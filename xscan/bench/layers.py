"""The suites of the SSD layer: forward, forward and backward, and one decoding step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np

import xscan
from xscan.bench import checks, data, folds, peers
from xscan.bench.cases import Binder, Call, Case
from xscan.bench.devices import Device
from xscan.contract import Array, Shape


class Sizes(NamedTuple):
    """The sizes of a layer."""

    batch: int
    length: int
    heads: int
    head_size: int
    groups: int
    state_size: int


LAYERS = {
    "S1": Sizes(1, 2048, 24, 64, 1, 128),
    "S2": Sizes(8, 2048, 80, 64, 1, 128),
    "S3": Sizes(4, 8192, 128, 64, 8, 128),
    "S4": Sizes(1, 65536, 32, 64, 1, 128),
    "S5": Sizes(8, 4096, 32, 64, 1, 64),
}
UNUSUAL = {
    "U1": Sizes(4, 4096, 32, 128, 2, 256),
    "U2": Sizes(4, 4096, 24, 64, 1, 256),
    "U3": Sizes(4, 4096, 32, 128, 32, 128),
    "U4": Sizes(4, 4096, 96, 80, 8, 128),
    "U5": Sizes(4, 4096, 64, 32, 1, 16),
    "U6": Sizes(64, 200, 48, 64, 1, 128),
}
_SEQUENCES = 64


def forward(device: Device, full: bool) -> Iterator[Case]:
    """The forward pass. On CUDA a full run adds the other types, the options and a graph."""
    if device.name != "cuda":
        for name in ("S1", "S2") if device.is_gpu else ("S1",):
            yield _layer(device, name, "float32")
        return
    half = _half()
    for name in LAYERS if full else ("S1", "S2"):
        yield _layer(device, name, half)
    if not full:
        return
    plain = _layer(device, "S1", half)
    graphs = {name: _graphed(plain.calls[name], capture) for name, capture in _CAPTURES.items()}
    yield replace(plain, function=f"{plain.function}/graph", calls=graphs, exclusive=True)
    for name in LAYERS if half != "float16" else ():
        yield _layer(device, name, "float16", compare=False)
    yield _layer(device, "S2", "float32")
    for option in ("z", "softplus", "packed"):
        for name in LAYERS:
            yield _layer(device, name, half, option, compare=False)
    for name, dtype in [*((name, half) for name in UNUSUAL), ("U2", "float32")]:
        yield _layer(device, name, dtype, compare=False)


def backward(device: Device, full: bool) -> Iterator[Case]:
    """The forward pass and the gradients of all its operands, through torch."""
    if not (device.is_gpu and full):
        yield _layer(device, "S1", _half() if device.is_gpu else "float32", "backward")
        return
    for name in ("S2", "S3", "S4", *UNUSUAL):
        yield _layer(device, name, _half(), "backward", compare=name in LAYERS)
    yield _layer(device, "S2", _half(), "z/softplus/backward", compare=False)
    for name in ("S2", "U2"):
        yield _layer(device, name, "float32", "backward", compare=False)


def step(device: Device, full: bool) -> Iterator[Case]:
    """One token, updating a float32 state in place."""
    for batch in (1, 128 if device.is_gpu and device.memory >= 1 << 32 else 16):
        yield _step(device, batch, _half() if device.name == "cuda" else "float32")


def growth(device: Device, full: bool) -> Iterator[Case]:
    """A length that is beyond the cache already, and ten times as much."""
    length = device.elements(full) // (16 if device.is_gpu else 2)
    for times in (1, 10):
        yield folds.case(device, "cumsum", folds.CUMSUM, (times * length,), 0)
    for times in (1, 10):
        yield _layer(device, "S1", "float32", compare=False, stretch=2 * times)


def _half() -> str:
    return "bfloat16" if data.HAS_BFLOAT16 else "float16"


def _operands(sizes: Sizes, tokens: Shape, dtype: str) -> dict[str, tuple[str, Shape, str]]:
    """Return the distribution, shape and type of each operand."""
    _, _, H, P, G, N = sizes
    return {
        "x": ("normal", (*tokens, H, P), dtype),
        "dt": ("steps", (*tokens, H), "float32"),
        "A": ("rates", (H,), "float32"),
        "B": ("normal", (*tokens, G, N), dtype),
        "C": ("normal", (*tokens, G, N), dtype),
        "D": ("normal", (H,), "float32"),
    }


def _layer(
    device: Device, name: str, dtype: str, option: str = "", compare: bool = True, stretch: int = 1
) -> Case:
    sizes, options = (LAYERS | UNUSUAL)[name], option.split("/")
    sizes = sizes._replace(length=stretch * sizes.length)
    while 64 * prod(sizes[:4]) > device.memory:
        sizes = sizes._replace(length=sizes.length // 2)
    if option == "packed":
        sizes = sizes._replace(batch=1, length=sizes.batch * sizes.length)
    operands, L = _operands(sizes, sizes[:2], dtype), sizes.length
    if "z" in options:
        operands["z"] = operands["x"]
    if "softplus" in options:
        operands["dt"] = ("raw steps", *operands["dt"][1:])
        operands["dt_bias"] = ("biases", (sizes.heads,), "float32")
    if "backward" in options:
        operands["dy"] = operands["x"]
    names = [*operands, "cu_seqlens"] if option == "packed" else list(operands)

    def inputs() -> list[Array]:
        arrays = [data.random(device, *operand, seed=key) for key, operand in operands.items()]
        if option == "packed":
            cuts = np.sort(np.random.default_rng(0).integers(0, L, _SEQUENCES - 1))
            arrays.append(device.upload(np.array([0, *cuts, L], np.int32)))
        return arrays

    def ours(*arrays: Array) -> Call:
        keywords = dict(zip(names[5 : len(arrays)], arrays[5:], strict=True))
        return partial(xscan.ssd, *arrays[:5], **keywords, dt_softplus="softplus" in options)

    calls: dict[str, Binder] = {"xscan": ours}
    if compare:
        calls["mamba-ssm"] = _mamba
    if "backward" in options:
        calls = {library: peers.backward(bind) for library, bind in calls.items()}
    elif compare:
        calls["transformers"] = _transformers
        calls |= {} if dtype == "float32" else {"fla-core": _fla}
    return Case(
        function="/".join(filter(None, ("ssd", dtype, option))),
        label=f"{name} {tuple(sizes)}",
        inputs=inputs,
        calls=calls,
        expect=lambda *arrays: checks.layer(device, dict(zip(names, arrays, strict=True))),
        tolerance=checks.TOLERANCES[dtype],
        memory_bound="backward" not in options,
        arrays="torch" if "backward" in options else "native",
    )


def _step(device: Device, batch: int, dtype: str) -> Case:
    _, _, H, P, G, N = LAYERS["S2"]
    operands = _operands(LAYERS["S2"], (batch,), dtype)
    operands["state"] = ("normal", (batch, H, P, N), "float32")

    def ours(x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array, state: Array) -> Call:
        return partial(xscan.ssd_step, x, dt, A, B, C, D=D, state=state.copy(), inplace=True)

    def mamba(x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array, state: Array) -> Call:
        update = import_module("mamba_ssm.ops.triton.selective_state_update").selective_state_update
        state, dt = state.clone(), dt[..., None].expand(x.shape)
        A, D = A[:, None, None].expand(H, P, N), D[:, None].expand(H, P)
        bias = D.new_zeros(H)[:, None].expand(H, P)
        return lambda: (update(state, x, dt, A, B, C, D, dt_bias=bias), state)

    return Case(
        function=f"ssd_step/{dtype}",
        label=f"batch {batch} {H, P, G, N}",
        inputs=lambda: [data.random(device, *each, seed=key) for key, each in operands.items()],
        calls={"xscan": ours, "mamba-ssm": mamba},
        expect=partial(checks.step, device),
        tolerance=checks.TOLERANCES[dtype],
        in_place=1,
    )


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

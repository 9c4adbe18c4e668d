"""The gated delta rule, beside fla-core on CUDA and transformers on the CPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

from xscan.bench import startup
from xscan.bench.cases import Binder, Call, Case
from xscan.bench.devices import Device
from xscan.bench.layers.work import Operand, Work, in_model, usual_dtype
from xscan.contract import Array

SIZES = {
    "D1": (1, 2048, 16, 16, 128, 128),
    "D2": (4, 2048, 16, 32, 128, 128),
    "D3": (8, 8192, 16, 32, 128, 128),
    "D4": (1, 65536, 8, 32, 128, 128),
    "D5": (4, 4096, 30, 30, 96, 192),
}


def _advance(
    xp: Any, state: Array, q: Array, k: Array, v: Array, beta: Array, log_decay: Array
) -> tuple[Array, Array]:
    state = xp.outer(k, 0 * v) if state is None else xp.exp(log_decay).reshape(-1, 1) * state
    state = state + beta * xp.outer(k, v - k @ state)
    return q @ state / len(k) ** 0.5, state


def _normalized(xp: Any, state: Array, q: Array, k: Array, **rest: Array) -> tuple[Array, Array]:
    return _advance(xp, state, q / (q @ q + 1e-6) ** 0.5, k / (k @ k + 1e-6) ** 0.5, **rest)


_PER_HEAD = Work(
    function="gated_delta_rule",
    axes="b L G H K V",
    operands={
        "v": Operand("normal", "b L H V", narrow=True),
        **dict.fromkeys("qk", Operand("keys", "b L G K", narrow=True)),
        "beta": Operand("sigmoids", "b L H"),
        "log_decay": Operand("log decays", "b L H"),
    },
    state=Operand("normal", "b H K V"),
    advance=_advance,
)
_PER_CHANNEL = _PER_HEAD.plus(log_decay=Operand("log decays", "b L H K"))
_STRONG = _PER_HEAD.plus(log_decay=Operand("strong log decays", "b L H K"))
_NORMALIZING = replace(_PER_HEAD, options={"normalize_qk": True}, advance=_normalized)

_PER_HEAD_PEERS = {
    "fla-core": "fla.ops.gated_delta_rule:chunk_gated_delta_rule",
    "transformers": in_model("qwen3_next", "torch_chunk_gated_delta_rule"),
}
_PER_CHANNEL_PEERS = {
    "fla-core": "fla.ops.kda:chunk_kda",
    "transformers": in_model("kimi_linear", "chunk_kimi_delta_attention"),
}


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Forward and training, with a decay for each head and for each channel, and the step."""
    dtype, names = usual_dtype(device), list(SIZES)[: 1 + device.is_gpu * (4 if full else 1)]
    kinds = {"": (_PER_HEAD, _PER_HEAD_PEERS), "per channel": (_PER_CHANNEL, _PER_CHANNEL_PEERS)}
    for kind, (work, functions) in kinds.items():
        others = {peer: _like_fla(function) for peer, function in functions.items()}
        yield from (work.case(device, name, SIZES[name], dtype, kind, others) for name in names)
        if kind:
            del others["transformers"]  # Its backward pass would hold several gigabytes.
        for name in names if device.name != "opencl" else ():
            yield work.case(device, name, SIZES[name], dtype, f"{kind}/backward".strip("/"), others)
    for name in names[1:3] or names:
        yield _NORMALIZING.case(device, name, SIZES[name], dtype, "normalize_qk")
        yield _PER_HEAD.case(device, name, SIZES[name], dtype, "packed")
        yield _STRONG.case(device, name, SIZES[name], dtype, "per channel/strong decays")
    if dtype != "float32":
        yield _PER_HEAD.case(device, "D2", SIZES["D2"], "float32")
    yield from _PER_HEAD.step(device, SIZES["D2"])
    if full and device.name == "cuda":
        yield from (startup.first_call(device, make) for make in (first_forward, first_training))


def first_forward(device: Device) -> Case:
    """Return the case whose first call is timed."""
    return _PER_HEAD.case(device, "D2", SIZES["D2"], usual_dtype(device))


def first_training(device: Device) -> Case:
    """Return the same with its backward pass."""
    return _PER_HEAD.case(device, "D2", SIZES["D2"], usual_dtype(device), "backward")


def _like_fla(function: str) -> Binder:
    def bind(q: Array, k: Array, v: Array, beta: Array, log_decay: Array) -> Call:
        return partial(resolve_name(function), q, k, v, log_decay, beta, output_final_state=True)

    return bind

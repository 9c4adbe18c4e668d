"""The selective scan, beside mamba-ssm on CUDA and transformers on the CPU."""

from collections.abc import Iterator
from functools import partial
from pkgutil import resolve_name
from typing import Any

from xscan.bench.cases import Call, Case
from xscan.bench.devices import Device
from xscan.bench.layers.work import Operand, Work, gated, in_model, usual_dtype
from xscan.contract import Array

SIZES = {
    "M1": (1, 2048, 1536, 1, 16),
    "M2": (8, 2048, 5120, 1, 16),
    "M3": (1, 65536, 8192, 1, 16),
    "M4": (64, 196, 768, 1, 16),
}
_PEERS = {
    "mamba-ssm": "mamba_ssm.ops.selective_scan_interface:selective_scan_fn",
    "transformers": in_model("mamba", "mamba_selective_scan"),
}


def _advance(
    xp: Any, state: Array, x: Array, dt: Array, A: Array, B: Array, C: Array, **rest: Array
) -> tuple[Array, Array]:
    step = xp.log1p(xp.exp(dt + rest["dt_bias"]))
    state = step * x * B + (0 if state is None else xp.exp(step * A) * state)
    return gated(xp, state @ C + rest["D"] * x, rest["z"]), state


_WORK = Work(
    function="selective_scan",
    axes="b L E G N",
    operands={
        **dict.fromkeys("xz", Operand("normal", "b L E", narrow=True)),
        "dt": Operand("raw steps", "b L E", narrow=True),
        "A": Operand("rates", "E N"),
        **dict.fromkeys("BC", Operand("normal", "b L G N", narrow=True)),
        "D": Operand("normal", "E"),
        "dt_bias": Operand("biases", "E"),
    },
    options={"dt_softplus": True},
    state=Operand("normal", "b E N"),
    advance=_advance,
)


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Forward and training, with channels or time contiguous, and the step."""
    others = {peer: partial(_like_mamba_ssm, function) for peer, function in _PEERS.items()}
    for name in list(SIZES)[: 1 + device.is_gpu * (3 if full else 1)]:
        case = partial(_WORK.case, device, name, SIZES[name], usual_dtype(device))
        yield from (case(), case("time last", others))
        if device.name != "opencl":
            # The backward pass of transformers' loop takes time quadratic in the length.
            yield case("time last/backward", {"mamba-ssm": others["mamba-ssm"]})
            yield case("backward")
    yield from _WORK.step(device, SIZES["M2"])


def _like_mamba_ssm(function: str, A: Array, D: Array, dt_bias: Array, **tokens: Array) -> Call:
    scan = resolve_name(function)

    def call() -> Any:
        x, dt, B, C, z = (tokens[name].flatten(2).mT for name in ("x", "dt", "B", "C", "z"))
        y, state = scan(x, dt, A, B, C, D, z, dt_bias, True, True)
        return y.mT, state

    return call

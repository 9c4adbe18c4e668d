"""The causal convolution, beside transformers on the CPU."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

from xscan.bench.cases import Call, Case
from xscan.bench.devices import Device
from xscan.bench.layers.work import Operand, Work, gated, in_model, usual_dtype
from xscan.contract import Array

SIZES = {"C1": (8, 2048, 5120, 4)}


def _advance(xp: Any, state: Array, x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    window = xp.hstack([0 * weight[1:] if state is None else state, x])
    return gated(xp, 1, weight @ window + bias), window[1:]


_WORK = Work(
    function="causal_conv",
    axes="b L E W",
    operands={
        "x": Operand("normal", "b L E", narrow=True),
        "weight": Operand("normal", "E W", narrow=True),
        "bias": Operand("normal", "E", narrow=True),
    },
    options={"activation": "silu"},
    state=Operand("normal", "b E W-1", narrow=True),
    advance=_advance,
)


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Forward and training, with channels or time contiguous, and the step."""
    dtype, others = usual_dtype(device), {"transformers": _transformers}
    for variant in ("", "time last", "backward", "time last/backward"):
        if device.name != "opencl" or "backward" not in variant:
            yield _WORK.case(device, "C1", SIZES["C1"], dtype, variant, others)
    yield from _WORK.step(device, SIZES["C1"])


def _transformers(x: Array, weight: Array, bias: Array) -> Call:
    convolve = resolve_name(in_model("mamba", "causal_conv1d_fn"))
    return lambda: (convolve(x.mT, weight, bias, "silu").mT,)

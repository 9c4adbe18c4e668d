"""`torch.ops.xscan`: what `torch.compile`, `torch.export` and dispatch modes see of a call.

An operator's first argument is a `Call` as text, and its results are row-major.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from xscan.frontend.layers import state_step
from xscan.frontend.ssd import run_layer
from xscan.interop.calls import DIFFERENTIATED, Call
from xscan.interop.torch.autograd import Differentiable, needs_derivative
from xscan.interop.torch.memory import NAMES, TYPES
from xscan.interop.torch.private import private
from xscan.layers.ssd.problem import BackwardOperands, SSDOperands
from xscan.operators import dtypes

_SIGNATURES: dict[str, tuple[Sequence[str], int]] = {
    "cumulative": (("x", "initial", "segment_ids"), 1),
    "linear_recurrence": (("a", "b", "initial", "segment_ids"), 1),
    "segsum": (("x",), 1),
    "reduction": (("x",), 1),
    "ssd": (SSDOperands._fields, 2),
    "ssd_step": (SSDOperands._fields, 2),
    "ssd_backward": (BackwardOperands._fields, 0),
}
"""For each family of calls, its operands and how many results it has: 0 if that varies."""

_library = torch.library.Library("xscan", "DEF")


def run(call: Call, operands: Sequence[Any]) -> Sequence[Any]:
    """Make a call through torch's dispatcher."""
    results = getattr(torch.ops.xscan, call.family).default(json.dumps(call), *operands)
    return results if isinstance(results, tuple | list) else (results,)


def step_in_place(call: Call, operands: Sequence[Any]) -> Any:
    """Make a call of `ssd_step` that updates its state, and return `y`."""
    return torch.ops.xscan.ssd_step_inplace.default(json.dumps(call), *operands)


@lru_cache(maxsize=256)
def _parsed(text: str) -> Call:
    return Call._make(tuple(each) if isinstance(each, list) else each for each in json.loads(text))


def _real(call: Call, operands: Sequence[Any]) -> Sequence[Any]:
    with torch.no_grad(), private("autograd.forward_ad._set_fwd_grad_enabled")(False):
        return [y.contiguous() for y in call(*operands)]


def _fake(call: Call, operands: Sequence[Any]) -> Sequence[Any]:
    """Return empty results, with shapes that are symbolic if the operands' are."""
    x = operands[0]
    if call.family == "ssd_backward":
        named = BackwardOperands[Any]._make(operands)
        returned = (getattr(named, name) for name in DIFFERENTIATED)
        return [each.new_empty(each.shape) for each in returned if each is not None]
    if call.family.startswith("ssd"):
        layer = SSDOperands[Any]._make(operands)
        rows = x.shape[0] if layer.indices is None else layer.indices.shape[0] - 1
        wide = TYPES[dtypes.computed_as(NAMES[x.dtype])]
        return x.new_empty(x.shape), x.new_empty(
            (rows, *x.shape[-2:], layer.B.shape[-1]), dtype=wide
        )
    shape = list(x.shape)
    if call.family == "linear_recurrence":
        shape = torch.broadcast_shapes(shape, operands[1].shape)
    elif call.family == "segsum":
        shape.append(shape[-1])
    elif call.family == "cumulative":
        shape[call.axis] += int(call.include_initial)
    elif call.keepdims:
        shape = [1 if axis in call.axes else size for axis, size in enumerate(shape)]
    else:
        shape = [size for axis, size in enumerate(shape) if axis not in call.axes]
    return (x.new_empty(shape, dtype=TYPES[call.dtype]),)


def _under_autograd(call: Call, operands: Sequence[Any]) -> Sequence[Any]:
    if needs_derivative(operands):
        results: Sequence[Any] = Differentiable.apply(call, *operands)
        return results
    with private("_C._AutoDispatchBelowAutograd")():
        return run(call, operands)


def _kernel(function: Callable[..., Sequence[Any]], count: int, text: str, *operands: Any) -> Any:
    results = function(_parsed(text), operands)
    return results[0] if count == 1 else tuple(results) if count else list(results)


def _step_in_place(text: str, *operands: Any) -> Any:
    call, state = _parsed(text), SSDOperands[Any]._make(operands).state
    return run_layer(state_step, operands, (call.softplus, call.limit, True), (None, state))[0]


def _arguments(names: Sequence[str]) -> str:
    return ", ".join(["str call", *(f"Tensor? {name}" for name in names)])


def _register() -> None:
    tags = (torch.Tag.pt2_compliant_tag,)
    for name, (operands, count) in _SIGNATURES.items():
        results = f"({', '.join(['Tensor'] * count)})" if count else "Tensor[]"
        _library.define(f"{name}({_arguments(operands)}) -> {results}", tags=tags)
        _library.impl(name, partial(_kernel, _real, count), "CompositeExplicitAutograd")
        _library.impl(name, partial(_kernel, _under_autograd, count), "Autograd")
        torch.library.register_fake(f"xscan::{name}", partial(_kernel, _fake, count), lib=_library)

    arguments = _arguments(SSDOperands._fields).replace("Tensor? state", "Tensor(a!) state")
    _library.define(f"ssd_step_inplace({arguments}) -> Tensor", tags=tags)
    _library.impl("ssd_step_inplace", _step_in_place, "CompositeExplicitAutograd")
    torch.library.register_fake(
        "xscan::ssd_step_inplace", lambda text, x, *_: x.new_empty(x.shape), lib=_library
    )


_register()

"""`torch.ops.xscan`: what `torch.compile`, `torch.export` and dispatch modes see of a call.

An operator's first argument is text: the function's name, for a reader, and the pickled `Call` with
its results' types. The results are row-major.
"""

import pickle
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from xscan.frontend.function import Call
from xscan.interop.torch.autograd import differentiably, needs_derivative
from xscan.interop.torch.memory import TYPES
from xscan.interop.torch.private import private
from xscan.operators import DType

_library = torch.library.Library("xscan", "DEF")


def run(call: Call, results: tuple[DType, ...], operands: Sequence[Any]) -> Sequence[Any]:
    """Make a call through torch's dispatcher."""
    return tuple(torch.ops.xscan.call.default(_text(call, results), operands))


def step_in_place(call: Call, results: tuple[DType, ...], operands: Sequence[Any]) -> Any:
    """Make a layer's step that updates its state, and return `y`."""
    *floats, state, indices = operands
    return torch.ops.xscan.step_inplace.default(_text(call, results), floats, state, indices)


@lru_cache(maxsize=256)
def _text(call: Call, results: tuple[DType, ...]) -> str:
    return f"{call.function.name} {pickle.dumps((call, results)).hex()}"


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text.partition(" ")[2]))


def _real(text: str, operands: Sequence[Any]) -> list[Any]:
    with torch.no_grad(), private("autograd.forward_ad._set_fwd_grad_enabled")(False):
        return [y.contiguous() for y in _parsed(text)[0](*operands)]


def _fake(text: str, operands: Sequence[Any]) -> list[Any]:
    """Return empty results, with shapes that are symbolic if the operands' are."""
    (call, results), like = _parsed(text), next(x for x in operands if x is not None)
    shapes = call.function.shapes(call, [x if x is None else tuple(x.shape) for x in operands])
    pairs = zip(shapes, results, strict=True)
    return [like.new_empty(shape, dtype=TYPES[dtype]) for shape, dtype in pairs]


def _under_autograd(text: str, operands: Sequence[Any]) -> list[Any]:
    if needs_derivative(operands):
        call, results = _parsed(text)
        return list(differentiably(call, operands, len(results)))
    with private("_C._AutoDispatchBelowAutograd")():
        return list(torch.ops.xscan.call.default(text, operands))


def _step_in_place(text: str, floats: Sequence[Any], state: Any, indices: Any) -> Any:
    return _parsed(text)[0].changed(inplace=True)(*floats, state, indices, out=(None, state))[0]


def _fake_step(text: str, floats: Sequence[Any], *rest: Any) -> Any:
    return _fake(text, [*floats, *rest])[0]


for _name, _schema, _kernel, _stand_in in (
    ("call", ") -> Tensor[]", _real, _fake),
    ("step_inplace", ", Tensor(a!) state, Tensor? indices) -> Tensor", _step_in_place, _fake_step),
):
    _library.define(
        f"{_name}(str call, Tensor?[] operands{_schema}", tags=(torch.Tag.pt2_compliant_tag,)
    )
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"xscan::{_name}", _stand_in, lib=_library)
_library.impl("call", _under_autograd, "Autograd")

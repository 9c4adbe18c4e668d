"""`vmap` of each built-in function, as one call with one more axis."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xscan.contract import Array
from xscan.interop.calls import DIFFERENTIATED, Arrays, Call
from xscan.interop.framework import Framework
from xscan.layers.ssd.problem import BackwardOperands, SSDOperands


def batched(
    on: Framework, call: Call, operands: Arrays, axes: Sequence[int | None]
) -> Sequence[Array]:
    """Map a call over `axes` of its operands. The results have the mapped axis first."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if x is not None and axis is not None)
    # From here on every operand leads with the mapped axis, of length one if it has none.
    leading = [
        None if x is None else x[None] if axis is None else on.move(x, axis, 0) for x, axis in pairs
    ]
    if call.family.startswith("ssd"):
        return _layer(on, call, leading, size)
    inner = call._replace(rank=call.rank + 1, axes=tuple(axis + 1 for axis in call.axes))
    if call.family == "reduction":
        return _reduction(on, inner, leading[0])
    return inner(*leading) if call.family == "segsum" else _scan(on, inner, leading, size)


def _stretched(on: Framework, x: Array, size: int) -> Array:
    return on.xp.broadcast_to(x, (size, *x.shape[1:]))


def _scan(on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
    *given, initial, ids = operands
    inputs = [on.pad_rank(x, call.rank, at=1) for x in given]
    inputs[-1] = _stretched(on, inputs[-1], size)
    if initial is not None:
        initial = on.pad_rank(initial, call.rank - 1, at=1)
    if ids is not None and ids.ndim == 2:
        ids = on.move(on.pad_rank(ids, call.rank, at=1), -1, call.axis)
    return call(*inputs, initial, ids)


def _reduction(on: Framework, call: Call, x: Array) -> Sequence[Array]:
    if not call.function.startswith("arg") or len(call.axes) == 1:
        return call(x)
    rows = on.xp.reshape(x, (x.shape[0], prod(x.shape[1:])))
    (position,) = call._replace(rank=2, axes=(1,), keepdims=False)(rows)
    return (on.pad_rank(position, call.rank if call.keepdims else 1, at=1),)


def _layer(on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
    """Join the mapped axis to the batch, or to the heads if a head's parameters differ along it."""
    backward = call.family == "ssd_backward"
    names = (BackwardOperands if backward else SSDOperands)._fields
    given: dict[str, Any] = {n: x for n, x in zip(names, operands, strict=True) if x is not None}
    if (offsets := given.pop("indices", None)) is not None and offsets.shape[0] != 1:
        rows = [x if x is None else _stretched(on, x, size) for x in operands]
        each = [call(*(x if x is None else x[row] for x in rows)) for row in range(size)]
        return [on.xp.stack(results) for results in zip(*each, strict=True)]

    parameters = given.keys() & {"A", "D", "dt_bias"}
    by_heads = offsets is not None or any(backward or given[n].shape[0] != 1 for n in parameters)

    def axis_of(name: str) -> int:
        if not by_heads or name in parameters:
            return 0
        return 1 if name.endswith("state") or call.family == "ssd_step" else 2

    def joined(name: str) -> Array:
        if name in parameters and not by_heads:
            return given[name][0]
        axis = axis_of(name)
        x = on.move(_stretched(on, given[name], size), 0, axis)
        return on.xp.reshape(x, (*x.shape[:axis], size * x.shape[axis + 1], *x.shape[axis + 2 :]))

    def split(name: str, y: Array) -> Array:
        axis = axis_of(name)
        shape = (*y.shape[:axis], size, y.shape[axis] // size, *y.shape[axis + 1 :])
        return on.move(on.xp.reshape(y, shape), axis, 0)

    inner = {name: joined(name) for name in given}
    inner["indices"] = None if offsets is None else offsets[0]
    returned = [name for name in DIFFERENTIATED if name in given] if backward else ["y", "state"]
    return list(map(split, returned, call(*map(inner.get, names))))

"""Scans and reductions with an operator that the user writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xscan.contract import Described, Problem, Shape, Spec, Traits
from xscan.frontend.arguments import (
    broadcast,
    given,
    own_dtype,
    plain_axis,
    reduced_axes,
    scan_axis,
    shape_of,
)
from xscan.frontend.calls import traits_of, under_dynamo
from xscan.frontend.folds import Fold, ReduceOptions, ScanOptions
from xscan.frontend.function import Function
from xscan.frontend.operands import describe
from xscan.operators import DType, Graph, dtypes
from xscan.operators.recipe import from_graph
from xscan.operators.tracer import Trace, as_result

_MAX_OPERANDS = 16


def associative_scan(
    fn: Callable[[Any, Any], Any],
    xs: Any,
    /,
    *,
    axis: int | None = None,
    identity: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
) -> Any:
    """Scan with any associative operator, compiled into the same kernels as the built-in ones.

    Args:
        fn: Takes `(earlier, later)`, in the direction of the scan, and returns their combination,
            all with the structure of `xs`. It need not commute. It is called once, on stand-ins
            for single elements, and may use Python's operators, `abs`, `xscan.math` and the NumPy
            ufuncs of the same meaning, up to 4,096 times. Types follow NumPy 2.
        xs: An array, or a tuple of up to 16 that broadcast together and may differ in dtype.
        axis: May be left out only if the input is 1-D.
        identity: A scalar for each member of `xs`, needed only for an output with no input before
            it: in an exclusive scan without `initial`, or with segments.
        exclusive: Leave each element out of its own result.
        reverse: Scan from the end.
        initial: The carry in, with the structure of `xs`. See `cumulative_sum`.
        segment_ids: As for `cumulative_sum`.

    Returns:
        The structure and the dtypes of `xs`.
    """
    if under_dynamo():
        from xscan.interop.torch.dynamo import record_operator

        named = {"axis": axis, "exclusive": exclusive, "reverse": reverse, "identity": identity}
        named = {**named, "initial": initial, "segment_ids": segment_ids}
        return record_operator(associative_scan, fn, xs, named)
    members, combine, captured = _trace(fn, xs)
    starts = *_members(initial, xs, "initial"), segment_ids, *_identity(identity, xs)
    options = combine, plain_axis(axis), exclusive, reverse
    return _structured(_SCAN.run((*members, *starts, *captured), options), xs)


def associative_reduce(
    fn: Callable[[Any, Any], Any],
    xs: Any,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    identity: Any = None,
    keepdims: bool = False,
) -> Any:
    """Reduce with any associative operator, in index order.

    Args:
        fn: As for `associative_scan`.
        xs: As for `associative_scan`.
        axis: One axis, a tuple of them, or `None` for all. Several are read in row-major order.
        identity: A scalar for each member of `xs`: the result if there are no elements.
        keepdims: Keep the reduced axes, with length one.

    Returns:
        The structure and the dtypes of `xs`.
    """
    if under_dynamo():
        from xscan.interop.torch.dynamo import record_operator

        named = {"axis": axis, "identity": identity, "keepdims": keepdims}
        return record_operator(associative_reduce, fn, xs, named)
    members, combine, captured = _trace(fn, xs)
    operands = *members, *_identity(identity, xs), *captured
    return _structured(_REDUCE.run(operands, (combine, plain_axis(axis), keepdims)), xs)


def _trace(fn: Callable[[Any, Any], Any], xs: Any) -> tuple[Sequence[Any], Graph, list[np.generic]]:
    """Return the members of `xs`, the graph of `fn`, and the floats that it used.

    Tracing at every call is what notices a changed closure. Plans are cached by the graph.
    """
    if not callable(fn):
        raise TypeError(f"fn is a {type(fn).__name__}, but must be a function of two arguments")
    members = xs if isinstance(xs, tuple) else (xs,)
    if not 1 <= len(members) <= _MAX_OPERANDS:
        raise ValueError(f"xs has {len(members)} members, but must have 1 to {_MAX_OPERANDS}")
    adapter, converted, described = describe(members)
    traits = traits_of(adapter, described)
    state = [dtypes.computed_as(dtype) for dtype in _dtypes(traits, described)]
    trace = Trace(users=True, doubles="float64" in traits.dtypes)
    earlier, later = (_structured(list(map(trace.argument, state)), xs) for _ in range(2))
    results = _members(fn(earlier, later), xs, "the result of fn", TypeError)
    graph = trace.graph([as_result(trace, *pair) for pair in zip(results, state, strict=True)])
    return converted, graph, trace.captured


def _structured(values: Sequence[Any], xs: Any) -> Any:
    if not isinstance(xs, tuple):
        return values[0]
    return getattr(xs, "_make", tuple)(values)


def _members(value: Any, xs: Any, name: str, error: type[Exception] = ValueError) -> Sequence[Any]:
    """Split something that must have the structure of `xs`."""
    if not isinstance(xs, tuple):
        if isinstance(value, tuple):
            raise error(f"{name} is a tuple, but must be a single value like xs")
        return (value,)
    if value is None:
        return (None,) * len(xs)
    if (
        not isinstance(value, tuple | list)
        or len(value) != len(xs)
        or any(v is None for v in value)
    ):
        found = f"has {len(value)} members" if isinstance(value, tuple) else "is not a tuple"
        raise error(f"{name} {found}, but must be a tuple of {len(xs)} values like xs")
    return value


def _identity(identity: Any, xs: Any) -> list[Any]:
    members = _members(identity, xs, "identity")
    return [member[()] if isinstance(member, np.ndarray) else member for member in members]


def _dtypes(traits: Traits, members: Sequence[Described]) -> tuple[DType, ...]:
    return tuple(own_dtype(traits, given(member, "xs")) for member in members)


def _start(
    function: str, traits: Traits, operands: tuple[Described, ...], combine: Graph, identity: int
) -> tuple[Fold, Shape, tuple[DType, ...]]:
    """Feed the members of `xs`, and the floats that follow the identity among the operands."""
    count = len(combine.results)
    shape, outputs = (
        broadcast(list(map(shape_of, operands[:count])), "the members of xs"),
        _dtypes(traits, operands[:count]),
    )
    for member, dtype in zip(operands[identity:], outputs, strict=False):
        if isinstance(member, Spec):
            raise TypeError(f"identity is an array of shape {member.shape}, but must be a scalar")
        if member and member.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
            raise TypeError(f"identity is complex, but must be real for an operand of {dtype}")
    fold = Fold(function, operands, shape)
    for slot in range(identity + count, len(operands)):
        fold.parameter(slot, given(operands[slot], "a float of fn").dtype)
    for slot, dtype in enumerate(outputs):
        fold.read(slot, dtype)
    return fold, shape, outputs


def _use_identity(
    fold: Fold, operands: tuple[Described, ...], first: int, outputs: Sequence[DType], need: str
) -> None:
    if operands[first] is None:
        raise ValueError(f"identity is None, but {need} needs one")
    for slot, dtype in enumerate(outputs, start=first):
        fold.identity(slot, dtype)


def _scan(
    traits: Traits,
    operands: tuple[Described, ...],
    combine: Graph,
    axis: int | None,
    exclusive: bool,
    reverse: bool,
) -> Problem:
    count = len(combine.results)
    initial, segment_ids, identity = count, 2 * count, 2 * count + 1
    fold, shape, outputs = _start("associative_scan", traits, operands, combine, identity)
    axis = scan_axis(axis, shape)
    if exclusive and 0 not in shape and (operands[initial] is None or operands[segment_ids]):
        need = "an exclusive scan with segment_ids or without initial"
        _use_identity(fold, operands, identity, outputs, need)
    recipe = from_graph(combine)
    return fold.scan(recipe, outputs, ScanOptions(axis, None, False, exclusive, reverse), initial)


def _reduce(
    traits: Traits,
    operands: tuple[Described, ...],
    combine: Graph,
    axis: int | tuple[int, ...] | None,
    keepdims: bool,
) -> Problem:
    identity = len(combine.results)
    fold, shape, outputs = _start("associative_reduce", traits, operands, combine, identity)
    axes = reduced_axes(axis, shape)
    if 0 in shape and all(size or each in axes for each, size in enumerate(shape)):
        _use_identity(fold, operands, identity, outputs, f"an empty reduction of shape {shape}")
    return fold.reduce(from_graph(combine), outputs, ReduceOptions(axes, None, keepdims))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Users(Function):
    statement: Callable[..., Problem]

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        return self.statement(traits, operands, *options)


_SCAN = _Users(name="associative_scan", statement=_scan)
_REDUCE = _Users(name="associative_reduce", statement=_reduce)

"""Hides the frontend from Dynamo, which reads bytecode and could not follow its caches.

A call goes into Dynamo's graph whole. The stages after it run the frontend as Python, on stand-in
tensors, and see only the operators that come out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from xscan.frontend.function import REGISTRY
from xscan.interop.torch.private import private
from xscan.operators import tracer

_ASSOCIATIVE_UFUNCS = (
    *("add", "multiply", "maximum", "minimum", "logaddexp"),
    *(f"{kind}_{op}" for kind in ("bitwise", "logical") for op in ("and", "or", "xor")),
)
"""Dynamo would run these as torch's functions, so they are known by sight."""

_Name = tuple[str, str]
_Step = tuple[str, tuple[tuple[bool, Any], ...]]
"""An operation and its operands, each either (True, a value's position) or (False, a number)."""


def record(name: str, operands: Sequence[Any], options: Any, out: Sequence[Any]) -> Sequence[Any]:
    """Stand in for a function's `run` while Dynamo reads."""
    results: Sequence[Any]
    if not _any_tensor(operands):
        results = torch.compiler.disable(REGISTRY[name].run)(operands, options, out)
        return results
    results = _replay(_dual_level(), name, operands, options, out)
    return [y if not out or out[at] is None else out[at] for at, y in enumerate(results)]


def record_operator(
    function: Callable[..., Any], fn: Callable[..., Any], xs: Any, options: dict[str, Any]
) -> Any:
    """Stand in for `function(fn, xs, **options)` likewise.

    Dynamo reads `fn` itself, so that it notices when a value in its closure changes.
    """
    members = tuple(xs) if isinstance(xs, tuple) else (xs,)
    if not _any_tensor(members):
        return torch.compiler.disable(function)(fn, xs, **options)
    notes: Any = _Notes(2 * len(members))
    values = [tracer.Traced(notes, position, "") for position in range(notes.arguments)]
    earlier, later = _like(xs, values[: len(members)]), _like(xs, values[len(members) :])
    ufuncs = [name for name in _ASSOCIATIVE_UFUNCS if fn is getattr(np, name)]
    combined = notes.add(ufuncs[0], (earlier, later)) if ufuncs else fn(earlier, later)
    notes.add("tuple" if isinstance(combined, tuple) else "return", _flat(combined))
    given = members if isinstance(xs, tuple) else xs
    results = _replay_operator(_dual_level(), _name(function), tuple(notes.steps), given, options)
    return _like(xs, _flat(results))


class _Notes:
    """Takes the place of a `Trace`, and lists the operations of a user's function as they come."""

    def __init__(self, arguments: int) -> None:
        self.arguments = arguments
        self.steps: list[_Step] = []

    def add(self: Any, op: str, operands: Sequence[Any]) -> tracer.Traced:
        noted = [
            (True, x.position) if isinstance(x, tracer.Traced) else (False, x) for x in operands
        ]
        self.steps.append((op, tuple(noted)))
        return tracer.Traced(self, self.arguments + len(self.steps) - 1, "")


@torch.compiler.substitute_in_graph(tracer.apply)  # type: ignore[untyped-decorator]
def _note(op: str, *operands: Any) -> Any:
    notes: Any = next(x.trace for x in operands if isinstance(x, tracer.Traced))
    return notes.add(op, operands)


@torch.compiler.substitute_in_graph(tracer.where)  # type: ignore[untyped-decorator]
def _note_where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return tracer.apply("where", condition, chosen, otherwise)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay(level: int, name: str, *arguments: Any) -> tuple[Any, ...]:
    with _in_dual_level(level):
        return tuple(REGISTRY[name].run(*_pinned(arguments)))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay_operator(
    level: int, function: _Name, steps: Sequence[_Step], xs: Any, options: Any
) -> Any:
    def fn(earlier: Any, later: Any) -> Any:
        values = [*_flat(earlier), *_flat(later)]
        for op, noted in _pinned(steps):
            operands = [values[each] if traced else each for traced, each in noted]
            if op in ("return", "tuple"):
                break
            values.append(getattr(np, op)(*operands))
        return tuple(operands) if op == "tuple" else operands[0]

    with _in_dual_level(level):
        return _named(function)(fn, xs, **{name: _pinned(each) for name, each in options.items()})


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _dual_level() -> int:
    return int(private("autograd.forward_ad._current_level"))


@contextmanager
def _in_dual_level(level: int) -> Iterator[None]:
    """A graph enters forward mode without telling Python, whose record of it the plans go by."""
    before = forward_ad._current_level
    if level <= before:
        yield
        return
    forward_ad._current_level = level
    try:
        yield
    finally:
        forward_ad._current_level = before


def _any_tensor(operands: Sequence[Any]) -> bool:
    return any(isinstance(x, torch.Tensor) for x in operands)


def _flat(value: Any) -> Sequence[Any]:
    return tuple(value) if isinstance(value, tuple) else (value,)


def _like(xs: Any, values: Sequence[Any]) -> Any:
    if not isinstance(xs, tuple):
        return values[0]
    return type(xs)(*values) if hasattr(xs, "_fields") else tuple(values)


def _name(function: Callable[..., Any]) -> _Name:
    """A graph can hold text, but not a function."""
    return function.__module__, function.__name__


def _named(name: _Name) -> Any:
    return getattr(import_module(name[0]), name[1])


def _pinned(value: Any) -> Any:
    """Make lists tuples, and symbolic numbers plain, which ties the graph to their values."""
    if isinstance(value, tuple | list):
        return tuple(map(_pinned, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value

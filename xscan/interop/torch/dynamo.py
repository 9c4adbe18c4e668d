"""Hides the frontend from Dynamo, which reads bytecode and could not follow its caches.

A call goes into Dynamo's graph whole. The stages after it run the frontend as Python, on stand-in
tensors, and see only the operators that come out.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch


def record(
    runner: Callable[..., Sequence[Any]],
    statement: Callable[..., Any],
    operands: Sequence[Any],
    options: tuple[Any, ...],
    out: Sequence[Any],
) -> Sequence[Any]:
    """Stand in for `runner(statement, operands, options, out)` while Dynamo reads."""
    if not any(isinstance(x, torch.Tensor) for x in operands):
        return torch.compiler.disable(runner)(statement, operands, options, out)  # type: ignore[no-any-return]
    results: Sequence[Any] = _replay(_name(runner), _name(statement), operands, options, out)
    return [*results[:-1], out[-1]] if out else results


def _name(function: Callable[..., Any]) -> tuple[str, str]:
    """A graph can hold text, but not a function."""
    return function.__module__, function.__name__


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay(
    runner: tuple[str, str],
    statement: tuple[str, str],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Sequence[Any],
) -> tuple[Any, ...]:
    run, state = (getattr(import_module(module), name) for module, name in (runner, statement))
    return tuple(run(state, pinned(operands), pinned(options), tuple(out)))


def pinned(value: Any) -> Any:
    """Make symbolic numbers plain, which ties the graph to their values, and lists tuples."""
    if isinstance(value, tuple | list):
        return tuple(map(pinned, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value

"""Hides the frontend from Dynamo, which reads bytecode and could not follow its caches.

A call goes into Dynamo's graph whole. The stages after it run the frontend as Python, on stand-in
tensors, and see only the operators that come out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad

from xscan.frontend.function import REGISTRY
from xscan.interop.torch.private import private


def record(name: str, operands: Sequence[Any], options: Any, out: Sequence[Any]) -> Sequence[Any]:
    """Stand in for a function's `run` while Dynamo reads."""
    results: Sequence[Any]
    if not any_tensor(operands):
        results = torch.compiler.disable(REGISTRY[name].run)(operands, options, out)
        return results
    results = _replay(dual_level(), name, operands, options, out)
    return [y if not out or out[at] is None else out[at] for at, y in enumerate(results)]


def record_asarray(
    asarray: Callable[..., Any], x: Any, backend: Any, device: Any, like: Any, dtype: Any
) -> Any:
    """Stand in for `asarray` likewise. Only a result that is a tensor can be in the graph."""
    if isinstance(like, torch.Tensor) and (dtype is None or isinstance(dtype, torch.dtype)):
        return torch.as_tensor(x, dtype=dtype, device=like.device)
    return torch.compiler.disable(asarray)(
        x, backend=backend, device=device, like=like, dtype=dtype
    )


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay(level: int, name: str, *arguments: Any) -> tuple[Any, ...]:
    with in_dual_level(level):
        return tuple(REGISTRY[name].run(*pinned(arguments)))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def dual_level() -> int:
    """Return the level of forward mode that Dynamo is in."""
    return int(private("autograd.forward_ad._current_level"))


@contextmanager
def in_dual_level(level: int) -> Iterator[None]:
    """Tell Python, whose record the plans go by, that a graph has entered forward mode."""
    before = forward_ad._current_level
    if level <= before:
        yield
        return
    forward_ad._current_level = level
    try:
        yield
    finally:
        forward_ad._current_level = before


def any_tensor(operands: Sequence[Any]) -> bool:
    """Return whether a call is one for the graph."""
    return any(isinstance(x, torch.Tensor) for x in operands)


def pinned(value: Any) -> Any:
    """Make lists tuples, and symbolic numbers plain, which ties the graph to their values."""
    if isinstance(value, tuple | list):
        return tuple(map(pinned, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value

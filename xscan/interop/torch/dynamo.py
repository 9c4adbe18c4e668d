"""Hides the frontend from Dynamo, which reads bytecode and could not follow its caches.

A call goes into Dynamo's graph whole. The stages after it run the frontend as Python, on stand-in
tensors, and see only the operators that come out.
"""

import io
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from xscan.elements import nests, numpy_names, rules
from xscan.elements.element import dtype_name
from xscan.elements.program import Program, Programs
from xscan.elements.recording import Platform
from xscan.frontend.function import REGISTRY
from xscan.frontend.operands import mixed
from xscan.functions import users
from xscan.interop.torch.private import private

_CHANGED = (
    "a NumPy array that an xscan operator uses has changed since torch.compile made it a constant: "
    "make it a tensor, and a member of xs"
)


def record(name: str, operands: Sequence[Any], options: Any, out: Sequence[Any]) -> Sequence[Any]:
    """Stand in for a function's `run` while Dynamo reads."""
    results: Sequence[Any]
    if not _any_tensor(operands):
        results = torch.compiler.disable(REGISTRY[name].run)(operands, options, out)
        return results
    results = _replay(_dual_level(), name, operands, options, out)
    return [y if not out or out[at] is None else out[at] for at, y in enumerate(results)]


def record_operator(name: str, request: users.Request, options: tuple[Any, ...]) -> Any:
    """Stand in for `users.evaluate` likewise.

    Dynamo reads the user's functions as they are recorded, so it notices when a closure changes.
    """
    if not _any_tensor(nests.leaves(request.xs)):
        return torch.compiler.disable(users.evaluate)(name, request, options)
    xs, element_ndim, lift, fn, finish, *rest = request
    request = users.Request(
        xs, element_ndim, _by_sight(lift), _by_sight(fn), _by_sight(finish), *rest
    )
    return users.evaluate_by(_survey, _launch, name, request, options)


def _by_sight(function: Any) -> Any:
    """Dynamo would run NumPy's ufuncs as torch's functions."""
    if function is not None and not isinstance(function, FunctionType):
        for name in numpy_names.UFUNCS:
            if function is getattr(np, name):
                return lambda *operands: numpy_names.call(name, operands, {})
    return function


def _survey(members: Sequence[Any], ndims: tuple[int, ...]) -> tuple[Any, ...]:
    """Describe elements by their own axes alone, so that the other sizes stay symbolic."""
    real, types = dtype_name(torch.get_default_dtype()), []
    for x, ndim in zip(members, ndims, strict=True):
        if isinstance(x, torch.Tensor):
            shape, dtype = users.element_shape(x.shape, ndim), dtype_name(x.dtype)
            types.append((tuple([operator.index(size) for size in shape]), dtype))
            doubles = x.device.type != "mps"
        elif isinstance(x, (int, float, complex)):
            kind = "bool" if isinstance(x, bool) else type(x).__name__
            types.append((users.element_shape((), ndim), rules.stored_as(kind, (), "int64", real)))
        else:
            raise mixed("torch.Tensor", type(x).__name__)
    return members, tuple(types), Platform(doubles, "int64", real)


def _launch(
    name: str,
    programs: Programs,
    captured: Sequence[Any],
    operands: Sequence[Any],
    identity: Sequence[Any],
    options: tuple[Any, ...],
    out: Sequence[Any],
) -> Sequence[Any]:
    plain = tuple([tuple(program) for program in programs])
    captured, identity = ([_frozen(x) for x in values] for values in (captured, identity))
    results = _replay_operator(
        _dual_level(), name, plain, captured, operands, identity, options, out
    )
    return list(out) if out else results


def _frozen(x: Any) -> Any:
    """Return a NumPy array as text, since it is compiled in. Dynamo would make it a tensor.

    It has no guard on such an array's values, so the graph checks them each time it runs.
    """
    if not isinstance(x, np.ndarray):
        return x
    tensor = torch.as_tensor(x)
    text = _as_text(tensor)
    same = torch.tensor(_values_of(text), dtype=tensor.dtype, device="cpu")
    torch._assert_async(((tensor == same) | ((tensor != tensor) & (same != same))).all(), _CHANGED)
    return text


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _as_text(tensor: Any) -> str:
    stream = io.BytesIO()
    np.save(stream, tensor.numpy())
    return stream.getvalue().hex()


def _thawed(x: Any) -> Any:
    return np.load(io.BytesIO(bytes.fromhex(x))) if isinstance(x, str) else x


def _values_of(text: str) -> Any:
    return _thawed(text).tolist()


def _fold_at_compile_time(function: Callable[..., Any]) -> None:
    """Have Dynamo call a function of constants, and not read it."""
    torch.compiler.assume_constant_result(function)


for _function in (rules.outcome, rules.storable, rules.stored_as, _values_of):
    _fold_at_compile_time(_function)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay(level: int, name: str, *arguments: Any) -> tuple[Any, ...]:
    with _in_dual_level(level):
        return tuple(REGISTRY[name].run(*_pinned(arguments)))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay_operator(level: int, name: str, *arguments: Any) -> tuple[Any, ...]:
    programs, captured, operands, identity, options, out = _pinned(arguments)
    programs = Programs._make(map(Program._make, programs))
    captured, identity = (list(map(_thawed, values)) for values in (captured, identity))
    with _in_dual_level(level):
        return tuple(users.launch(name, programs, captured, operands, identity, options, out))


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


def _pinned(value: Any) -> Any:
    """Make lists tuples, and symbolic numbers plain, which ties the graph to their values."""
    if isinstance(value, tuple | list):
        return tuple(map(_pinned, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value

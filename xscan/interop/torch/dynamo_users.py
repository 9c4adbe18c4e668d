"""Lets Dynamo read a user's functions as they are recorded, so that it guards their closures.

The programs then go into its graph as constants, and the rest of the call is hidden as in `dynamo`.
"""

import io
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from xscan.elements import element, errors, nests, numpy_names, rules
from xscan.elements.element import Element, dtype_name
from xscan.elements.program import Program, Programs, Type
from xscan.elements.recording import Platform
from xscan.frontend.operands import mixed
from xscan.functions import users
from xscan.interop.torch.dynamo import any_tensor, dual_level, in_dual_level, pinned
from xscan.interop.torch.private import private

_CHANGED = (
    "a NumPy array that an xscan operator uses has changed since torch.compile made it a constant: "
    "make it a tensor, and a member of xs"
)


def record_operator(name: str, request: users.Request, options: tuple[Any, ...]) -> Any:
    """Stand in for `users.evaluate` while Dynamo reads."""
    if not any_tensor(nests.leaves(request.xs)):
        return torch.compiler.disable(users.evaluate)(name, request, options)
    _prepare_dynamo()
    xs, element_ndim, lift, fn, finish, *rest = request
    request = users.Request(
        xs, element_ndim, _by_sight(lift), _by_sight(fn), _by_sight(finish), *rest
    )
    return users.evaluate_by(_survey, _launch, name, request, options)


def _by_sight(function: Any) -> Any:
    """Dynamo would run NumPy's ufuncs as torch's functions."""
    if function is not None:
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
    identity = [_frozen(x)[0] if isinstance(x, np.ndarray) else x for x in identity]
    results = _replay_operator(
        dual_level(), name, plain, captured, operands, identity, options, out
    )
    return [y if not out or out[at] is None else out[at] for at, y in enumerate(results)]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _replay_operator(level: int, name: str, *arguments: Any) -> tuple[Any, ...]:
    programs, captured, operands, identity, options, out = pinned(arguments)
    programs = Programs._make(map(Program._make, programs))
    captured, identity = (list(map(_thawed, values)) for values in (captured, identity))
    with in_dual_level(level):
        return tuple(users.launch(name, programs, captured, operands, identity, options, out))


def _frozen(x: Any) -> tuple[Any, Type]:
    """Return a NumPy array as text, and its type. Dynamo would make it a tensor.

    It has no guard on such an array's values, so the graph checks them each time it runs.
    """
    tensor = torch.as_tensor(np.asarray(x))
    text = _as_text(tensor)
    same = torch.tensor(_as_list(text), dtype=tensor.dtype, device="cpu")
    torch._assert_async(((tensor == same) | (tensor.isnan() & same.isnan())).all(), _CHANGED)
    return text, (tuple([operator.index(size) for size in same.shape]), dtype_name(tensor.dtype))


def _as_text(tensor: Any) -> str:
    np.save(stream := io.BytesIO(), tensor.numpy())
    return stream.getvalue().hex()


def _as_list(text: str) -> Any:
    return _thawed(text).tolist()


def _thawed(x: Any) -> Any:
    return np.load(io.BytesIO(bytes.fromhex(x))) if isinstance(x, str) else x


def _prepare_dynamo() -> None:
    variables = private("_dynamo.variables")
    _call_operators_of_elements(variables.BuiltinVariable, variables.UserDefinedObjectVariable)


@cache
def _call_operators_of_elements(builtin: Any, instance: Any) -> None:
    """Have Dynamo apply Python's operators to an element as Python does, by calling its methods.

    By itself it has no `@` for a user's class, and puts any operator with an array in its graph.
    """
    names: tuple[str, ...] = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
    names += ("and", "or", "xor", "lshift", "rshift")
    methods = {
        getattr(operator, f"__{place}{name}__"): (f"__{name}__", f"__r{name}__")
        for name in names
        for place in ("", "i")
    }
    for name, mirrored in ("lt", "gt"), ("le", "ge"), ("eq", "eq"), ("ne", "ne"):
        for one, other in (name, mirrored), (mirrored, name):
            methods[getattr(operator, one)] = f"__{one}__", f"__{other}__"
    methods.update({operator.neg: ("__neg__", ""), operator.invert: ("__invert__", "")})
    make_handler = builtin._make_handler

    def with_elements(fn: Any, types: Sequence[type], *rest: Any) -> Any:
        usual = make_handler(fn, types, *rest)

        def handler(tx: Any, args: Sequence[Any], kwargs: Any) -> Any:
            for side, (x, method) in enumerate(zip(args, methods[fn], strict=False)):
                if type(x) is instance and type(x.value) is Element:
                    return x.call_method(tx, method, [*args[:side], *args[side + 1 :]], {})
            return usual(tx, args, kwargs)

        return handler if fn in methods and instance in types else usual

    builtin._make_handler = staticmethod(with_elements)
    builtin.call_function_handler_cache.clear()


torch.compiler.substitute_in_graph(element.host_value)(_frozen)
torch.compiler.substitute_in_graph(errors.explained)(lambda error: None)
# Dynamo calls these on constants, and does not read them.
_CALLED: tuple[Any, ...] = rules.outcome, rules.storable, rules.stored_as, dtype_name
for _function in (*_CALLED, _as_text, _as_list, _prepare_dynamo):
    torch.compiler.assume_constant_result(_function)

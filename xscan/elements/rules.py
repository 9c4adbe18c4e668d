"""The shape, the dtype and the cost of each step, by NumPy's rules."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xscan.contract import Shape
from xscan.elements import errors
from xscan.elements.program import WEAK, Type, trace_elementwise
from xscan.operators import DType, dtypes
from xscan.operators.tracer import Trace

Outcome: TypeAlias = tuple[Type, Any, int]
"""A step's type, its options in the form that `Walk` reads, and its operations on numbers."""

_HELD_BY_HALVES = {"int", "float", "bool", "int8", "uint8"}
_NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


def outcome(op: str, operands: tuple[Type, ...], options: Any, doubles: bool) -> Outcome:
    """Check a step. `doubles` is whether the device has double precision."""
    return _outcome(op, operands, options, doubles)  # `torch.compile` cannot call a cache itself.


def storable(kind: str, dtype: DType) -> bool:
    """Return whether NumPy calls the cast of a result to `dtype` one within a kind."""
    return _storable(kind, dtype)


def stored_as(kind: str, inputs: tuple[Type, ...], default_int: DType, real: DType) -> DType:
    """Return the dtype of a new state or output, given the library's default int and float.

    A Python float takes the type of the inputs' floats, if there are any.
    """
    if kind in ("float", "complex"):
        reals = [dtypes.PART.get(dtype, dtype) for _, dtype in inputs if dtype in dtypes.INEXACT]
        return _promoted([*(reals or [real]), kind], True)
    if default_int == "int32" and kind in ("int64", "uint64"):
        return _NARROWER[kind]
    return default_int if kind == "int" else kind


@lru_cache(maxsize=4096)
def _outcome(op: str, operands: tuple[Type, ...], options: Any, doubles: bool) -> Outcome:
    shapes, kinds = zip(*operands, strict=True)
    if op in _MOVES:
        shape, options = _MOVES[op](shapes[0], options)
        return (shape, kinds[0]), options, 0
    if op == "astype":
        if kinds[0] in dtypes.COMPLEX and options not in ("bool", *dtypes.COMPLEX):
            raise TypeError(f"astype of {kinds[0]} to {options} would drop a part: use real or abs")
        if not doubles and options in dtypes.INEXACT:
            options = _NARROWER.get(options, options)
        return (shapes[0], options), options, prod(shapes[0])
    if op == "stack":
        own = {shape for shape, kind in operands if kind not in WEAK}
        if len(own) > 1:
            raise ValueError(f"stack needs elements of one shape, but got {_listed(shapes)}")
        shape = own.pop()
        axis = normalize_axis_index(options, len(shape) + 1)
        shape = (*shape[:axis], len(shapes), *shape[axis:])
        return (shape, _promoted(kinds, doubles)), axis, 0
    if op in ("sum", "max", "min"):
        return _reduction(op, shapes[0], kinds[0], *options)
    if op in ("matmul", "solve"):
        return _on_matrices(op, shapes, kinds, doubles)
    shape = _broadcast(op, shapes)
    return (shape, _dtype(op, kinds, doubles)), None, prod(shape)


@lru_cache(maxsize=256)
def _storable(kind: str, dtype: DType) -> bool:
    dtype = dtypes.computed_as(dtype)
    found = np.result_type(WEAK[kind], dtype) if kind in WEAK else dtypes.computed_as(kind)
    return np.can_cast(found, dtype, "same_kind")


def _dtype(op: str, kinds: Sequence[str], doubles: bool) -> DType:
    """Ask the tracer. It computes halves in float32, but what NumPy would keep a half stays one."""
    trace = Trace(doubles=doubles)
    samples = [WEAK.get(kind) or trace.argument(dtypes.computed_as(kind)) for kind in kinds]
    dtype = trace_elementwise(op, samples).dtype
    others = set(kinds[1:] if op == "where" else kinds) - _HELD_BY_HALVES
    is_half = dtype == "float32" and len(others) == 1 and others <= set(dtypes.HALVES)
    return others.pop() if is_half else dtype


def _promoted(kinds: Sequence[str], doubles: bool) -> DType:
    first, *rest = sorted(set(kinds), key=lambda kind: (kind in WEAK, kind))
    for kind in rest:
        first = _dtype("where", ("bool", first, kind), doubles)
    return first


def _broadcast(op: str, shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        message = f"{op} got elements of shapes {_listed(shapes)}, which do not broadcast"
        raise ValueError(message) from None


def _listed(shapes: Sequence[Shape]) -> str:
    return " and ".join(map(str, dict.fromkeys(shapes)))


def _reduction(op: str, shape: Shape, dtype: DType, axis: Any, keepdims: bool) -> Outcome:
    axes = normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape))
    if op == "sum" and dtype not in dtypes.INEXACT:
        dtype = "uint64" if dtype in dtypes.UNSIGNED else "int64"
    if op != "sum" and dtype in dtypes.COMPLEX:
        raise TypeError(f"{op} got complex numbers, which have no order")
    if op != "sum" and any(shape[each] == 0 for each in axes):
        raise ValueError(f"{op} got an element of shape {shape}, which has no numbers to compare")
    sizes = [(1 if each in axes else size, each in axes) for each, size in enumerate(shape)]
    left = tuple(size for size, reduced in sizes if keepdims or not reduced)
    return (left, dtype), tuple(sorted(axes)), max(prod(shape) - prod(left), 0)


def _on_matrices(op: str, shapes: Sequence[Shape], kinds: Sequence[str], doubles: bool) -> Outcome:
    """The options are the operands' shapes as stacks of matrices, of one rank."""
    left, right = shapes
    a, b = (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right
    got = f"got elements of shapes {left} and {right}"
    hint = "" if left and right else ": element_ndim says how many axes make an element"
    if op == "solve" and (len(left) < 2 or not right or not a[-2] == a[-1] == b[-2]):
        raise ValueError(f"solve {got}, but needs (n, n), and (n,) or (n, k){hint}")
    if not left or not right or a[-1] != b[-2]:
        raise ValueError(f"`@` {got}, but needs vectors or matrices whose inner sizes agree{hint}")
    stack, (rows, inner), columns = _broadcast(op, (a[:-2], b[:-2])), a[-2:], b[-1]
    shape = (*stack, *(rows,) * (len(left) > 1), *(columns,) * (len(right) > 1))
    padded = tuple((1,) * (len(stack) + 2 - len(each)) + each for each in (a, b))
    if op == "matmul":
        dtype, each = _dtype("multiply", kinds, doubles), rows * inner * columns
    else:
        # Each row below a pivot is compared with it, perhaps swapped, and then eliminated.
        forward = sum(below * (3 * (below + columns) + 6) for below in range(rows))
        dtype, each = _dtype("divide", kinds, doubles), forward + columns * rows * (rows + 1) // 2
    return (shape, dtype), padded, prod(stack) * each


def _index(shape: Shape, key: tuple[Any, ...]) -> tuple[Shape, Any]:
    """The options are the axes to flip, and then a key for every axis with no negative step."""
    taken = sum(each not in (None, "...") for each in key)
    if taken and not shape:
        raise TypeError(errors.NO_AXES)
    if taken > len(shape) or key.count("...") > 1:
        raise IndexError(f"too many indices for an element of shape {shape}")
    at = key.index("...") if "..." in key else len(key)
    whole = ((None, None, None),) * (len(shape) - taken)
    axes = iter(enumerate(shape))
    sizes: list[int] = []
    flipped: list[int] = []
    entries: list[Any] = []
    for each in (*key[:at], *whole, *key[at + 1 :]):
        axis, size = (0, 1) if each is None else next(axes)
        if isinstance(each, int):
            if not -size <= each < size:
                raise IndexError(f"index {each} is out of bounds for an element of shape {shape}")
        elif each is None:
            sizes.append(1)
        else:
            start, stop, step = slice(*each).indices(size)
            sizes.append(len(range(start, stop, step)))
            if step < 0:
                flipped.append(axis)
                start, stop, step = size - 1 - start, size - 1 - stop, -step
            each = (start, stop, step) if sizes[-1] else (0, 0, 1)
        entries.append(each)
    return tuple(sizes), (tuple(flipped), tuple(entries))


def _permute(shape: Shape, name: str) -> tuple[Shape, Any]:
    axes = tuple(range(len(shape)))
    if name == "mT" and len(shape) < 2:
        raise ValueError(f"mT needs a matrix, but the element has shape {shape}: see element_ndim")
    order = axes[::-1] if name == "T" else (*axes[:-2], axes[-1], axes[-2])
    return tuple(shape[axis] for axis in order), order


_MOVES: dict[str, Callable[[Shape, Any], tuple[Shape, Any]]] = {
    "index": _index,
    "permute": _permute,
}

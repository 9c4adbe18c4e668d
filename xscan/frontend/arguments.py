"""The rules for axes, shapes and types that several functions share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from xscan.contract import Described, Scalar, Shape, Spec, Traits
from xscan.frontend.calls import under_dynamo
from xscan.operators import DType, dtypes


def plain_axis(axis: Any) -> int | tuple[int, ...] | None:
    """Return `axis` in Python integers, so that it can be part of a cache key."""
    if axis is None or type(axis) is int:
        return axis
    try:
        return tuple(map(_integer, axis)) if isinstance(axis, tuple) else _integer(axis)
    except TypeError:
        raise ValueError(f"axis is {axis!r}, but axes must be integers") from None


def single_axis(axis: Any) -> int | None:
    """Return `plain_axis`, where several will not do."""
    if isinstance(plain := plain_axis(axis), tuple):
        raise ValueError(f"axis is {axis}, but must be a single integer")
    return plain


def _integer(axis: Any) -> int:
    if isinstance(axis, bool):
        raise TypeError
    return operator.index(axis)


def scan_axis(axis: int | None, shape: Shape) -> int:
    """Return the axis of a scan, counted from the front."""
    axis = single_axis(axis)
    if not shape:
        raise ValueError("the input has shape (), but a scan needs at least one axis")
    if axis is None and len(shape) > 1:
        raise ValueError(
            f"axis is None, but input of shape {shape} needs an axis: only 1-D does not"
        )
    return _from_front(axis or 0, shape)


def reduced_axes(axis: int | tuple[int, ...] | None, shape: Shape) -> tuple[int, ...]:
    """Return the axes of a reduction, counted from the front and in order."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = sorted(
        _from_front(each, shape) for each in (axis if isinstance(axis, tuple) else (axis,))
    )
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}, but no axis may be repeated")
    return tuple(axes)


def _from_front(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        needed = f"from {-len(shape)} to {len(shape) - 1}" if shape else "None"
        raise ValueError(f"axis is {axis}, but for shape {shape} it must be {needed}")
    return axis % len(shape)


def shape_of(described: Described) -> Shape:
    """Return the shape of an array or a scalar."""
    return described.shape if isinstance(described, Spec) else ()


def given(described: Described, name: str) -> Spec | Scalar:
    """Refuse `None` for a required operand."""
    if described is None:
        raise TypeError(f"{name} is None, but must be an array")
    return described


def broadcast(shapes: Sequence[Shape], names: str = "the operands") -> Shape:
    """Return what shapes broadcast to. Unlike NumPy's, this takes any rank, and symbolic sizes."""
    rank = max(map(len, shapes))
    result = padded(shapes[0], rank)
    for shape in shapes[1:]:
        pairs = zip(result, padded(shape, rank), strict=True)
        result = tuple(other if size == 1 else size for size, other in pairs)
        if not broadcasts_to(shape, result):
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"{names} have shapes {listed}, but must broadcast together")
    return result


def padded(shape: Shape, rank: int) -> Shape:
    """Put ones in front of a shape."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Return whether `shape` can be stretched to exactly `target`."""
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in sizes)


def dtype_name(dtype: Any) -> DType | None:
    """Name a dtype of any library."""
    if dtype is None:
        return None
    if under_dynamo():  # It would tie its graph to the table.
        return str(dtype).rpartition(".")[2]
    key = type(dtype), dtype  # Some libraries' dtypes object to being compared with NumPy's.
    try:
        if key not in _NAMES:
            printed = str(dtype).rpartition(".")[2]
            name = printed if printed in dtypes.ALL else np.dtype(dtype).name
            _NAMES[key] = dtypes.ALL[dtypes.ALL.index(name)]
        return _NAMES[key]
    except (TypeError, ValueError):
        raise TypeError(
            f"dtype is {dtype!r}, but must be a bool, integer, float or complex type"
        ) from None


_NAMES: dict[tuple[type, Any], DType] = {}


def own_dtype(traits: Traits, operand: Spec | Scalar) -> DType:
    """Return an operand's type. A scalar takes the library's default if it is weak or too wide."""
    if isinstance(operand, Spec) or not (operand.weak or operand.dtype not in traits.dtypes):
        return operand.dtype
    if operand.dtype in dtypes.COMPLEX:
        return dtypes.PAIR[dtypes.computed_as(traits.default_float)]
    if operand.dtype in dtypes.FLOATS:
        return traits.default_float
    return "bool" if operand.dtype == "bool" else traits.default_int


def inexact_dtype(traits: Traits, operands: Sequence[Spec | Scalar]) -> DType:
    """Promote operands to one float or complex type, as NumPy does but for the default float."""
    own = [own_dtype(traits, operand) for operand in operands]
    strong = [dtype for dtype, operand in zip(own, operands, strict=True) if not operand.weak]
    floats = {dtypes.PART.get(dtype, dtype) for dtype in strong} & set(dtypes.FLOATS)
    if not floats or any(
        dtype in dtypes.INTEGERS and dtypes.ITEMSIZE[dtype] > 2 for dtype in strong
    ):
        floats.add(traits.default_float)
    real = floats.pop() if len(floats) == 1 else "float64" if "float64" in floats else "float32"
    is_complex = any(dtype in dtypes.COMPLEX for dtype in own)
    return dtypes.PAIR[dtypes.computed_as(real)] if is_complex else real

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


def _integer(axis: Any) -> int:
    if isinstance(axis, bool):
        raise TypeError
    return operator.index(axis)


def scan_axis(axis: int | tuple[int, ...] | None, shape: Shape) -> int:
    """Return the axis of a scan, counted from the front."""
    if isinstance(axis, tuple):
        raise ValueError(f"axis is {axis}, but a scan needs a single integer")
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


def broadcast(operands: Sequence[Described], names: str) -> Shape:
    """Return the shape that operands broadcast to."""
    shapes = [shape_of(operand) for operand in operands]
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"{names} have shapes {listed}, but must broadcast together") from None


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


def result_dtype(traits: Traits, kind: str, x: DType, dtype: DType | None) -> DType:
    """Return the type in which `kind` ("sum", "max", ...) of an array of type `x` is returned."""
    if x in dtypes.COMPLEX and kind not in ("sum", "prod"):
        raise TypeError(f"x has dtype {x}, but {kind} needs real numbers")
    if dtype is not None:
        if x in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
            raise TypeError(f"dtype is {dtype}, but must be complex since x is {x}")
        if kind == "logsumexp" and dtype not in dtypes.FLOATS:
            raise TypeError(f"dtype is {dtype}, but logsumexp needs a real float type")
        return dtype
    if x in dtypes.INEXACT:
        return x
    if kind in ("logsumexp", "segsum"):
        return traits.default_float
    if kind in ("sum", "prod") and dtypes.ITEMSIZE[x] < dtypes.ITEMSIZE[traits.default_int]:
        return f"u{traits.default_int}" if x in dtypes.UNSIGNED else traits.default_int
    return x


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
    strong = [
        dtype
        for dtype, operand in zip(own, operands, strict=True)
        if not (isinstance(operand, Scalar) and operand.weak)
    ]
    floats = {dtypes.PART.get(dtype, dtype) for dtype in strong} & set(dtypes.FLOATS)
    if not floats or any(
        dtype in dtypes.INTEGERS and dtypes.ITEMSIZE[dtype] > 2 for dtype in strong
    ):
        floats.add(traits.default_float)
    real = floats.pop() if len(floats) == 1 else "float64" if "float64" in floats else "float32"
    is_complex = any(dtype in dtypes.COMPLEX for dtype in own)
    return dtypes.PAIR[dtypes.computed_as(real)] if is_complex else real

"""The options of scans and reductions, and the shapes that they ask for and give."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from xscan.contract import Described, Scalar, Shape, Spec
from xscan.frontend.arguments import broadcasts_to, shape_of
from xscan.operators import DType, dtypes


class ScanOptions(NamedTuple):
    """The options of a scan. Once they are settled, the axis counts from the front."""

    axis: int
    dtype: Any = None
    include_initial: bool = False
    exclusive: bool = False
    reverse: bool = False


class ReduceOptions(NamedTuple):
    """The options of a reduction. Once they are settled, the axes are a rising tuple."""

    axis: tuple[int, ...]
    dtype: Any = None
    keepdims: bool = False


def reduced_shape(shape: Shape, options: ReduceOptions) -> Shape:
    """Return the shape of a reduction's result."""
    axes, _, keepdims = options
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def row_major(shape: Shape, axes: Sequence[int]) -> tuple[int, ...]:
    """Return the weight of each axis in the row-major position along some of them."""
    steps = {axis: prod(shape[other] for other in axes if other > axis) for axis in axes}
    return tuple(steps.get(axis, 0) for axis in range(len(shape)))


def scanned_shape(shape: Shape, options: ScanOptions, ids: Described) -> Shape:
    """Return the shape of a scan's result."""
    if options.include_initial and (options.exclusive or ids):
        other = "exclusive=True" if options.exclusive else "segment_ids or reset"
        raise ValueError(f"include_initial=True cannot be combined with {other}: drop one")
    if not options.include_initial:
        return tuple(shape)
    return tuple(size + (axis == options.axis) for axis, size in enumerate(shape))


def check_initial(
    initial: Spec | Scalar, shape: Shape, axis: int, element: Shape, dtype: DType
) -> None:
    """Refuse a carry that does not fit a member of the state."""
    if initial.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
        raise TypeError(f"initial is complex, but must be real for a scan in {dtype}")
    wanted = shape[:axis] + shape[axis + 1 :] + element
    if not broadcasts_to(shape_of(initial), wanted):
        raise ValueError(
            f"initial has shape {shape_of(initial)}, but must broadcast to {wanted}: "
            f"the {'state' if element else 'input'}'s shape without the axis"
        )


def segment_shape(ids: Spec | Scalar, shape: Shape, axis: int, resets: bool) -> Shape:
    """Return the shape of `segment_ids`, or else of `reset`, at the rank of the input."""
    name = "reset" if resets else "segment_ids"
    if ids.dtype != "bool" and (resets or ids.dtype not in dtypes.INTEGERS):
        wanted = "bool" if resets else "integers or bool"
        raise TypeError(f"{name} has dtype {ids.dtype}, but must be {wanted}")
    own, length = shape_of(ids), shape[axis]
    if own == (length,):
        return tuple(length if other == axis else 1 for other in range(len(shape)))
    if len(own) != len(shape) or not broadcasts_to(own, shape):
        raise ValueError(
            f"{name} has shape {own}, but must have shape {(length,)}, "
            f"or the input's rank and broadcast to {shape}"
        )
    return own

"""The built-in reductions."""

from math import prod as product
from typing import Any

from xscan.contract import Array, Described, Problem, Traits
from xscan.frontend.arguments import (
    dtype_name,
    given,
    plain_axis,
    reduced_axes,
    result_dtype,
    shape_of,
)
from xscan.frontend.calls import run
from xscan.frontend.folds import Fold
from xscan.operators import DType, builtin


def sum(
    x: Any,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the sum over some axes. That of no elements is 0.

    Args:
        x: An array of any backend.
        axis: One axis, a tuple of them, or `None` for all, which gives a 0-d array on the device.
        dtype: The result's type, to which `x` is cast first. By default that of `x`, with bool and
            narrow integers widened to the library's default integer.
        keepdims: Keep the reduced axes, with length one.
        out: Where to write the result. It may overlap `x`.
    """
    options = "sum", plain_axis(axis), dtype_name(dtype), keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def prod(
    x: Any,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the product over some axes, with the arguments of `sum`. That of no elements is 1."""
    options = "prod", plain_axis(axis), dtype_name(dtype), keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def logsumexp(
    x: Any,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """Return `log(sum(exp(x)))` over some axes, with the arguments of `sum`.

    It reads `x` once and does not overflow. That of no elements is `-inf`. Integers give the
    library's default float.
    """
    options = "logsumexp", plain_axis(axis), dtype_name(dtype), keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def max(
    x: Any,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the maximum over some axes, with the arguments of `sum`.

    It is NaN if any element is, and a `ValueError` if there is none.
    """
    options = "max", plain_axis(axis), None, keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def min(
    x: Any,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """Return the minimum over some axes, as `max` does the maximum."""
    options = "min", plain_axis(axis), None, keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def argmax(
    x: Any, /, *, axis: int | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Return the index of the first NaN, or else of the first maximum.

    Args:
        x: An array of any backend, not empty along `axis`.
        axis: One axis, or `None` for an index into the row-major flattening of `x`.
        keepdims: Keep the reduced axes, with length one.
        out: Where to write the result, which has the library's default integer type.
    """
    options = "argmax", plain_axis(axis), None, keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def argmin(
    x: Any, /, *, axis: int | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Return the index of the first NaN, or else of the first minimum, as `argmax` does."""
    options = "argmin", plain_axis(axis), None, keepdims
    return run(_reduction, (x,), options, () if out is None else (out,))[0]


def _reduction(
    traits: Traits,
    operands: tuple[Described, ...],
    kind: str,
    axis: int | tuple[int, ...] | None,
    dtype: DType | None,
    keepdims: bool,
) -> Problem:
    x = given(operands[0], "x")
    dtype, shape = result_dtype(traits, kind, x.dtype, dtype), shape_of(x)
    axes = reduced_axes(axis, shape)
    if kind.endswith(("max", "min")) and any(shape[each] == 0 for each in axes):
        raise ValueError(
            f"x of shape {shape} is empty along axis {axis}, but {kind} needs an element"
        )
    fold = Fold(kind, operands, shape)
    fold.read(0, dtype)
    if kind.startswith("arg"):
        if isinstance(axis, tuple):
            raise ValueError(f"axis is {axis}, but {kind} needs a single integer or None")
        inner = [
            product(shape[later] for later in axes if later > each) for each in range(len(shape))
        ]
        fold.count([weight if each in axes else 0 for each, weight in enumerate(inner)])
        dtype = traits.default_int
    return fold.reduce(builtin.BY_NAME[kind], (dtype,), axes, keepdims)

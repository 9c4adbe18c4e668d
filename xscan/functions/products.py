"""Products."""

from dataclasses import replace
from typing import Any

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.arguments import dtype_name, plain_axis
from xscan.frontend.function import Arrays, Point
from xscan.functions.families import Reduction, Scan, wide_integers
from xscan.functions.lines import Line, accumulated, along_one_axis, as_inclusive, with_axes
from xscan.functions.recurrence import linear_recurrence
from xscan.functions.sums import cumulative_sum
from xscan.operators import dtypes
from xscan.operators.compensated import compensated_product, corrected
from xscan.operators.recipe import Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, primitive, where


def _lift_factor(x: Traced) -> Values:
    if x.dtype in dtypes.FLOATS:
        return x, constant(0, x), abs(x) < float("inf")
    return (x, constant(0, x)) if x.dtype in dtypes.COMPLEX else (x,)


def _multiply(earlier: Values, later: Values) -> Values:
    a, b = earlier[0], later[0]
    if a.dtype in dtypes.COMPLEX:
        return compensated_product(*earlier, *later)
    if a.dtype not in dtypes.FLOATS:
        return (a * b,)
    product, error = compensated_product(*earlier[:2], *later[:2])
    # Finite factors give NaN only when a zero meets a group that overflowed.
    finite = earlier[2] & later[2]
    zero = primitive("copysign", 0, a) * primitive("copysign", 0, b)
    return where(finite & apply("isnan", product), zero, product), error, finite


_MULTIPLY = Recipe(
    _multiply,
    lift=_lift_factor,
    finish=lambda *state: (corrected(*state[:2]),) if len(state) > 1 else state,
    identity=lambda _: 1,
)
"""Not said to commute: of `2, 0.5, 2, ...` no prefix overflows, but every other factor does."""


def _prod_gradient(point: Point, g: Array) -> Arrays:
    """An element's slope is the product of the others, found without dividing."""

    def others(x: Array) -> Array:
        before = cumulative_prod(x, axis=-1, exclusive=True)
        after = cumulative_prod(x, axis=-1, exclusive=True, reverse=True)
        xp = point.on.xp
        overflowed = (xp.isinf(before) & (after == 0)) | (xp.isinf(after) & (before == 0))
        return xp.where(overflowed, 0, before) * xp.where(overflowed, 0, after)

    return (with_axes(point, g) * along_one_axis(point, others, accumulated(point)),)


def _cumulative_gradient(point: Point, g: Array) -> Arrays:
    """An element's slope is the product before it times the product after it: no division."""

    def inclusive(line: Line, x: Array, y: None, g: Array) -> Array:
        xp = line.on.xp
        before = cumulative_prod(x, exclusive=True, **line.options)
        following, back = line.back.previous(x, 0), line.back
        after = linear_recurrence(following, g, **back.options)
        # A zero must stop an overflow. Restarting there does, but has no second derivative.
        runs = cumulative_sum(following == 0, axis=back.axis, reverse=back.reverse)
        stopped = linear_recurrence(following, g, **replace(back, ids=runs).options)
        return before * xp.where(xp.isfinite(after), after, xp.where(before == 0, 0, stopped))

    return as_inclusive(point, g, 1, inclusive)


PROD = Reduction(name="prod", recipe=_MULTIPLY, dtype=wide_integers, gradient=_prod_gradient)
CUMULATIVE_PROD = Scan(
    name="cumulative_prod", recipe=_MULTIPLY, dtype=wide_integers, gradient=_cumulative_gradient
)


def prod(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the product over some axes, with the arguments of `sum`. That of no elements is 1.

    Examples:
        >>> xscan.prod([[1, 2], [3, 4]], axis=1)
        array([ 2, 12])
    """
    options = plain_axis(axis), dtype_name(dtype), keepdims
    return PROD.result((x,), options, out)


def cumulative_prod(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Operand = None,
    segment_ids: Operand = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running product along an axis, with the arguments of `cumulative_sum`.

    Once a product of finite real numbers has met a zero it is zero, whatever overflowed.

    Examples:
        >>> xscan.cumulative_prod([1, 2, 3])
        array([1, 2, 6])
    """
    options = plain_axis(axis), dtype_name(dtype), include_initial, exclusive, reverse
    return CUMULATIVE_PROD.result((x, initial, segment_ids), options, out)

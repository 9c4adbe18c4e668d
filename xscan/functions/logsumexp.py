"""Sums of exponentials, as their logarithms."""

from math import inf
from typing import Any

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.arguments import dtype_name, plain_axis
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Point
from xscan.functions.extremes import cumulative_max
from xscan.functions.families import Reduction, Scan, inexact
from xscan.functions.lines import Line, accumulated, as_inclusive, with_axes
from xscan.functions.recurrence import linear_recurrence
from xscan.functions.sums import sum
from xscan.operators import dtypes
from xscan.operators.recipe import Recipe, Values, constant
from xscan.operators.tracer import apply, primitive, where


def _log_add(earlier: Values, later: Values) -> Values:
    """Join two (peak, rest) states, each standing for `exp(peak) * (1 + rest)`."""
    (a, a_rest), (b, b_rest) = earlier, later
    # Only infinite peaks are masked, so that autodiff of this graph is right at a finite tie.
    scale = primitive("decay", where(apply("isnan", a - b), 0, -abs(a - b)))
    higher, lower = where(a >= b, a_rest, b_rest), where(a >= b, b_rest, a_rest)
    return apply("maximum", a, b), primitive("fma", lower + 1, scale, higher)


_LOG_ADD = Recipe(
    _log_add,
    lift=lambda x: (x, constant(0, x)),
    finish=lambda peak, rest: (peak + apply("log1p", rest),),
    identity=lambda _: -inf,
    commutes=True,
    widens=True,
)


def _share(on: Framework, part: Array, whole: Array) -> Array:
    """Return `exp(part - whole)` for `part <= whole`, which is zero if both are `-inf`."""
    return on.xp.exp(part - on.xp.where(whole == -inf, 0, whole))


def _per(on: Framework, g: Array, total: Array) -> Array:
    """Divide by a sum of weights, unless they are all zero."""
    return g / on.xp.where(total == 0, 1, total)


def _gradient(point: Point, g: Array) -> Arrays:
    """The slopes are the softmax, or zeros if every element is `-inf`.

    The result is only a shift: after rounding, it may be too coarse to make the weights sum to one.
    """
    on, (y,) = point.on, point.results
    weights = _share(on, accumulated(point), with_axes(point, y))
    total = sum(weights, axis=point.call.options.axis, keepdims=True)
    return (weights * _per(on, with_axes(point, g), total),)


def _cumulative_gradient(point: Point, g: Array) -> Arrays:
    """Each result's softmax is kept relative to the running maximum.

    Not relative to the result: beside a large maximum, rounding loses the rest of the sum.
    """

    def inclusive(line: Line, x: Array, y: None, g: Array) -> Array:
        on, peak = line.on, cumulative_max(x, **line.options)
        weight, fade = _share(on, x, peak), _share(on, line.previous(peak, -inf), peak)
        total = linear_recurrence(fade, weight, **line.options)
        following = line.back.previous(fade, 0)
        return weight * linear_recurrence(following, _per(on, g, total), **line.back.options)

    return as_inclusive(point, g, -inf, inclusive)


_COMMON: Any = {"recipe": _LOG_ADD, "dtype": inexact, "computes_in": dtypes.FLOATS}
LOGSUMEXP = Reduction(name="logsumexp", gradient=_gradient, reads_results=True, **_COMMON)
CUMULATIVE_LOGSUMEXP = Scan(name="cumulative_logsumexp", gradient=_cumulative_gradient, **_COMMON)


def logsumexp(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return `log(sum(exp(x)))` over some axes, with the arguments of `sum`.

    It reads `x` once and does not overflow. That of no elements is `-inf`. Integers give the
    library's default float.

    Examples:
        >>> xscan.logsumexp([1000.0, 1000.0])
        array(1000.69314718)
    """
    options = plain_axis(axis), dtype_name(dtype), keepdims
    return LOGSUMEXP.result((x,), options, out)


def cumulative_logsumexp(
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
    """Return the running `log(sum(exp(x)))` along an axis, with the arguments of `cumulative_sum`.

    The identity is `-inf`. Integers give the library's default float.

    Examples:
        >>> xscan.cumulative_logsumexp([0.0, 0.0])
        array([0.        , 0.69314718])
    """
    options = plain_axis(axis), dtype_name(dtype), include_initial, exclusive, reverse
    return CUMULATIVE_LOGSUMEXP.result((x, initial, segment_ids), options, out)

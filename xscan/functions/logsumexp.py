"""Sums of exponentials, as their logarithms."""

from dataclasses import replace
from math import inf
from typing import Any

from xscan.contract import Array, Spec
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.arguments import shape_of
from xscan.frontend.function import Arrays, Point
from xscan.frontend.groups import By, Groups
from xscan.functions import refined
from xscan.functions.backward import NotingReduction, derived, restated, spread
from xscan.functions.compiled import COMPILED
from xscan.functions.families import Scan, inexact
from xscan.functions.recurrence import COMPENSATED, RECURRENCE, UNROUNDED
from xscan.operators import dtypes
from xscan.operators.derivatives import chain, difference, plus
from xscan.operators.recipe import Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, primitive, where


def _log_add(earlier: Values, later: Values) -> Values:
    """Join two (peak, rest) states, each standing for `exp(peak) * (1 + rest)`."""
    (a, a_rest), (b, b_rest) = earlier, later
    # Only infinite peaks are masked, so that autodiff of this graph is right at a finite tie.
    scale = primitive("decay", where(apply("isnan", a - b), 0, -abs(a - b)))
    keeps = (a >= b) | apply("isnan", a)
    kept, passed = (
        primitive("fma", b_rest + 1, scale, a_rest),
        primitive("fma", a_rest + 1, scale, b_rest),
    )
    return where(keeps, a, b), where(keeps, kept, passed)


_LOG_ADD = Recipe(
    _log_add,
    lift=lambda x: (x, constant(0, x)),
    finish=lambda peak, rest: (peak + apply("log1p", rest),),
    identity=lambda _: -inf,
    neutral=(-inf, 0),
    commutes=True,
    widens=True,
)


# Gradients weigh an element against the peak and the sum. The result will not do: beside a large
# peak, rounding loses the rest of the sum.


def _weight(x: Traced, peak: Traced) -> Traced:
    """Return `exp(x - peak)`, which is zero for `-inf` even if there is nothing else."""
    return where(x == -inf, 0, apply("exp", difference(x, peak)))


def _slope(x: Traced, _: Traced, peak: Traced, total: Traced, g: Any, dtotal: Any) -> Traced:
    scale = dtotal if g is None else plus(dtotal, g.astype(total.dtype) / total)
    return chain(_weight(x.astype(peak.dtype), peak), scale)


def _gradient(point: Point, g: Array, _: Array, dtotal: Array) -> Arrays:
    """The slopes are the softmax. The peak cancels from them, so it counts as a constant."""
    return spread(point, _slope, *point.results[1:], g, dtotal)


def _lesser_share(peak: Traced, rest: Traced, x: Traced) -> Values:
    """Return the last element's share of the sum, or minus the others' if that is the smaller."""
    return (where((x == peak) & (rest < 1) & (x > -inf), -rest, _weight(x, peak)) / (1 + rest),)


_SHARES = Recipe(
    lambda earlier, later: (*_log_add(earlier[:2], later[:2]), later[2]),
    lift=lambda x: (x, constant(0, x), x),
    finish=_lesser_share,
    widens=True,
)


def _mixture(lesser: Traced, v: Traced) -> Values:
    """Return the step `h -> (1 - share) * h + share * v`, as a recurrence's state."""
    leads = primitive("copysign", 1, lesser) < 0
    kept = where(leads, -lesser, 1 - lesser)
    return kept, where(leads, 0, 1 - kept - lesser), where(leads, 1 + lesser, lesser) * v


_TANGENTS = replace(
    UNROUNDED,
    lift=_mixture,
    seed=lambda a, _, initial: (constant(1, a), constant(0, a), where(initial == -inf, 0, initial)),
)
"""From the shares and the tangents of the elements to the tangents of the results."""


def _cumulative_gradient(point: Point, g: Array) -> Arrays:
    """A result moves by the weighted mean of its elements' moves, which is a linear recurrence."""
    call, (x, *others) = point.call, point.specs
    dtype = dtypes.computed_as(call.options.dtype)
    inclusive = point._replace(call=call.changed(exclusive=False, include_initial=False))
    (shares,) = COMPILED.run(point.operands, restated(inclusive, _SHARES, dtype))
    linear = point._replace(
        call=call._replace(function=RECURRENCE),
        operands=(shares, None, *point.operands[1:]),
        specs=(Spec(shape_of(x), dtype), x, *others),
        wanted=(False, *point.wanted),
    )
    return derived(linear, g, _TANGENTS, COMPENSATED._replace(widens=True))[1:]


_COMMON: Any = {"recipe": _LOG_ADD, "dtype": inexact, "computes_in": dtypes.FLOATS}
LOGSUMEXP = NotingReduction(
    name="logsumexp",
    noting=replace(
        _LOG_ADD,
        finish=lambda peak, rest: (*_LOG_ADD.finish(peak, rest), peak, 1 + rest),
        identity=None,
    ),
    notes=(lambda _, dtype: dtypes.computed_as(dtype),) * 2,
    nothing=(-inf, 0),
    gradient=_gradient,
    **_COMMON,
)
CUMULATIVE_LOGSUMEXP = Scan(name="cumulative_logsumexp", gradient=_cumulative_gradient, **_COMMON)


def logsumexp(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return `log(sum(exp(x)))` over some axes, with the arguments of `sum`.

    It reads `x` once and does not overflow. That of no elements is `-inf`. Integers give the
    library's default float.

    Examples:
        >>> xscan.logsumexp([1000.0, 1000.0])
        array(1000.69314718)
    """
    options = axis, dtype, keepdims
    return refined.reduce(LOGSUMEXP, x, options, out, by, skipna, min_count)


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
    by: Groups | None = None,
    reset: Operand = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running `log(sum(exp(x)))` along an axis, with the arguments of `cumulative_sum`.

    The identity is `-inf`. Integers give the library's default float.

    Examples:
        >>> xscan.cumulative_logsumexp([0.0, 0.0])
        array([0.        , 0.69314718])
    """
    options = axis, dtype, include_initial, exclusive, reverse
    return refined.scan(
        CUMULATIVE_LOGSUMEXP, (x, initial, segment_ids), options, out, by, reset, skipna
    )

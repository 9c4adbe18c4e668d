"""Maxima, minima and their positions."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.arguments import (
    plain_axis,
    single_axis,
)
from xscan.frontend.function import Arrays, Point
from xscan.functions.backward import NotingReduction, derived, spread
from xscan.functions.compiled import Hints
from xscan.functions.families import Reduction, Scan
from xscan.operators import dtypes
from xscan.operators.recipe import Recipe, Values
from xscan.operators.tracer import Traced, apply, where


def _position_of(beats: Callable[[Traced, Traced], Traced]) -> Recipe:
    """Return the reduction of (value, position) to the position of the first NaN or best value."""

    def choose(one: Values, other: Values) -> Values:
        (a, a_at), (b, b_at) = one, other
        better, as_good = beats(b, a), ~beats(a, b)
        if a.dtype in dtypes.FLOATS:
            better = ~apply("isnan", a) & (better | apply("isnan", b))
            as_good = apply("isnan", b) | (b == a)
        take = better | (as_good & (b_at < a_at))
        return where(take, b, a), where(take, b_at, a_at)

    return Recipe(choose, finish=lambda value, position: (position,), commutes=True)


def _slope(x: Traced, position: Traced, best: Traced, g: Traced) -> Traced:
    return where(position == best, g.astype(dtypes.computed_as(g.dtype)), 0)


def _gradient(point: Point, g: Array, _: None) -> Arrays:
    """The gradient goes to the element that `argmax` or `argmin` names."""
    return spread(point, _slope, point.results[1], g)


def _cumulative_gradient(recipe: Recipe, point: Point, g: Array) -> Arrays:
    """An element that sets a record gets the gradients of the results until the next record."""
    return derived(point, g, recipe, Hints(widens=True, saves_state=True))


def _declare(name: str, op: str, beats: Any, end: int) -> tuple[Reduction, Reduction, Scan]:
    """Declare an extreme, its position and its scan. `end` picks the identity from the extremes."""
    best = Recipe(lambda a, b: (apply(op, a[0], b[0]),), commutes=True)
    common: Any = {"computes_in": dtypes.REALS}
    running = replace(best, identity=lambda dtype: dtypes.extremes(dtype)[end])
    position = replace(_position_of(beats), finds=op)
    return (
        NotingReduction(
            name=name,
            recipe=best,
            noting=replace(position, finish=lambda value, at: (value, at)),
            notes=(lambda traits, _: traits.default_int,),
            notes_position=True,
            gradient=_gradient,
            **common,
        ),
        Reduction(name=f"arg{name}", recipe=position, finds_position=True, **common),
        Scan(
            name=f"cumulative_{name}",
            recipe=running,
            gradient=partial(_cumulative_gradient, running),
            reads_results=True,
            **common,
        ),
    )


MAX, ARGMAX, CUMULATIVE_MAX = _declare("max", "maximum", operator.gt, 0)
MIN, ARGMIN, CUMULATIVE_MIN = _declare("min", "minimum", operator.lt, 1)


def max(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the maximum over some axes, with the arguments of `sum`.

    It is NaN if any element is, and a `ValueError` if there is none.

    Examples:
        >>> xscan.max([[1, 5], [3, 4]], axis=0)
        array([3, 5])
    """
    options = plain_axis(axis), None, keepdims
    return MAX.result((x,), options, out)


def min(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the minimum over some axes, as `max` does the maximum.

    Examples:
        >>> xscan.min([[1, 5], [3, 4]], axis=0)
        array([1, 4])
    """
    options = plain_axis(axis), None, keepdims
    return MIN.result((x,), options, out)


def argmax(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the index of the first NaN, or else of the first maximum.

    Args:
        x: An array of any backend, not empty along `axis`.
        axis: One axis, or `None` for an index into the row-major flattening of `x`.
        keepdims: Keep the reduced axes, with length one.
        out: Where to write the result, which has the library's default integer type.

    Examples:
        >>> xscan.argmax([[1, 5], [3, 4]], axis=0)
        array([1, 0])
    """
    options = single_axis(axis), None, keepdims
    return ARGMAX.result((x,), options, out)


def argmin(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the index of the first NaN, or else of the first minimum, as `argmax` does.

    Examples:
        >>> xscan.argmin([[1, 5], [3, 4]], axis=0)
        array([0, 1])
    """
    options = single_axis(axis), None, keepdims
    return ARGMIN.result((x,), options, out)


def cumulative_max(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Operand = None,
    segment_ids: Operand = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running maximum along an axis, with the arguments of `cumulative_sum`.

    A NaN is carried on. The identity is the type's lowest value.

    Examples:
        >>> xscan.cumulative_max([1, 3, 2])
        array([1, 3, 3])
    """
    options = plain_axis(axis), None, include_initial, exclusive, reverse
    return CUMULATIVE_MAX.result((x, initial, segment_ids), options, out)


def cumulative_min(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Operand = None,
    segment_ids: Operand = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running minimum along an axis, with the arguments of `cumulative_sum`.

    A NaN is carried on. The identity is the type's highest value.

    Examples:
        >>> xscan.cumulative_min([3, 1, 2])
        array([3, 1, 1])
    """
    options = plain_axis(axis), None, include_initial, exclusive, reverse
    return CUMULATIVE_MIN.result((x, initial, segment_ids), options, out)

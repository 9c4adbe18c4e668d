"""Maxima and minima."""

from dataclasses import replace
from functools import partial
from math import nan
from typing import Any

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.function import Arrays, Point
from xscan.frontend.groups import By, Groups
from xscan.functions import refined
from xscan.functions.backward import NotingReduction, derived, spread
from xscan.functions.compiled import Hints
from xscan.functions.families import Reduction, Scan
from xscan.functions.positions import ARGMAX, ARGMIN
from xscan.operators import dtypes
from xscan.operators.recipe import Recipe
from xscan.operators.tracer import Traced, apply, where


def _slope(x: Traced, position: Traced, best: Traced, g: Traced) -> Traced:
    return where(position == best, g.astype(dtypes.computed_as(g.dtype)), 0)


def _gradient(point: Point, g: Array, _: None) -> Arrays:
    """The gradient goes to the element that `argmax` or `argmin` names."""
    return spread(point, _slope, point.results[1], g)


def _cumulative_gradient(recipe: Recipe, point: Point, g: Array) -> Arrays:
    """An element that sets a record gets the gradients of the results until the next record."""
    return derived(point, g, recipe, Hints(widens=True, saves_state=True))


def _declare(name: str, position: Recipe, end: int) -> tuple[Reduction, Scan]:
    """Declare an extreme and its scan. `end` picks the identity's extreme."""

    def by_step(op: str, **fields: Any) -> Recipe:
        return Recipe(lambda a, b: (apply(op, a[0], b[0]),), commutes=True, **fields)

    best = by_step(
        f"{name}imum",
        identity=lambda dtype: dtypes.extremes(dtype)[end],
        without_nan=by_step(f"f{name}", identity=lambda _: nan, neutral=(nan,)),
    )
    return (
        NotingReduction(
            name=name,
            recipe=best,
            needs_element=True,
            noting=replace(position, finish=lambda value, at: (value, at), identity=None),
            notes=(lambda traits, _: traits.default_int,),
            notes_position=True,
            gradient=_gradient,
            computes_in=dtypes.REALS,
        ),
        Scan(
            name=f"cumulative_{name}",
            recipe=best,
            gradient=partial(_cumulative_gradient, best),
            reads_results=True,
            computes_in=dtypes.REALS,
        ),
    )


MAX, CUMULATIVE_MAX = _declare("max", ARGMAX.recipe, 0)
MIN, CUMULATIVE_MIN = _declare("min", ARGMIN.recipe, 1)


def max(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the maximum over some axes, with the arguments of `sum`.

    It is NaN if any element is, and a `ValueError` if the axis is empty. An empty group gives the
    type's lowest value. With `skipna`, the maximum of nothing is NaN.

    Examples:
        >>> xscan.max([[1, 5], [3, 4]], axis=0)
        array([3, 5])
    """
    options = axis, None, keepdims
    return refined.reduce(MAX, x, options, out, by, skipna, min_count)


def min(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the minimum over some axes, as `max` does the maximum.

    Examples:
        >>> xscan.min([[1, 5], [3, 4]], axis=0)
        array([1, 4])
    """
    options = axis, None, keepdims
    return refined.reduce(MIN, x, options, out, by, skipna, min_count)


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
    by: Groups | None = None,
    reset: Operand = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running maximum along an axis, with the arguments of `cumulative_sum`.

    A NaN is carried on. The identity is the type's lowest value.

    Examples:
        >>> xscan.cumulative_max([1, 3, 2])
        array([1, 3, 3])
    """
    options = axis, None, include_initial, exclusive, reverse
    return refined.scan(CUMULATIVE_MAX, (x, initial, segment_ids), options, out, by, reset, skipna)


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
    by: Groups | None = None,
    reset: Operand = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running minimum along an axis, with the arguments of `cumulative_sum`.

    A NaN is carried on. The identity is the type's highest value.

    Examples:
        >>> xscan.cumulative_min([3, 1, 2])
        array([3, 1, 1])
    """
    options = axis, None, include_initial, exclusive, reverse
    return refined.scan(CUMULATIVE_MIN, (x, initial, segment_ids), options, out, by, reset, skipna)

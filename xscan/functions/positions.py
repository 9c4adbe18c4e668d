"""Where the maxima and minima are."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import nan
from typing import Any

from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.frontend.arguments import plain_axis, single_axis
from xscan.frontend.groups import By, Groups
from xscan.functions import refined
from xscan.functions.families import Reduction, Scan
from xscan.operators import dtypes
from xscan.operators.recipe import Recipe, Values
from xscan.operators.tracer import Traced, apply, where


def _position_of(beats: Callable[[Traced, Traced], Traced], *, scans: bool = False) -> Recipe:
    """Return the fold of (value, position) to the position of the first NaN or best value.

    A scan keeps its order, so the earlier wins a tie. A reduction compares the positions.
    """

    def choose(skips: bool, one: Values, other: Values) -> Values:
        (a, a_at), (b, b_at) = one, other
        better, as_good = beats(b, a), ~beats(a, b)
        if skips:
            better, as_good = better | apply("isnan", a), b == a
        elif a.dtype in dtypes.FLOATS:
            better = ~apply("isnan", a) & (better | apply("isnan", b))
            as_good = apply("isnan", b) | (b == a)
        take = better if scans else better | (as_good & (b_at < a_at))
        return where(take, b, a), where(take, b_at, a_at)

    recipe = Recipe(
        partial(choose, False),
        finish=lambda value, position: (position,),
        identity=lambda _: -1,
        commutes=not scans,
    )
    skipping = replace(recipe, combine=partial(choose, True), neutral=(nan, -1))
    return replace(recipe, without_nan=skipping)


def _declare(name: str, beats: Any) -> tuple[Reduction, Scan]:
    common: Any = {"finds_position": True, "computes_in": dtypes.REALS}
    common["gives"] = lambda traits: traits.default_int
    total, running = _position_of(beats), _position_of(beats, scans=True)
    total = replace(total, finds=f"{name}imum")
    return (
        Reduction(name=f"arg{name}", recipe=total, needs_element=True, **common),
        Scan(name=f"cumulative_arg{name}", recipe=running, has_own_call=False, **common),
    )


ARGMAX, CUMULATIVE_ARGMAX = _declare("max", operator.gt)
ARGMIN, CUMULATIVE_ARGMIN = _declare("min", operator.lt)


def argmax(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the index of the first NaN, or else of the first maximum.

    Args:
        x: An array of any backend, not empty along `axis`.
        axis: One axis, or `None` for an index into the row-major flattening of `x`.
        keepdims: Keep the reduced axes, with length one.
        by: As for `sum`. Indices count from the start of the axis, and an empty group gives -1.
        skipna: Leave NaNs out. With nothing else, the result is -1.
        out: Where to write the result, which has the library's default integer type.

    Examples:
        >>> xscan.argmax([[1, 5], [3, 4]], axis=0)
        array([1, 0])
    """
    options = single_axis(axis), None, keepdims
    return refined.reduce(ARGMAX, x, options, out, by, skipna)


def argmin(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the index of the first NaN, or else of the first minimum, as `argmax` does.

    Examples:
        >>> xscan.argmin([[1, 5], [3, 4]], axis=0)
        array([0, 1])
    """
    options = single_axis(axis), None, keepdims
    return refined.reduce(ARGMIN, x, options, out, by, skipna)


def cumulative_argmax(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    reverse: bool = False,
    segment_ids: Operand = None,
    by: Groups | None = None,
    reset: Operand = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the index of the largest element so far, with the arguments of `cumulative_sum`.

    Indices count from the start of the axis, in either direction. Of equal elements the one that
    is scanned first wins, and so does the first NaN unless it is skipped.

    Examples:
        >>> xscan.cumulative_argmax([1, 3, 3, 5])
        array([0, 1, 1, 3])
    """
    options, operands = (plain_axis(axis), None, False, False, reverse), (x, None, segment_ids)
    return refined.scan(CUMULATIVE_ARGMAX, operands, options, out, by, reset, skipna)


def cumulative_argmin(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    reverse: bool = False,
    segment_ids: Operand = None,
    by: Groups | None = None,
    reset: Operand = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the index of the smallest element so far, with the arguments of `cumulative_sum`.

    Indices count from the start of the axis, in either direction. Of equal elements the one that
    is scanned first wins, and so does the first NaN unless it is skipped.

    Examples:
        >>> xscan.cumulative_argmin([1, 3, 3, 5])
        array([0, 0, 0, 0])
    """
    options, operands = (plain_axis(axis), None, False, False, reverse), (x, None, segment_ids)
    return refined.scan(CUMULATIVE_ARGMIN, operands, options, out, by, reset, skipna)

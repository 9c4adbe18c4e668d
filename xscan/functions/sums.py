"""Sums."""

from typing import Any

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.function import Arrays, Point
from xscan.frontend.groups import By, Groups
from xscan.functions import refined
from xscan.functions.families import Reduction, Scan, wide_integers
from xscan.functions.lines import Line, with_axes
from xscan.operators.recipe import Recipe

_ADD = Recipe(
    lambda a, b: (a[0] + b[0],), identity=lambda _: 0, neutral=(0,), commutes=True, widens=True
)


def _sum_gradient(point: Point, g: Array) -> Arrays:
    """Every element gets the gradient of its sum."""
    (x,) = point.specs
    assert x is not None
    return (point.on.xp.broadcast_to(with_axes(point, g), x.shape),)


def _cumulative_gradient(point: Point, g: Array) -> Arrays:
    """An element gets the gradients of all the sums that it is in."""
    axis, _, include_initial, exclusive, reverse = point.call.options
    # The gradient of `initial` is the inclusive sum's first.
    at_once = exclusive and not point.wanted[1]
    (later,) = CUMULATIVE_SUM.run(
        (g, None, point.operands[2]), (axis, None, False, at_once, not reverse)
    )
    if not (point.wanted[1] or include_initial):
        return (later,)
    line = Line.of(point, g.shape[axis])
    dinitial = line.uncarry(later) if point.wanted[1] else None
    if include_initial:
        return line.rest(later), dinitial
    return line.back.previous(later, 0) if exclusive else later, dinitial


SUM = Reduction(name="sum", recipe=_ADD, dtype=wide_integers, gradient=_sum_gradient, unread=(0,))
CUMULATIVE_SUM = Scan(
    name="cumulative_sum",
    recipe=_ADD,
    dtype=wide_integers,
    gradient=_cumulative_gradient,
    unread=(0, 1),
)


def sum(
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
    """Return the sum over some axes. That of no elements is 0.

    Args:
        x: An array of any backend.
        axis: One axis, a tuple of them, or `None` for all, which gives a 0-d array on the device.
        dtype: The result's type, to which `x` is cast first. By default that of `x`, with bool and
            narrow integers widened to the library's default integer.
        keepdims: Keep the reduced axes, with length one.
        by: `Offsets` or `Labels`, for a result for each group along one axis, or a `Window`, for
            one at each position. An empty group gives the identity. Not with `keepdims`.
        skipna: Leave NaNs out.
        min_count: Give NaN where fewer elements than this counted. The result must be a float.
        out: Where to write the result. It may overlap `x`.

    Examples:
        >>> xscan.sum([[1, 2], [3, 4]], axis=1)
        array([3, 7])
        >>> xscan.sum([1, np.nan, 4, 8], by=xscan.Window(2), skipna=True, min_count=2)
        array([nan, nan, nan, 12.])
    """
    options = axis, dtype, keepdims
    return refined.reduce(SUM, x, options, out, by, skipna, min_count)


def cumulative_sum(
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
    """Return the running sum along an axis.

    Args:
        x: An array of any backend.
        axis: May be left out only if `x` is 1-D.
        dtype: The result's type, to which `x` is cast first. By default that of `x`, with bool and
            narrow integers widened to the library's default integer.
        include_initial: Start with the identity (or `initial`), so that the result is one longer.
            Not with `exclusive` or `segment_ids`.
        exclusive: Leave each element out of its own result.
        reverse: Scan from the end.
        initial: The carry in, which takes the identity's place. A scalar, or an array that
            broadcasts to the shape of `x` without `axis`.
        segment_ids: Integers or bools, either 1-D along `axis` or of the rank of `x`. The scan
            restarts wherever the id changes, and `initial` reaches only the first segment scanned.
        by: `Offsets` or `Labels`. Each group is scanned by itself, and results stay in place. An
            element in no group is a group of its own. Not with `initial` or `include_initial`.
        reset: Bools, shaped as `segment_ids` may be. Where one is true, the element takes nothing
            from those scanned before it. At most one of `segment_ids`, `by` and `reset` is given.
        skipna: Leave NaNs out.
        out: Where to write the result. It may be `x`, or overlap any operand.

    Examples:
        >>> xscan.cumulative_sum([1, 2, 3])
        array([1, 3, 6])
        >>> xscan.cumulative_sum([1, 2, 3], exclusive=True, reverse=True)
        array([5, 3, 0])
        >>> xscan.cumulative_sum([1, 2, 3], include_initial=True)
        array([0, 1, 3, 6])
    """
    options = axis, dtype, include_initial, exclusive, reverse
    return refined.scan(CUMULATIVE_SUM, (x, initial, segment_ids), options, out, by, reset, skipna)

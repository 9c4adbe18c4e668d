"""Gradients of the scans. Each is another scan, run the other way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import xscan
from xscan.contract import Array
from xscan.interop.calls import Arrays
from xscan.interop.framework import Framework
from xscan.interop.gradients.point import Point
from xscan.operators import dtypes


@dataclass(frozen=True)
class Line:
    """An axis, a direction and segments. "First" and "next" are in that direction."""

    on: Framework
    axis: int
    reverse: bool = False
    ids: Any = None
    """Of the arrays' rank, and full along the axis."""

    @classmethod
    def of(cls, point: Point, length: int) -> "Line":
        """Return the line of a scan whose last operand is `segment_ids`."""
        on, call, ids = point.on, point.call, point.operands[-1]
        if ids is not None:
            if ids.ndim == 1:
                ids = on.move(on.pad_rank(ids, call.rank), -1, call.axis)
            shape = (*ids.shape[: call.axis], length, *ids.shape[call.axis + 1 :])
            ids = on.xp.broadcast_to(ids, shape)
        return cls(on, call.axis, call.reverse, ids)

    @property
    def back(self) -> "Line":
        """The same line, the other way."""
        return replace(self, reverse=not self.reverse)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of a scan along this line."""
        return {"axis": self.axis, "reverse": self.reverse, "segment_ids": self.ids}

    def first(self, x: Array) -> Array:
        """Return the first position, with its axis."""
        return self._take(x, slice(-1, None) if self.reverse else slice(1))

    def rest(self, x: Array) -> Array:
        """Return all but the first position."""
        return self._take(x, slice(-1) if self.reverse else slice(1, None))

    def prepend(self, head: Any, x: Array) -> Array:
        """Put a number, or an array that broadcasts to one position, in front."""
        on, shape = self.on, (*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :])
        if isinstance(head, int | float):
            head = on.full(shape, head, on.dtype(x), x)
        head = on.xp.broadcast_to(on.cast(head, on.dtype(x)), shape)
        return on.xp.concat([x, head] if self.reverse else [head, x], axis=self.axis)

    def previous(self, x: Array, fill: float, head: Any = None) -> Array:
        """Move each element one place on. Segments start with `fill`, the first with `head`."""
        if x.shape[self.axis] == 0:
            return x
        moved = self.back.rest(x)
        if self.ids is not None:
            moved = self.on.xp.where(self.rest(self.ids) == self.back.rest(self.ids), moved, fill)
        return self.prepend(fill if head is None else head, moved)

    def carry(self, initial: Array | None, rank: int) -> Array | None:
        """Give `initial` the axis."""
        if initial is None:
            return None
        return self.on.xp.expand_dims(self.on.pad_rank(initial, rank - 1), axis=self.axis)

    def uncarry(self, gradient: Array) -> Array:
        """Return the first position without its axis, or zeros if there is none."""
        return self.on.xp.sum(self.first(gradient), axis=self.axis)

    def _take(self, x: Array, part: slice) -> Array:
        return x[(*[slice(None)] * self.axis, part)]


def share(on: Framework, part: Array, whole: Array) -> Array:
    """Return `exp(part - whole)` for `part <= whole`, which is zero if both are `-inf`."""
    return on.xp.exp(part - on.xp.where(whole == -inf, 0, whole))


def per(on: Framework, g: Array, total: Array) -> Array:
    """Divide by a sum of weights, unless they are all zero."""
    return g / on.xp.where(total == 0, 1, total)


def cumulative_sum(point: Point, g: Array) -> Arrays:
    """An element gets the gradients of all the sums that it is in."""
    call, line = point.call, Line.of(point, g.shape[point.call.axis])
    exclusive = call.exclusive and not point.wanted[1]
    later = xscan.cumulative_sum(g, exclusive=exclusive, **line.back.options)
    dinitial = line.uncarry(later) if point.wanted[1] else None
    if call.include_initial:
        return line.rest(later), dinitial
    return (later if exclusive == call.exclusive else line.back.previous(later, 0)), dinitial


def cumulative_prod(point: Point, g: Array) -> Arrays:
    """An element's slope is the product before it times the product after it: no division."""

    def inclusive(line: Line, x: Array, y: None, g: Array) -> Array:
        xp = line.on.xp
        before = xscan.cumulative_prod(x, exclusive=True, **line.options)
        following, back = line.back.previous(x, 0), line.back
        after = xscan.linear_recurrence(following, g, **back.options)
        # A zero must stop an overflow. Restarting there does, but has no second derivative.
        runs = xscan.cumulative_sum(following == 0, axis=back.axis, reverse=back.reverse)
        stopped = xscan.linear_recurrence(following, g, **replace(back, ids=runs).options)
        return before * xp.where(xp.isfinite(after), after, xp.where(before == 0, 0, stopped))

    return _as_inclusive(point, g, 1, inclusive)


def cumulative_logsumexp(point: Point, g: Array) -> Arrays:
    """Each result's softmax is kept relative to the running maximum.

    Not relative to the result: beside a large maximum, rounding loses the rest of the sum.
    """

    def inclusive(line: Line, x: Array, y: None, g: Array) -> Array:
        on, peak = line.on, xscan.cumulative_max(x, **line.options)
        weight, fade = share(on, x, peak), share(on, line.previous(peak, -inf), peak)
        total = xscan.linear_recurrence(fade, weight, **line.options)
        following = line.back.previous(fade, 0)
        return weight * xscan.linear_recurrence(following, per(on, g, total), **line.back.options)

    return _as_inclusive(point, g, -inf, inclusive)


def cumulative_extreme(point: Point, g: Array) -> Arrays:
    """An element that sets a record gets the gradients of the results until the next record."""

    def inclusive(line: Line, x: Array, y: Array, g: Array) -> Array:
        xp = line.on.xp
        held = line.previous(y, 0)
        starts = ~line.previous(line.on.full(y.shape, True, "bool", y), False)
        record = starts | ((y != held) & ~xp.isnan(held))
        reigns = xscan.cumulative_sum(record, axis=line.axis, reverse=line.reverse)
        gathered = xscan.cumulative_sum(g, **replace(line.back, ids=reigns).options)
        return xp.where(record, gathered, 0)

    return _as_inclusive(point, g, -inf if point.call.function.endswith("max") else inf, inclusive)


def _as_inclusive(
    point: Point, g: Array, identity: float, inclusive: Callable[[Line, Array, Any, Array], Array]
) -> Arrays:
    """Differentiate any scan by the rule for the inclusive one, with `initial` as an element."""
    on, call, (y,) = point.on, point.call, point.results
    x = on.widen(on.cast(point.operands[0], call.dtype))
    line = Line.of(point, x.shape[call.axis])
    initial = line.carry(point.operands[1], call.rank)
    if g.shape[call.axis] == 0:
        return g, line.uncarry(g)
    if call.exclusive:
        gradient = inclusive(line, line.previous(x, identity, initial), y, g)
        return line.back.previous(gradient, 0), line.uncarry(gradient)
    if initial is None and not call.include_initial:
        return (inclusive(line, x, y, g),)
    x = line.prepend(identity if initial is None else initial, x)
    if not call.include_initial:
        y, g = None if y is None else line.prepend(initial, y), line.prepend(0, g)
        if line.ids is not None:
            line = replace(line, ids=line.prepend(line.first(line.ids), line.ids))
    gradient = inclusive(line, x, y, g)
    return line.rest(gradient), line.uncarry(gradient)


def linear_recurrence(point: Point, g: Array) -> Arrays:
    """The gradient of `b` obeys the same recurrence backwards, with each `a` one place on."""
    on, call, (h,) = point.on, point.call, point.results
    a, _, initial, _ = point.operands
    a, line = on.pad_rank(a, call.rank), Line.of(point, g.shape[call.axis])
    following = a if a.shape[call.axis] == 1 else replace(line.back, ids=None).previous(a, 0)
    (db,) = call._replace(reverse=not call.reverse)(following, g, None, line.ids)
    da = db * line.previous(h, 0, line.carry(initial, call.rank)) if point.wanted[0] else None
    return da, db, line.uncarry(line.first(a) * line.first(db)) if point.wanted[2] else None


def segsum(point: Point, g: Array) -> Arrays:
    """`x[k]` is in the sums at `[i, j]` for `j < k <= i`."""
    on, index = point.on, point.on.arange(g.shape[-1], g)
    below = xscan.cumulative_sum(g, axis=-2, reverse=True, dtype=dtypes.computed_as(on.dtype(g)))
    return (xscan.sum(on.xp.where(index < index[:, None], below, 0), axis=-1),)

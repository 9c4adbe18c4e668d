"""What gradient rules share: moving along a scan's axis, and back over a reduction's axes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from xscan.contract import Array
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Point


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
                ids = on.move(on.pad_rank(ids, call.rank), -1, call.options.axis)
            shape = (*ids.shape[: call.options.axis], length, *ids.shape[call.options.axis + 1 :])
            ids = on.xp.broadcast_to(ids, shape)
        return cls(on, call.options.axis, call.options.reverse, ids)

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


def as_inclusive(
    point: Point, g: Array, identity: float, inclusive: Callable[[Line, Array, Any, Array], Array]
) -> Arrays:
    """Differentiate any scan by the rule for the inclusive one, with `initial` as an element."""
    call, (y,) = point.call, point.results
    x = accumulated(point)
    line = Line.of(point, x.shape[call.options.axis])
    initial = line.carry(point.operands[1], call.rank)
    if g.shape[call.options.axis] == 0:
        return g, line.uncarry(g)
    if call.options.exclusive:
        gradient = inclusive(line, line.previous(x, identity, initial), y, g)
        return line.back.previous(gradient, 0), line.uncarry(gradient)
    if initial is None and not call.options.include_initial:
        return (inclusive(line, x, y, g),)
    x = line.prepend(identity if initial is None else initial, x)
    if not call.options.include_initial:
        y, g = None if y is None else line.prepend(initial, y), line.prepend(0, g)
        if line.ids is not None:
            line = replace(line, ids=line.prepend(line.first(line.ids), line.ids))
    gradient = inclusive(line, x, y, g)
    return line.rest(gradient), line.uncarry(gradient)


def accumulated(point: Point) -> Array:
    """Return the input in the type that it was computed in."""
    return point.on.widen(point.on.cast(point.operands[0], point.call.options.dtype))


def with_axes(point: Point, y: Array) -> Array:
    """Give a result the reduced axes back, with length one."""
    call = point.call
    if call.options.keepdims:
        return y
    sizes = iter(y.shape)
    shape = tuple(1 if axis in call.options.axis else next(sizes) for axis in range(call.rank))
    return point.on.xp.reshape(y, shape)


def along_one_axis(point: Point, function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function that keeps the shape to `x` with the reduced axes joined as its last."""
    xp, axes = point.on.xp, point.call.options.axis
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved, kept = xp.permute_dims(x, order), x.ndim - len(axes)
    rows = xp.reshape(moved, (*moved.shape[:kept], prod(moved.shape[kept:])))
    back = tuple(map(order.index, range(x.ndim)))
    return xp.permute_dims(xp.reshape(function(rows), moved.shape), back)

"""What gradient rules share: moving along a scan's axis, and back over a reduction's axes."""

from dataclasses import dataclass, replace
from typing import Any

from xscan.contract import Array
from xscan.frontend.framework import Framework
from xscan.frontend.function import Point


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

    def uncarry(self, gradient: Array) -> Array:
        """Return the first position without its axis, or zeros if there is none."""
        return self.on.xp.sum(self.first(gradient), axis=self.axis)

    def _take(self, x: Array, part: slice) -> Array:
        return x[(*[slice(None)] * self.axis, part)]


def with_axes(point: Point, y: Array) -> Array:
    """Give a result the reduced axes back, with length one."""
    call = point.call
    if call.options.keepdims:
        return y
    sizes = iter(y.shape)
    shape = tuple(1 if axis in call.options.axis else next(sizes) for axis in range(call.rank))
    return point.on.xp.reshape(y, shape)

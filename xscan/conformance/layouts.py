"""Ways to lay an array out in a larger one, so that the device makes the view itself."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xscan.conformance import libraries
from xscan.contract import Array, Shape


@dataclass(frozen=True)
class Layout:
    """A view of a row-major array. `steps` and `margins` start at the last axis, and repeat."""

    steps: tuple[int, ...] = (1,)
    margins: tuple[int, ...] = (0,)
    """Unused elements at both ends of an axis."""
    order: tuple[int, ...] | None = None
    """The axes from the slowest to the fastest. Empty stands for column-major at any rank."""

    def surround(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the larger array. What is not in the view would spoil any result that read it."""
        order = self._order(values.ndim)
        sizes = [self._extent(values.shape, axis) for axis in order]
        whole = np.full(sizes, 111 if values.dtype.kind in "biu" else np.nan).astype(values.dtype)
        self.select(whole, values.shape)[...] = values
        return whole

    def select(self, whole: Array, shape: Shape) -> Array:
        """Return the view of the larger array, on whichever device that is."""
        order = self._order(len(shape))
        view = whole[tuple(self._slice(shape, axis) for axis in order)] if shape else whole
        if order == sorted(order):
            return view
        return libraries.transpose(view, tuple(order.index(axis) for axis in range(len(shape))))

    def _order(self, rank: int) -> list[int]:
        return list(range(rank) if self.order is None else self.order or reversed(range(rank)))

    def _along(self, shape: Shape, axis: int) -> tuple[int, int]:
        place = len(shape) - 1 - axis
        return self.steps[place % len(self.steps)], self.margins[place % len(self.margins)]

    def _extent(self, shape: Shape, axis: int) -> int:
        step, margin = self._along(shape, axis)
        return shape[axis] and (shape[axis] - 1) * abs(step) + 1 + 2 * margin

    def _slice(self, shape: Shape, axis: int) -> slice:
        step, margin = self._along(shape, axis)
        if not margin or not shape[axis]:
            return slice(None, None, step if shape[axis] else 1)
        end = self._extent(shape, axis) - margin
        return slice(margin, end, step) if step > 0 else slice(end - 1, margin - 1, step)


DENSE = Layout()
LAYOUTS = {
    "offset": Layout(margins=(1,)),
    "reversed": Layout(steps=(-1,)),
    "strided": Layout(steps=(2, -3), margins=(3, 0)),
    "transposed": Layout(order=()),
}


class Placed(NamedTuple):
    """Host values, and how they are to lie on the device."""

    values: NDArray[Any]
    layout: Layout = DENSE
    shape: Shape | None = None
    """A shape of the same rank to broadcast to, with strides of zero."""


def on_host(argument: Any) -> Any:
    """Return an argument as a reference takes it: with plain arrays in place of `Placed`."""
    if isinstance(argument, Placed):
        return np.broadcast_to(argument.values, argument.shape or argument.values.shape)
    return tuple(map(on_host, argument)) if type(argument) is tuple else argument

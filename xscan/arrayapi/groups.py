"""Groups and windows, as scans that restart. No value is read, and every shape is static.

The one algorithm serves `portable`, and the gradients of every backend. Its gathers repeat a place
only where the result is thrown away, so their transposes give the same bits on every run.
"""

from typing import Protocol

from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array, ByLabels, ByOffsets, ByWindow


class Folding(Protocol):
    """An operator on states, which are arrays with the grouped axis at its full length."""

    def scan(self, state: State, starts: Array, *, reverse: bool, swap: bool = False) -> State:
        """Scan, restarting where the 1-D `starts` is true. `swap` exchanges combine's arguments."""

    def combine(self, earlier: State, later: State) -> State:
        """Join two states at each position."""


def owners(space: Space, by: ByOffsets | ByLabels, index: Array, length: int) -> Array:
    """Return the group of each position, which is `by.groups` if it is in none."""
    xp, found = space.xp, space.cast(index, "int64")
    if isinstance(by, ByOffsets):
        offsets = space.clamp(found, 0, length)
        found = (
            space.cast(xp.searchsorted(offsets, space.arange(length), side="right"), "int64") - 1
        )
    return xp.where((found >= 0) & (found < by.groups), found, by.groups)


class Grouped:
    """Folds along one axis, which is not empty."""

    def __init__(self, space: Space, folding: Folding, axis: int, length: int) -> None:
        self._space, self._xp, self._folding = space, space.xp, folding
        self._axis, self._length, self._positions = axis, length, space.arange(length)

    def scan(
        self, state: State, by: ByOffsets | ByLabels, index: Array, reverse: bool, exclusive: bool
    ) -> tuple[State, Array | None]:
        """Return the state at each position, and where there is one if that is not everywhere."""
        xp, step = self._xp, -1 if reverse else 1
        by = by._replace(groups=min(by.groups, xp.iinfo(self._positions.dtype).max))
        state, owner, order = self._sorted(state, by, index)
        starts = self._starts(owner, reverse) | (owner == by.groups)
        state, filled = self._folding.scan(state, starts, reverse=reverse), ~starts
        if exclusive:
            state = tuple(xp.roll(member, step, axis=self._axis) for member in state)
        if order is not None:
            back = xp.argsort(order)
            state, filled = self._taken(state, back), xp.take(filled, back)
        return state, filled if exclusive else None

    def reduce(self, state: State, by: ByOffsets | ByLabels, index: Array) -> tuple[State, Array]:
        """Return the total of each group, and whether it has any element."""
        space, xp = self._space, self._xp
        state, owner, order = self._sorted(state, by, index)
        state = self._folding.scan(state, self._starts(owner, False), reverse=False)
        found = index if order is None else xp.searchsorted(owner, space.arange(by.groups + 1))
        offsets = space.clamp(space.cast(found, "int64"), 0, self._length)
        lasts = space.clamp(offsets[1:] - 1, 0, self._length - 1)
        return self._taken(state, lasts), offsets[1:] > offsets[:-1]

    def windows(self, state: State, by: ByWindow) -> State:
        """Join the end of one block of a window's size to the start of the next."""
        space, at, size = self._space, self._positions, by.behind + by.ahead + 1
        heads = self._folding.scan(state, at % size == 0, reverse=False)
        ends = (at % size == size - 1) | (at == self._length - 1)
        tails = self._folding.scan(state, ends, reverse=True, swap=True)
        heads, tails = self._moved(heads, by.ahead), self._moved(tails, -by.behind)
        first, last = (
            space.clamp(at + reach, 0, self._length - 1) for reach in (-by.behind, by.ahead)
        )
        alone = self.chosen(first % size == 0, heads, tails)
        return self.chosen(
            first // size == last // size, alone, self._folding.combine(tails, heads)
        )

    def chosen(self, mask: Array, there: State, elsewhere: State) -> State:
        """Select by a 1-D mask along the axis."""
        xp = self._xp
        return tuple(
            xp.where(xp.reshape(mask, (mask.shape[0], *[1] * (a.ndim - self._axis - 1))), a, b)
            for a, b in zip(there, elsewhere, strict=True)
        )

    def _sorted(
        self, state: State, by: ByOffsets | ByLabels, index: Array
    ) -> tuple[State, Array, Array | None]:
        """Bring each group together. Return the owners too, and the order if it has changed."""
        owner = owners(self._space, by, index, self._length)
        if isinstance(by, ByOffsets):
            return state, owner, None
        order = self._xp.argsort(owner, stable=True)
        return self._taken(state, order), self._xp.take(owner, order), order

    def _starts(self, owner: Array, reverse: bool) -> Array:
        edge = self._positions == (self._length - 1 if reverse else 0)
        return edge | (owner != self._xp.roll(owner, -1 if reverse else 1))

    def _taken(self, state: State, places: Array) -> State:
        return tuple(self._xp.take(member, places, axis=self._axis) for member in state)

    def _moved(self, state: State, reach: int) -> State:
        """Read `reach` positions on, or else the end that is in the way."""
        xp, axis = self._xp, self._axis

        def moved(x: Array) -> Array:
            def part(start: int | None, stop: int | None) -> Array:
                return x[(*[slice(None)] * axis, slice(start, stop), ...)]

            shape = (*x.shape[:axis], abs(reach), *x.shape[axis + 1 :])
            if reach > 0:
                return xp.concat(
                    [part(reach, None), xp.broadcast_to(part(-1, None), shape)], axis=axis
                )
            return xp.concat([xp.broadcast_to(part(None, 1), shape), part(None, reach)], axis=axis)

        return tuple(map(moved, state)) if reach else state

"""Lays sequences out in chunks, so that no chunk holds tokens of two.

A matrix product cannot mask a NaN, so this is what keeps one inside its own sequence. The number
of chunks is a bound that follows from the shapes alone, and the offsets are never read back.
"""

from xscan.arrayapi.space import Space
from xscan.contract import Array
from xscan.contract.rounding import ceil_div

_LONGEST = 64


class Chunks:
    """The chunks of a non-empty length axis. Each sequence has at least one."""

    def __init__(self, space: Space, length: int, offsets: Array | None) -> None:
        xp = self._xp = space.xp
        offsets = space.arange(2) * length if offsets is None else space.cast(offsets, "int64")
        offsets = space.clamp(offsets, 0, length)
        starts, stops, sequences = offsets[:-1], offsets[1:], offsets.shape[0] - 1

        # Chunks no longer than the mean sequence keep the padding in proportion to the length.
        self.size = size = min(_LONGEST, ceil_div(length, sequences))
        self.count = count = sequences + (length - 1) // size
        counts = space.clamp(stops - starts - 1, 0, length) // size + 1
        ends = xp.cumulative_sum(counts)
        firsts = ends - counts

        def owner(stops: Array, indices: Array) -> Array:
            found = xp.searchsorted(stops, indices, side="right")
            return space.clamp(space.cast(found, "int64"), 0, sequences - 1)

        self.last = space.clamp(ends - 1, 0, count - 1)
        """For each sequence, its last chunk."""
        self.sequence = owner(ends, space.arange(count))
        """For each chunk, its sequence. Chunks to spare are empty, and go to the last."""
        number = space.arange(count) - xp.take(firsts, self.sequence)
        self.opens = number == 0
        """For each chunk, whether it is its sequence's first."""

        tokens = (xp.take(starts, self.sequence) + number * size)[:, None] + space.arange(size)
        self._filled = xp.reshape(tokens < xp.take(stops, self.sequence)[:, None], (-1,))
        self._tokens = xp.reshape(space.clamp(tokens, 0, length - 1), (-1,))
        shifts = xp.take(firsts * size - starts, owner(stops, space.arange(length)))
        self._slots = space.clamp(space.arange(length) + shifts, 0, count * size - 1)

    def split(self, x: Array) -> Array:
        """Turn (b, L, ...) into (chunks, b, ..., size, last axis), with zeros for padding."""
        xp = self._xp
        filled = xp.reshape(self._filled, (-1, *(1,) * (x.ndim - 2)))
        padded = xp.where(filled, xp.take(x, self._tokens, axis=1), 0.0)
        chunked = xp.reshape(padded, (x.shape[0], self.count, self.size, *x.shape[2:]))
        return xp.moveaxis(chunked, (1, 2), (0, -2))

    def merge(self, y: Array) -> Array:
        """Undo `split`."""
        xp = self._xp
        y = xp.moveaxis(y, (0, -2), (1, 2))
        padded = xp.reshape(y, (y.shape[0], self.count * self.size, *y.shape[3:]))
        return xp.take(padded, self._slots, axis=1)

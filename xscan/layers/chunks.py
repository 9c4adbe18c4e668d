"""Lays sequences out in chunks, so that no chunk holds tokens of two.

A matrix product cannot mask a NaN, so this is what keeps one inside its own sequence. The number
of chunks is a bound that follows from the shapes alone, and the offsets are never read back.
"""

from collections.abc import Sequence
from itertools import pairwise

from xscan.arrayapi.space import Space
from xscan.contract import Array
from xscan.contract.rounding import ceil_div

_PIECE = 2**21
"""Work on more numbers than this is done in pieces, to bound the temporaries."""

_MOST_PIECES = 8
"""A library that traces sees the calls of every piece, so their number must not keep growing."""


class Chunks:
    """The chunks of a non-empty length axis. Each sequence has at least one."""

    def __init__(
        self, space: Space, length: int, offsets: Array | None, sizes: Sequence[int] = range(1, 65)
    ) -> None:
        """Choose among the rising `sizes` that a chunk may have."""
        xp = self._xp = space.xp
        offsets = space.arange(2) * length if offsets is None else space.cast(offsets, "int64")
        offsets = space.clamp(offsets, 0, length)
        starts, stops, sequences = offsets[:-1], offsets[1:], offsets.shape[0] - 1

        # Chunks no longer than the mean sequence keep the padding in proportion to the length.
        self.size = size = next((n for n in sizes if n * sequences >= length), sizes[-1])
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
        self._filled = tokens < xp.take(stops, self.sequence)[:, None]
        self._tokens = space.clamp(tokens, 0, length - 1)
        shifts = xp.take(firsts * size - starts, owner(stops, space.arange(length)))
        self._slots = space.clamp(space.arange(length) + shifts, 0, count * size - 1)

    def pieces(self, batch: int, numbers: int) -> tuple[list[slice], list[slice]]:
        """Cut the batch and the chunks, if one row's chunk takes `numbers` of temporaries."""
        wanted = min(ceil_div(batch * self.count * numbers, _PIECE), _MOST_PIECES)
        runs = _parts(self.count, wanted)
        return _parts(batch, wanted // len(runs)), runs

    def split(self, x: Array, run: slice) -> Array:
        """Turn (b, L, ...) into (chunks, b, ..., size, last axis), padded with zeros."""
        xp = self._xp
        filled = xp.reshape(self._filled[run, :], (-1, *(1,) * (x.ndim - 2)))
        taken = xp.take(x, xp.reshape(self._tokens[run, :], (-1,)), axis=1)
        shape = (x.shape[0], run.stop - run.start, self.size, *x.shape[2:])
        return xp.moveaxis(xp.reshape(xp.where(filled, taken, 0.0), shape), (1, 2), (0, -2))

    def merge(self, runs: list[Array]) -> Array:
        """Undo `split` for all the runs, and let go of them."""
        xp = self._xp
        y = xp.concat([xp.moveaxis(each, (0, -2), (1, 2)) for each in runs], axis=1)
        runs.clear()
        y = xp.reshape(y, (y.shape[0], self.count * self.size, *y.shape[3:]))
        return xp.take(y, self._slots, axis=1)


def _parts(size: int, wanted: int) -> list[slice]:
    count = max(min(size, wanted), 1)
    return [slice(*ends) for ends in pairwise(size * k // count for k in range(count + 1))]

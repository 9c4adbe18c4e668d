"""Cuts operands into common blocks. Each block lies in one chunk, so nothing is rechunked."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from math import isnan, nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.utils import cached_cumsum

from xscan.contract import Array


class Span(NamedTuple):
    """The part of an axis that a block covers."""

    start: int
    """If the size is unknown, the number of the chunk."""
    size: int | None


Index: TypeAlias = tuple[int, ...]
"""A block's place in a grid."""

Block: TypeAlias = tuple[Span, ...]

Grid: TypeAlias = Sequence[Sequence[Span]]
"""The spans that each axis is cut into."""

Argument: TypeAlias = Any
"""A value, or what Dask turns into one before it calls a task: a reference or a nested task."""


def unknown_size(needer: str) -> ValueError:
    """Return the error for what cannot be done lazily."""
    return ValueError(
        f"a Dask array has chunks of unknown size, but {needer} needs them: "
        "call its compute_chunk_sizes() first"
    )


def spans(size: int, operands: Iterable["Operand"], axis: int) -> list[Span]:
    """Cut an axis wherever any operand is cut. Empty chunks go, if they are known to be."""
    chunkings = [sizes for x in operands for sizes in x.along(axis)]
    if any(isnan(sum(sizes)) for sizes in chunkings):
        if len(set(map(len, chunkings))) > 1:
            raise unknown_size("matching it with an array of another number of chunks")
        return [Span(number, None) for number in range(len(chunkings[0]))]
    edges = sorted(map(int, {0, size}.union(*map(cached_cumsum, chunkings))))
    return [Span(start, stop - start) for start, stop in pairwise(edges)] or [Span(0, 0)]


def chunks_of(grid: Grid) -> list[list[float]]:
    """Return a grid as Dask states it."""
    return [[nan if size is None else size for _, size in axis] for axis in grid]


def blocks(grid: Grid) -> Iterator[tuple[Index, Block]]:
    """Yield every block, in row-major order."""
    return zip(product(*(range(len(axis)) for axis in grid)), product(*grid), strict=True)


class Piece(NamedTuple):
    """A view of a chunk."""

    key: tuple[Any, ...]
    shape: tuple[int | None, ...]
    """That of the whole chunk, as far as it is known."""
    dtype: np.dtype[Any]
    cut: tuple[Any, ...]

    def of(self, chunk: Any) -> Array:
        """Take the view, once the chunk is seen to be what the kernels were told to expect."""
        if isinstance(chunk, np.generic | int | float | complex):
            chunk = np.asarray(chunk)
        sizes = zip(self.shape, chunk.shape, strict=False)
        if chunk.ndim != len(self.shape) or any(one not in (None, other) for one, other in sizes):
            raise ValueError(
                f"a chunk has shape {chunk.shape}, but its Dask array declares {self.shape}"
            )
        if chunk.dtype != self.dtype and chunk.dtype.name != self.dtype.name:
            raise TypeError(
                f"a chunk has dtype {chunk.dtype}, but its Dask array declares {self.dtype}"
            )
        return chunk[self.cut]


class Operand:
    """A Dask array whose axes are some of a grid's."""

    def __init__(self, x: Array, axes: Sequence[int | None], new: Sequence[int] = ()) -> None:
        """Look at the chunks.

        Args:
            x: The array.
            axes: The grid's axis for each of its own, or `None` for one that is taken whole.
            new: Where its pieces get further axes of length one.
        """
        self.x, self._axes, self._new = x, axes, tuple(new)
        self._starts = [cached_cumsum(sizes, initial_zero=True) for sizes in x.chunks]
        self._name, self._dtype = x.name, x.dtype

    def along(self, axis: int) -> list[Sequence[int]]:
        """Return its chunks along an axis of the grid, if it has that axis."""
        return [sizes for sizes, own in zip(self.x.chunks, self._axes, strict=True) if own == axis]

    def piece(self, block: Block) -> Piece:
        """Return a block's part of the chunk that holds it."""
        index, whole = [], []
        cut: list[slice | None] = []
        for axis, starts in zip(self._axes, self._starts, strict=True):
            start, size = Span(0, starts[-1]) if axis is None else block[axis]
            number = start if size is None else bisect_right(starts, start, hi=len(starts) - 1) - 1
            index.append(number)
            whole.append(None if size is None else starts[number + 1] - starts[number])
            start -= 0 if size is None else starts[number]
            cut.append(slice(None) if size is None else slice(start, start + size))
        for axis in self._new:
            cut.insert(axis, None)
        return Piece((self._name, *index), tuple(whole), self._dtype, (*cut, ...))

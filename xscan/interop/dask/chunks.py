"""Cuts operands into common blocks. Each block lies in one chunk, so nothing is rechunked."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, TypeAlias

import numpy as np
from dask.utils import cached_cumsum

from xscan.contract import Array, Shape
from xscan.operators import DType

Index: TypeAlias = tuple[int, ...]
"""A block's place in a grid."""

Box: TypeAlias = tuple[range, ...]
"""A block's elements along each axis."""

Grid: TypeAlias = Sequence[Sequence[range]]
"""The spans that each axis is cut into."""

Argument: TypeAlias = Any
"""What Dask resolves before it calls a task: a key, a nested task, a list of those, or `None`."""


def spans(size: int, chunkings: Iterable[Sequence[int]]) -> list[range]:
    """Cut an axis wherever any of the chunkings does. Only an empty axis has an empty span."""
    edges = {0, size}.union(*map(cached_cumsum, chunkings))
    return [range(*ends) for ends in pairwise(sorted(map(int, edges)))] or [range(0)]


def blocks(grid: Grid) -> Iterator[tuple[Index, Box]]:
    """Yield every block, in row-major order."""
    return zip(product(*(range(len(axis)) for axis in grid)), product(*grid), strict=True)


def shape_of(box: Box) -> Shape:
    """Return the shape of a block."""
    return tuple(map(len, box))


def piece(x: Array, box: Box, shape: Shape | None = None) -> Argument:
    """Return a view of the chunk that holds `box`. Axes that the box does not name stay whole.

    Args:
        x: A Dask array.
        box: Spans of its leading axes.
        shape: The view's shape, if it is to have more or fewer axes of length one.
    """
    box = (*box, *map(range, x.shape[len(box) :]))
    index, whole, cut = [], [], []
    for sizes, span in zip(x.chunks, box, strict=True):
        starts = cached_cumsum(sizes, initial_zero=True)
        number = min(bisect_right(starts, span.start), len(sizes)) - 1
        index.append(number)
        whole.append(sizes[number])
        cut.append(slice(span.start - starts[number], span.stop - starts[number]))
    shape = shape_of(box) if shape is None else shape
    return _Cut(tuple(whole), x.dtype.name, tuple(cut), shape), (x.name, *index)


@dataclass(frozen=True)
class _Cut:
    """Takes a view of a chunk, once it is seen to be what the kernels were told to expect."""

    whole: Shape
    dtype: DType
    cut: tuple[slice, ...]
    shape: Shape

    def __call__(self, chunk: Any) -> Array:
        if np.isscalar(chunk):
            chunk = np.asarray(chunk)
        if chunk.shape != self.whole:
            raise ValueError(
                f"a chunk has shape {chunk.shape}, but its Dask array declares {self.whole}"
            )
        if chunk.dtype.name != self.dtype:
            raise TypeError(
                f"a chunk has dtype {chunk.dtype}, but its Dask array declares {self.dtype}"
            )
        return chunk[(*self.cut, ...)].reshape(self.shape)

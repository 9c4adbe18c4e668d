"""Strided arrays inside a kernel, and the few operations that layers are made of.

A *tile* is an array in a thread's own memory. Its last axis is contiguous and padded to whole
panels, so that nothing that works on tiles has a ragged edge. What lies in the padding is
arbitrary, and never reaches a result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from xscan.operators import DType
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy import compiler
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.ir import Function, Type, Value, Variable, access, mad
from xscan_numpy.ir.casts import cast

Index: TypeAlias = Value | int

SPARE_ROWS = 8
"""The most rows that `multiply` takes at once, and so how many more its tiles must have."""
_SQUARE = 8
"""The side of the blocks that `copy` transposes."""


def panel(dtype: DType) -> int:
    """Return the number of elements in two vector registers."""
    return 2 * compiler.target().vector_bytes // ITEMSIZE[dtype]


class View:
    """An array with no bounds. Indices drop axes, and slices move their starts."""

    def __init__(self, pointer: Value, dtype: DType, strides: Sequence[Value]) -> None:
        self.pointer, self.dtype, self.strides = pointer, dtype, tuple(strides)
        self.function = pointer.function

    def __getitem__(self, key: Index | slice | tuple[Index | slice, ...]) -> "View":
        indices = key if isinstance(key, tuple) else (key,)
        pointer, kept = self.pointer, []
        for index, stride in zip(indices, self.strides, strict=False):
            if isinstance(index, slice):
                kept.append(stride)
            if (start := index.start if isinstance(index, slice) else index) is not None:
                pointer = pointer.offset(stride * start, Type(self.dtype))
        return View(pointer, self.dtype, (*kept, *self.strides[len(indices) :]))

    def restrided(self, *strides: Value) -> "View":
        """Return a view that starts at the same element."""
        return View(self.pointer, self.dtype, strides)

    @property
    def T(self) -> "View":
        """The same elements, with the axes reversed."""
        return self.restrided(*self.strides[::-1])

    def repeated(self) -> "View":
        """Add a first axis, along which nothing changes."""
        return self.restrided(self.function.word(0), *self.strides)

    def contiguous(self) -> "View":
        """Tell the compiler that the last stride is one."""
        return self.restrided(*self.strides[:-1], self.function.word(1))

    def load(self, lanes: int = 0, dtype: DType | None = None) -> Value:
        """Read the first element, or a vector of those that follow it in memory."""
        return cast(self.pointer.load(Type(self.dtype, lanes)), dtype or self.dtype)

    def store(self, value: Value) -> None:
        """Write as `load` reads."""
        self.pointer.store(cast(value, self.dtype))

    def add(self, value: Value) -> None:
        """Add to what `load` reads."""
        self.store(self.load(value.lanes) + cast(value, self.dtype))


def gathered(line: View, lanes: int, count: Value | None = None) -> Value:
    """Read a vector at any stride. Past `count` elements, the last one repeats."""
    f = line.function
    vector = f.constant(Type(line.dtype, lanes), 0)
    for lane in range(lanes):
        vector = vector.with_lane(lane, line[(count - 1).at_most(lane) if count else lane].load())
    return vector


def total(vector: Value) -> Value:
    """Add up the lanes, pairwise."""
    while (half := vector.lanes // 2) > 0:
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector.lane(0)


def dot(a: View, b: View, size: Value) -> Value:
    """Return the sum of `a * b` over two rows of tiles."""
    f, lanes = a.function, panel(a.dtype)
    sums = Variable(f.constant(Type(a.dtype, lanes), 0))
    with f.loop(0, size, lanes) as j:
        (old,) = sums.get()
        new = mad(a[j].load(lanes), b[j].load(lanes), old)
        sums.set(access.first_lanes(size - j, lanes).where(new, old))
    return total(*sums.get())


@contextmanager
def panels(tile: View, rows: Index, columns: Index) -> Iterator[tuple[Value, Value]]:
    """Visit the row and the first column of each panel."""
    f = tile.function
    with f.loop(0, rows) as row, f.loop(0, columns, panel(tile.dtype)) as column:
        yield row, column


def clear(tile: View, rows: Index, columns: Index) -> None:
    """Fill a tile with zeros."""
    zeros = tile.function.constant(Type(tile.dtype, panel(tile.dtype)), 0)
    with panels(tile, rows, columns) as at:
        tile[at].store(zeros)


def scale_rows(target: View, source: View, factors: View, rows: Index, columns: Index) -> None:
    """Multiply each row of a tile by a number."""
    with panels(target, rows, columns) as (i, j):
        target[i, j].store(source[i, j].load(panel(target.dtype)) * factors[i].load())


def copy(target: View, source: View, rows: Index, columns: Index) -> None:
    """Convert a matrix. Either may have any strides."""
    _call(_copy, [target, source], [rows, columns])


def in_shares(matrices: Sequence[View], columns: int) -> list[View]:
    """Return lines of memory, whose elements 0 to 31 together reach 32 rows of each matrix.

    Prefetching one at each token hides the wait for the next chunk, whichever way it runs.
    """
    lines = []
    for matrix in matrices:
        down, across = matrix.strides
        for column in range(0, columns, CACHE_LINE // ITEMSIZE[matrix.dtype]):
            turned = matrix[column % 32, column // 32 * 32].pointer
            start = (across > down).where(turned, matrix[0, column].pointer)
            lines.append(View(start, matrix.dtype, [down.at_least(across)]))
    return lines


def prefetch(lines: Sequence[View], share: Value) -> None:
    """Start to fetch an element of each line."""
    for line in lines:
        access.prefetch(line[share].pointer)


def multiply(
    out: View, a: View, b: View, shape: tuple[Index, Index, Index], keep: View | None = None
) -> None:
    """Set `out = keep[:, None] * out + a @ b`, for a shape of (rows, depth, columns).

    `out` and `b` are tiles. `a` is a tile or the transpose of one.
    """
    if keep is None:
        _call(_multiply, [out, a, b], shape)
    else:
        _call(_multiply_add, [out, a, b, keep], shape)


def _call(body: Callable[..., None], views: Sequence[View], sizes: Sequence[Index]) -> None:
    """Call `body(*views, *sizes)` as a function of its own, so that it is compiled once."""

    def define(_: Function, *parameters: Value) -> None:
        rest = iter(parameters)
        body(*[View(next(rest), v.dtype, [next(rest) for _ in v.strides]) for v in views], *rest)

    f = views[0].function
    name = "_".join([body.__name__, *(view.dtype for view in views)])
    arguments = [value for view in views for value in (view.pointer, *view.strides)]
    f.call(name, define, *arguments, *map(f.word, sizes), inline=False)


def _copy(target: View, source: View, rows: Value, columns: Value) -> None:
    f, wide = target.function, panel("float32")
    flips = target.strides[0].equals(1) & (rows >= _SQUARE)
    target, source = (x.restrided(*_swapped(flips, *x.strides)) for x in (target, source))
    rows, columns = _swapped(flips, rows, columns)
    straight = target.strides[1].equals(1) & source.strides[1].equals(1)
    turned = target.strides[1].equals(1) & source.strides[0].equals(1) & ~straight
    fast_rows, fast_columns = turned.where(rows & -_SQUARE, 0), columns & -_SQUARE
    wide_columns = columns & -wide

    def run(start: Index, stop: Value, lanes: int) -> None:
        with f.when(stop > start), f.loop(0, rows) as i, f.loop(start, stop, lanes) as j:
            target.contiguous()[i, j].store(source.contiguous()[i, j].load(lanes))

    with f.when(straight):
        run(0, wide_columns, wide)
        run(wide_columns, fast_columns, _SQUARE)
    lanes = max(_SQUARE, wide // 2)
    with (
        f.when(turned),
        f.loop(0, columns & -lanes, lanes) as j,
        f.loop(0, fast_rows, _SQUARE) as i,
    ):
        for k, line in enumerate(_transposed(source[i:, j:], lanes, target.dtype)):
            target[i + k, j].store(line)
    with (
        f.when(~straight),
        f.loop(((columns & -lanes) < fast_columns).where(f.word(0), fast_rows), rows) as i,
        f.loop((i < fast_rows).where(columns & -lanes, 0), fast_columns, _SQUARE) as j,
    ):
        line = cast(gathered(source[i, j:], _SQUARE), target.dtype)
        with f.when(target.strides[1].equals(1)):
            target[i, j].store(line)
        with f.when(target.strides[1].differs(1)):
            for k in range(_SQUARE):
                target[i, j + k].store(line.lane(k))
    with f.loop(fast_columns, columns) as j, f.loop(0, rows) as i:
        target[i, j].store(source[i, j].load())


def _transposed(source: View, lanes: int, dtype: DType) -> list[Value]:
    """Read the first rows of a matrix whose columns are contiguous: one square, or two at once."""
    lines = [source[0, j].load(_SQUARE) for j in range(lanes)]
    if lanes > _SQUARE:
        lines = [lines[k].shuffle(range(lanes), lines[k + _SQUARE]) for k in range(_SQUARE)]
    lines, half = [cast(line, dtype) for line in lines], _SQUARE // 2
    for _ in range(half.bit_length()):
        riffles = [
            [k // _SQUARE * _SQUARE + at + k % _SQUARE // 2 + k % 2 * lanes for k in range(lanes)]
            for at in (0, half)
        ]
        lines = [lines[k].shuffle(x, lines[k + half]) for k in range(half) for x in riffles]
    return lines


def _swapped(condition: Value, a: Value, b: Value) -> tuple[Value, Value]:
    return condition.where(b, a), condition.where(a, b)


@contextmanager
def _products(
    a: View, b: View, rows: Value, depth: Value, columns: Value
) -> Iterator[list[tuple[Value, Value, Value]]]:
    """Visit `a @ b` in blocks that fill half the registers: (row, column, panel) for each line."""
    f, lanes, target = a.function, panel(a.dtype), compiler.target()
    height = SPARE_ROWS if target.vector_bytes == 64 or target.is_arm else 4
    with f.loop(0, columns, lanes) as j, f.loop(0, rows, height) as i:
        sums = Variable(*[f.constant(Type(a.dtype, lanes), 0)] * height)
        with f.loop(0, depth) as k:
            line = b.contiguous()[k, j].load(lanes)
            sums.set(*[mad(a[i + r, k].load(), line, old) for r, old in enumerate(sums.get())])
        yield [(i + r, j, product) for r, product in enumerate(sums.get())]


def _multiply(out: View, a: View, b: View, *shape: Value) -> None:
    with _products(a, b, *shape) as block:
        for i, j, product in block:
            out.contiguous()[i, j].store(product)


def _multiply_add(out: View, a: View, b: View, keep: View, *shape: Value) -> None:
    with _products(a, b, *shape) as block:
        for i, j, product in block:
            place = out.contiguous()[i, j]
            place.store(mad(keep[i].load(), place.load(product.lanes), product))

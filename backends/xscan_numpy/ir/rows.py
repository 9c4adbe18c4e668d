"""Vectors that lie on the stack, and their way to and from elements that lie anywhere."""

import functools
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from xscan.contract.rounding import power_below
from xscan.operators import DType
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.ir import BYTE, FLAG, POINTER, WORD, Function, Type, Value, access
from xscan_numpy.ir.shuffles import dealt, interleaved

_UNROLLED = 6
"""The most members of a row that registers might hold."""


def row_offsets(dtypes: Sequence[DType], lanes: int) -> list[int]:
    """Return where each vector of a row starts, and where the row ends."""
    return [0, *accumulate(lanes * max(ITEMSIZE[dtype], 4) for dtype in dtypes)]


class Row:
    """A vector for each of some real numbers, as stored."""

    def __init__(self, pointer: Value, dtypes: Sequence[DType], lanes: int) -> None:
        self.pointer, self.dtypes, self.lanes = pointer, dtypes, lanes
        self._offsets = row_offsets(dtypes, lanes)

    @classmethod
    def on_stack(cls, f: Function, dtypes: Sequence[DType], lanes: int, count: int = 1) -> "Row":
        """Make room for some rows, and return the first."""
        lines = row_offsets(dtypes, lanes)[-1] * count // CACHE_LINE + 1
        return cls(f.stack(Type("uint8", CACHE_LINE), lines), dtypes, lanes)

    def later(self, rows: Value) -> "Row":
        """Return one of those that follow."""
        return Row(self.pointer.offset(rows * self._offsets[-1], BYTE), self.dtypes, self.lanes)

    def __getitem__(self, member: int) -> Value:
        """Return a pointer to one vector."""
        return self.pointer.offset(self._offsets[member], BYTE)

    def take(self, other: "Row", mask: Value) -> None:
        """Replace some lanes with another row's. Without a loop, a row can stay in registers."""
        f, first = mask.function, 0

        def blend(kind: Type, at: Value | int) -> None:
            ours, theirs = self.pointer.offset(at, BYTE), other.pointer.offset(at, BYTE)
            ours.store(mask.where(theirs.load(kind), ours.load(kind)))

        for dtype, alike in groupby(self.dtypes):
            kind, last = access.stored(dtype, self.lanes), first + len(list(alike))
            pitch = self._offsets[first + 1] - self._offsets[first]
            if len(self.dtypes) <= _UNROLLED:
                for offset in self._offsets[first:last]:
                    blend(kind, offset)
            else:
                with f.loop(self._offsets[first], self._offsets[last], pitch) as at:
                    blend(kind, at)
            first = last

    def copy(self, other: "Row") -> None:
        """Replace every lane."""
        self.take(other, self.pointer.function.constant(FLAG, True))


def move(dtype: DType, addresses: Value, vectors: Sequence[Value], storing: bool) -> None:
    """Transpose between a block at each of a vector of addresses, and some vectors in memory."""
    f, lanes, table = addresses.function, addresses.lanes, _table(addresses)
    for first, count in _pieces(len(vectors), lanes):
        body = functools.partial(_store if storing else _load, dtype, lanes)
        name, places = f"{body.func.__name__}.{dtype}.{count}", vectors[first : first + count]
        f.call(name, body, table, f.word(first), *places, inline=False)


def prefetch(addresses: Value, size: int) -> None:
    """Ask for `size` bytes at each of a vector of addresses."""

    def body(f: Function, table: Value, size: Value) -> None:
        with f.loop(0, size, CACHE_LINE) as at:
            for pointer in _pointers(table, addresses.lanes, at, BYTE):
                access.prefetch(pointer)

    f = addresses.function
    f.call("prefetch", body, _table(addresses), f.word(size), inline=False)


def _table(addresses: Value) -> Value:
    table = addresses.function.stack(addresses.type)
    table.store(addresses)
    return table


def _pieces(size: int, lanes: int) -> Iterator[tuple[int, int]]:
    """Cut a block into powers of two, each transposed at once."""
    first = 0
    while first < size:
        yield first, (count := min(power_below(size - first), lanes))
        first += count


def _pointers(table: Value, lanes: int, by: Value, element: Type) -> list[Value]:
    return [table.offset(lane, WORD).load(POINTER).offset(by, element) for lane in range(lanes)]


def _load(dtype: DType, lanes: int, f: Function, table: Value, first: Value, *to: Value) -> None:
    pointers = _pointers(table, lanes, first, Type(dtype))
    vectors = [pointer.load(Type(dtype, len(to))) for pointer in pointers]
    while len(vectors) > len(to):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    for pointer, vector in zip(to, dealt(vectors), strict=True):
        pointer.store(vector)


def _store(dtype: DType, lanes: int, f: Function, table: Value, first: Value, *of: Value) -> None:
    vectors, count = interleaved([x.load(Type(dtype, lanes)) for x in of]), len(of)
    for lane, pointer in enumerate(_pointers(table, lanes, first, Type(dtype))):
        vector, start = divmod(lane * count, lanes)
        pointer.store(vectors[vector].shuffle(range(start, start + count)))

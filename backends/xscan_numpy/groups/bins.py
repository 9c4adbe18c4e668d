"""A thread's bins: for each group a count, and a state for each line of the tile.

The states of an operator that rounds are moved into a second set whenever the count says that
their chain is long. One more bin takes the elements that are in no group.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xscan.contract.rounding import ceil_div
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.fold.states import Fold, State
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.fold.tiling import LONGEST_CHAIN, rounds
from xscan_numpy.ir import BYTE, WORD, Type, Value, Variable, access
from xscan_numpy.ir.casts import cast

_COUNT = Type("uint16")
_SPREAD = 0x9E3779B97F4A7C15
"""The golden ratio's bits, which scatter evenly spaced labels."""


def bin_bytes(operator: Operator, lanes: int, lines: int, slots: int, hashed: bool) -> int:
    """Return the size of all the bins."""
    pitch = _header(lanes) + ceil_div(lines, lanes) * lanes * _state_bytes(operator)
    return (slots + 1) * (pitch * (1 + rounds(operator)) + 8 * hashed)


def _header(lanes: int) -> int:
    return 2 if lanes == 1 else 64


def _state_bytes(operator: Operator) -> int:
    return sum(ITEMSIZE[dtype] for dtype in operator.state)


class Bins:
    """Starts empty."""

    def __init__(
        self, fold: Fold, tile: Tile, groups: Value, slots: Value, size: Value, hashed: bool
    ) -> None:
        f, lanes = fold.f, fold.lanes
        self._fold, self._groups, self._slots, self._hashed = fold, groups, slots, hashed
        self._lines = tile.lines.size if lanes > 1 else f.word(1)
        self._chains, self._state_bytes = rounds(fold.operator), _state_bytes(fold.operator)
        self._pitch = (self._lines + (lanes - 1) & -lanes) * self._state_bytes + _header(lanes)
        self._labels = tile.corner.pointer(fold.seeds[1]).offset(size * f.parameters[3], BYTE)
        self._recent = self._labels.offset((slots + 1) * hashed, WORD)
        self._earlier = self._recent.offset((slots + 1) * self._pitch, BYTE)
        access.clear(self._recent, (slots + 1) * self._pitch)

    @contextmanager
    def vectors(self) -> Iterator[Value]:
        """Visit the first line of each vector."""
        with self._fold.f.loop(0, self._lines, self._fold.lanes) as line:
            yield line

    def find(self, label: Value) -> Value:
        """Return the slot of a label's bin."""
        f, known = self._fold.f, label.view("uint64") < self._groups.view("uint64")
        if not self._hashed:
            return known.where(label, self._slots)
        found, stop = Variable(self._slots), Variable(known.where(self._slots, 0))
        with f.loop(0, stop) as probe:
            mixed = label * _SPREAD
            slot = (mixed ^ mixed >> 32) + probe & self._slots - 1
            with f.when(~self.is_filled(slot) | self.label(slot).equals(label)):
                self._labels.offset(slot, WORD).store(label)
                found.set(slot)
                stop.set(probe)
        return found.get()[0]

    def label(self, slot: Value) -> Value:
        """Return the label in a slot of the hash table."""
        return self._labels.offset(slot, WORD).load(WORD)

    def is_filled(self, slot: Value) -> Value:
        """Return whether a bin has had an element."""
        return self._count(slot).load(_COUNT).differs(0)

    def forget_strays(self) -> None:
        """Empty the bin of the elements that are in no group."""
        self._count(self._slots).store(self._fold.f.constant(_COUNT, 0))

    def add(self, slot: Value, own: Callable[[Value], State]) -> None:
        """Put an element at the end of a bin, given its states for a vector of lines."""
        f, count = self._fold.f, self._count(slot).load(_COUNT)

        def extend() -> None:
            with self.vectors() as line:
                joined = self._fold.combine(self._get(self._recent, slot, line), own(line))
                self._put(self._recent, slot, line, joined)
            if self._chains:
                self._count(slot).store(count + 1)

        def begin() -> None:
            with self.vectors() as line:
                if self._chains:
                    with f.when(count.differs(0)):
                        self._put(self._earlier, slot, line, self.total(slot, line))
                self._put(self._recent, slot, line, own(line))
            self._count(slot).store(count.at_most(LONGEST_CHAIN) + 1)

        f.either((count & LONGEST_CHAIN - 1).differs(0), extend, begin)

    def total(self, slot: Value, line: Value) -> State:
        """Return the state of all that a bin has had."""
        recent = self._get(self._recent, slot, line)
        if not self._chains:
            return recent
        return self._fold.f.either(
            self._count(slot).load(_COUNT) <= LONGEST_CHAIN,
            lambda: recent,
            lambda: self._fold.combine(self._get(self._earlier, slot, line), recent),
        )

    def _count(self, slot: Value) -> Value:
        return self._recent.offset(slot * self._pitch, BYTE)

    def _members(self, bins: Value, slot: Value, line: Value) -> Iterator[tuple[Value, str]]:
        lanes = self._fold.lanes
        place = bins.offset(slot * self._pitch + line * self._state_bytes + _header(lanes), BYTE)
        for dtype in self._fold.total_dtypes:
            yield place, dtype
            place = place.offset(lanes * ITEMSIZE[dtype], BYTE)

    def _get(self, bins: Value, slot: Value, line: Value) -> State:
        lanes, members = self._fold.lanes, self._members(bins, slot, line)
        return [cast(place.load(access.stored(dtype, lanes)), dtype) for place, dtype in members]

    def _put(self, bins: Value, slot: Value, line: Value, state: State) -> None:
        for (place, dtype), member in zip(self._members(bins, slot, line), state, strict=True):
            place.store(cast(member, access.stored(dtype).dtype))

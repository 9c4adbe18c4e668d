"""A thread's bins: for each group a count, and a state for each line of the tile.

One more bin takes the elements that are in no group.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from xscan.contract.rounding import round_up
from xscan.operators import Operator
from xscan.operators.lowering import real_parts
from xscan_numpy.fold.states import Fold, State, choose
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.groups.states import States, state_bytes
from xscan_numpy.ir import BYTE, FLAG, WORD, Type, Value, Variable, access

_COUNT, _DOUBLE = Type("uint16"), Type("float64")
_MARK = -sys.float_info.max
"""No total of single-precision numbers comes near it."""
_SPREAD = 0x9E3779B97F4A7C15
"""The golden ratio's bits, which scatter evenly spaced labels."""


class Policy(NamedTuple):
    """How bins are kept."""

    hashed: bool
    """Whether they are a hash table, or else have their label's place."""
    chain: int
    """After this many elements a state is added to a total, and begun again. Zero for never."""
    distant: bool = False
    """Whether they are too many for the core's own cache."""
    marked: bool = False
    """Whether they have no count, and an empty one starts with `_MARK`."""

    def size(self, operator: Operator, lanes: int, lines: int, slots: int) -> int:
        """Return the bytes of all the bins."""
        states = operator.state + (operator.wide or operator).state * bool(self.chain)
        pitch = self.header(lanes) + round_up(lines, lanes) * state_bytes(states)
        return round_up((slots + 1) * (pitch + 8 * self.hashed), 64)

    def header(self, lanes: int) -> int:
        """Return the bytes that a count takes. Only distant states are worth misaligning."""
        if self.marked:
            return 0
        return 4 * lanes if lanes > 1 else 2 if self.distant else 8


class Bins:
    """Starts empty. The tile's first numbers are the groups, the slots and `Policy.size`."""

    def __init__(self, fold: Fold, tile: Tile, policy: Policy) -> None:
        f, lanes, header = fold.f, fold.lanes, policy.header(fold.lanes)
        self._fold, self._policy = fold, policy
        self._groups, self.slots, size = map(tile.number, range(3))
        self._lines = tile.lines.size if lanes > 1 else f.word(1)
        self._labels = tile.corner.pointer(fold.seeds[1]).offset(size * f.parameters[3], BYTE)
        self._counts = self._labels.offset((self.slots + 1) * policy.hashed, WORD)
        padded, narrow = self._lines + (lanes - 1) & -lanes, real_parts(fold.operator.state)
        pitch, wide = padded * state_bytes(narrow) + header, fold.total_dtypes
        self._states = States(self._counts.offset(header, BYTE), pitch, narrow, lanes)
        end = self._counts.offset((self.slots + 1) * pitch, BYTE)
        self._totals = States(end, padded * state_bytes(wide), wide, lanes)
        if policy.marked:
            with f.loop(0, self.slots + 1) as slot:
                self._empty(slot)
        else:
            access.clear(self._counts, (self.slots + 1) * pitch)

    @contextmanager
    def vectors(self) -> Iterator[Value]:
        """Visit the first line of each vector."""
        f, lanes = self._fold.f, self._fold.lanes
        with f.loop(0, self._lines, lanes) if lanes > 1 else nullcontext(f.word(0)) as line:
            yield line

    def prefetch(self, label: Value) -> None:
        """Ask for the bin that a later element will want."""
        access.prefetch(self._count(label))

    def find(self, label: Value) -> Value:
        """Return the slot of a label's bin."""
        f, known = self._fold.f, label.view("uint64") < self._groups.view("uint64")
        if not self._policy.hashed:
            return known.where(label, self.slots)
        found, stop = Variable(self.slots), Variable(known.where(self.slots, 0))
        with f.loop(0, stop) as probe:
            mixed = label * _SPREAD
            slot = (mixed ^ mixed >> 32) + probe & self.slots - 1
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
        if self._policy.marked:
            return self._count(slot).load(_DOUBLE).differs(_MARK)
        return self._count(slot).load(_COUNT).differs(0)

    def forget_strays(self) -> None:
        """Empty the bin of the elements that are in no group."""
        self._empty(self.slots)

    def add(self, slot: Value, own: Callable[[Value], State]) -> None:
        """Put an element at the end of a bin, given its states for a vector of lines."""
        (self._add_to_marked if self._policy.marked else self._add_to_counted)(slot, own)

    def state(self, slot: Value, line: Value) -> State:
        """Return the state of all that a bin has had."""
        if self._policy.chain:
            return self._fold.narrowed(self._total(slot, line))
        return self._states.get(slot, line)

    def _add_to_marked(self, slot: Value, own: Callable[[Value], State]) -> None:
        fold, states, filled = self._fold, self._states, self.is_filled(slot)
        with self.vectors() as line:
            joined = fold.combine(states.get(slot, line), later := own(line))
            states.put(slot, line, choose(filled, joined, later))

    def _add_to_counted(self, slot: Value, own: Callable[[Value], State]) -> None:
        fold, (_, chain, distant, _), states = self._fold, self._policy, self._states
        count = self._count(slot).load(_COUNT)

        def extend() -> None:
            if chain or distant:
                self._count(slot).store(count + 1 if chain else count.like(1))
            with self.vectors() as line:
                joined = fold.combine(states.get(slot, line), later := own(line))
                states.put(
                    slot, line, choose(count.equals(0), later, joined) if distant else joined
                )

        def begin() -> None:
            with self.vectors() as line:
                if chain:
                    self._totals.put(slot, line, self._total(slot, line))
                states.put(slot, line, own(line))
            self._count(slot).store(count.at_most(chain) + 1)

        # That a distant bin is empty is known too late for a branch.
        tested = count.at_least(1) if distant else count
        fold.f.either((tested & chain - 1).differs(0), extend, begin)

    def _empty(self, slot: Value) -> None:
        blank = (_DOUBLE, _MARK) if self._policy.marked else (_COUNT, 0)
        self._count(slot).store(self._fold.f.constant(*blank))

    def _total(self, slot: Value, line: Value) -> State:
        fold, recent = self._fold, self._states.get(slot, line)
        return fold.f.either(
            self._count(slot).load(_COUNT) <= self._policy.chain,
            lambda: fold.widened(recent),
            lambda: fold.extended(
                self._totals.get(slot, line), fold.f.constant(FLAG, True), recent
            ),
        )

    def _count(self, slot: Value) -> Value:
        return self._counts.offset(slot * self._states.pitch, BYTE)

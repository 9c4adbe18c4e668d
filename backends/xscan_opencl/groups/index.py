"""The planner of index.cl."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from xscan.contract import Accessor, Array
from xscan.contract.groups import ByOffsets, ByWindow, GroupGeometry
from xscan.contract.rounding import ceil_div, power_below
from xscan.operators import DType, c
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.recipe import Feed, Recipe, build
from xscan_opencl.compiler import defines
from xscan_opencl.fold.program import step
from xscan_opencl.fold.schedule import Schedule
from xscan_opencl.fold.sweep import Operand, Sweep
from xscan_opencl.launch import SCRATCH, Step
from xscan_opencl.runtime import Kernel


class Policy(NamedTuple):
    """The sort's tuning."""

    group_size: int
    items: int  # The keys that a work-item ranks. Odd, so that banks do not conflict.
    bits: int  # Of a digit.


POLICIES = {False: Policy(group_size=128, items=15, bits=5), True: Policy(1, items=2047, bits=8)}
"""By whether the device is a CPU."""

_ARRAYS = ("keys", "order", "counts", "out", "out_order")
_LEAPS_IN_LONGEST = 2
"""Groups are judged in runs of about this part of the longest, so that few seem long by chance."""
_SUM = Recipe(lambda earlier, later: (earlier[0] + later[0],))


class Index:
    """Appends to `steps` the kernels that turn offsets or labels into tables in scratch memory.

    Labels are sorted at once, and `tables` then has their `ORDER`.
    """

    def __init__(
        self, geometry: GroupGeometry, run: int, memory: Schedule, steps: list[Step]
    ) -> None:
        assert geometry.index is not None
        assert not isinstance(geometry.by, ByWindow)
        self._given, self._stride = geometry.index, geometry.index_stride
        self._length, self._groups = geometry.axis.size, geometry.by.groups
        self._run, self._memory, self._steps = run, memory, steps
        limits = memory.limits
        policy = POLICIES[limits.cpu]
        fitting = min(limits.group_size, limits.local_bytes // 256)
        self._policy = policy._replace(group_size=power_below(min(policy.group_size, fitting)))
        self._key, self._place = _type_for(self._groups), _type_for(self._length)
        types = {"GIVEN": self._given.dtype, "KEY": self._key, "PLACE": self._place}
        constants = {name: c.STORED[dtype] for name, dtype in types.items()}
        sizes = dict(zip(("GROUP", "ITEMS", "BITS", "RUN"), (*self._policy, run), strict=True))
        self._source = f'{defines({**constants, **sizes})}#include "groups/index.cl"\n'
        self.tables: dict[str, Accessor] = {}
        self._keys = None
        if not isinstance(geometry.by, ByOffsets):
            self._keys, self.tables["ORDER"] = self._sort()

    def offsets(self) -> tuple[Accessor, int]:
        """Return where each group starts among the positions, and the table's stride."""
        if self._keys is None:
            return self._given, self._stride
        out = self._memory.allocate(self._place, self._groups + 1)
        self._add("find_offsets", self._groups + 1, keys=self._keys, out=out)
        return out, 1

    def cuts(self, reverse: bool) -> Accessor:
        """Return the `CUTS` of the elements' runs."""
        runs = ceil_div(self._length, self._run)
        out = self._memory.allocate("uint16", runs)
        name = "cut_at_offsets" if self._keys is None else "cut_at_keys"
        self._add(name, runs, reverse=reverse, keys=self._keys, out=out)
        return out

    def cuts_above(self, cuts: Accessor, length: int) -> Accessor:
        """Return the `CUTS` of a line of `length` totals, from those of the level below."""
        out = self._memory.allocate("uint16", runs := ceil_div(length, self._run))
        self._add("cut_totals", runs, length=length, keys=cuts, out=out)
        return out

    def long_groups(self, span: int, longest: int) -> Accessor:
        """Return for each `span` of elements whether it may meet a group of more than `longest`."""
        out = self._memory.allocate("uint8", spans := ceil_div(self._length, span))
        leap = max(longest * self._groups // self._length // _LEAPS_IN_LONGEST, 1)
        self._add("find_long_groups", spans, None, False, leap, (span, longest), out=out)
        return out

    def _sort(self) -> tuple[Accessor, Accessor]:
        """Return the sorted keys, and the position that each came from."""
        (group_size, items, bits), memory = self._policy, self._memory
        tiles = ceil_div(self._length, group_size * items)
        shifts = range(0, max(self._groups.bit_length(), 1), bits)
        sides = [
            (memory.allocate(self._key, self._length), memory.allocate(self._place, self._length))
            for _ in shifts[:2]
        ]
        counts = memory.allocate(self._place, tiles << bits)
        if tiles:
            sums = build(_SUM, (Feed(self._place, self._place),), (self._place,))
            line = (Operand(counts, (0,), (1,)),)
            memory.add_scan(Sweep(sums, (tiles << bits,), line, line, scans=True))
        scan = [step(each, (), memory.limits) for each in memory.passes]
        for shift in shifts:
            sides.reverse()
            arrays = dict(zip(_ARRAYS, (*sides[-1], counts, *sides[0]), strict=True))
            self._add("count_digits", tiles * group_size, None, False, shift, (0, 0), **arrays)
            self._steps += scan
            self._add("move_digits", tiles * group_size, None, False, shift, (0, 0), **arrays)
        return sides[0]

    def _add(
        self,
        name: str,
        items: int,
        length: int | None = None,
        reverse: bool = False,
        shift: int = 0,
        lengths: tuple[int, int] = (0, 0),
        **arrays: Accessor | None,
    ) -> None:
        places = [
            own.offset * ITEMSIZE[own.dtype] if (own := arrays.get(n)) else 0 for n in _ARRAYS
        ]
        numbers = (self._stride, length or self._length, self._groups, reverse, shift, *lengths)
        index, slot = struct.pack("12q", *numbers, *places), self._given.slot
        assert slot is not None

        def arguments(buffers: Sequence[Array]) -> list[Any]:
            first = struct.pack("q", buffers[slot].offset // buffers[slot].dtype.itemsize)
            return [buffers[slot].base_data, first, buffers[SCRATCH].base_data, index]

        size = self._policy.group_size
        self._steps.append(Step(Kernel(self._source, name, size), ceil_div(items, size), arguments))


def _type_for(most: int) -> DType:
    return "uint32" if most < 1 << 32 else "uint64"

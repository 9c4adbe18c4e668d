"""A sweep: one scan or reduction along one axis. A map is a scan of an axis of length one."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop, UnsupportedError
from xscan.contract.geometry import merged
from xscan.operators import DType, Operator


class Operand(NamedTuple):
    """An array that is an input, an output or a seed, and how it moves."""

    accessor: Accessor
    """That of the number of an element that lies first in memory."""
    numbers: tuple[int, ...]
    """How far past that each number of an element is."""
    strides: tuple[int, ...]
    """For each dimension of the sweep. Like the offsets, they count numbers."""
    leap: int = 0
    """A further move from one span of the axis to the next."""

    def moved(self, steps: int) -> "Operand":
        """Return the operand that starts some steps further along the axis."""
        offset = self.accessor.offset + steps * self.strides[-1]
        return self._replace(accessor=self.accessor._replace(offset=offset))

    @property
    def dense(self) -> bool:
        """Whether an element's numbers fill a block of memory, in any order."""
        return max(self.numbers) < len(self.numbers)


@dataclass(frozen=True)
class Sweep:
    """Like a `Geometry`, but by operand, so that passes can swap one operand for another."""

    operator: Operator
    shape: tuple[int, ...]
    """The axis comes last. The other dimensions are in no particular order."""
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    seeds: tuple[Operand, ...] = ()
    scans: bool = False
    exclusive: bool = False
    unreadable: int = 0
    """How many steps at the end have no input."""
    first_seed: int = 0
    """A span that starts before this step has no seed."""

    @classmethod
    def over(cls, geometry: Geometry, axes: Sequence[Loop]) -> "Sweep":
        """Return the reduction of the last of `axes`."""
        loops, accessors = (*geometry.batch, *axes), geometry.accessors
        if any(accessor.shift for accessor in accessors):
            raise UnsupportedError("the opencl backend takes no gradients, so it shifts no input")
        first_output = len(geometry.operator.inputs)
        ends = first_output, first_output + len(geometry.operator.outputs)
        kinds: list[list[Operand]] = [[], [], []]
        for block in geometry.blocks:
            first = min((accessors[at] for at in block), key=lambda accessor: accessor.offset)
            numbers = tuple(accessors[at].offset - first.offset for at in block)
            strides = tuple(loop.strides[block.start] for loop in loops)
            kinds[bisect(ends, block.start)].append(Operand(first, numbers, strides))
        inputs, outputs, seeds = map(tuple, kinds)
        return cls(geometry.operator, tuple(loop.size for loop in loops), inputs, outputs, seeds)

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The inputs, the outputs, then the seeds."""
        return self.inputs + self.outputs + self.seeds

    @property
    def stored(self) -> list[DType]:
        """The type of each number of the inputs that are in memory."""
        stored = (each for each in self.inputs if each.accessor.slot is not None)
        return [each.accessor.dtype for each in stored for _ in each.numbers]

    @property
    def axis(self) -> Loop:
        """The loop that is scanned or reduced."""
        return self._loop(-1)

    @property
    def reorders(self) -> bool:
        """Whether the elements of a line may be folded in any order."""
        return self.operator.commutes and not self.scans

    def memory_order(self) -> list[int]:
        """Return the dimensions from the slowest to the fastest in the largest array."""
        arrays = self.outputs if self.scans else self.inputs
        leader = max(arrays, key=self._extent)
        return sorted(range(len(self.shape)), key=lambda at: -abs(leader.strides[at]))

    def lines(self) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
        """Return the loops that lie outside the axis in memory, and those that lie inside it."""
        order = self.memory_order()
        if self.shape[-1] == 1:  # A map. Its tiles should cover the two fastest loops.
            loops = merged(map(self._loop, order))
            return loops[:-1], loops[-1:]
        place = order.index(len(order) - 1)
        return merged(map(self._loop, order[:place])), merged(map(self._loop, order[place + 1 :]))

    def _loop(self, at: int) -> Loop:
        return Loop(self.shape[at], tuple(operand.strides[at] for operand in self.operands))

    def _extent(self, operand: Operand) -> int:
        if operand.accessor.slot is None:
            return 0
        return prod(size for size, step in zip(self.shape, operand.strides, strict=True) if step)

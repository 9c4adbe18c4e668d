"""A sweep: one scan or reduction along one axis. Every schedule is a sequence of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop
from xscan.contract.geometry import merged
from xscan.operators import DType, Operator


class Operand(NamedTuple):
    """An input, output or seed, and how it moves."""

    accessor: Accessor
    strides: tuple[int, ...]
    """For each dimension of the sweep, in elements."""
    leap: int = 0
    """A further move from one span of the axis to the next."""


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
        loops, operator = (*geometry.batch, *axes), geometry.operator
        operands = tuple(
            Operand(accessor, tuple(loop.strides[number] for loop in loops))
            for number, accessor in enumerate(geometry.accessors)
        )
        inputs = len(operator.inputs)
        seeds = inputs + len(operator.outputs)
        shape = tuple(loop.size for loop in loops)
        return cls(operator, shape, operands[:inputs], operands[inputs:seeds], operands[seeds:])

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The inputs, the outputs, then the seeds."""
        return self.inputs + self.outputs + self.seeds

    @property
    def stored(self) -> list[DType]:
        """The types of the inputs that are in memory."""
        return [accessor.dtype for accessor, *_ in self.inputs if accessor.slot is not None]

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
        place = order.index(len(order) - 1)
        return merged(map(self._loop, order[:place])), merged(map(self._loop, order[place + 1 :]))

    def _loop(self, at: int) -> Loop:
        return Loop(self.shape[at], tuple(operand.strides[at] for operand in self.operands))

    def _extent(self, operand: Operand) -> int:
        if operand.accessor.slot is None:
            return 0
        return prod(size for size, step in zip(self.shape, operand.strides, strict=True) if step)

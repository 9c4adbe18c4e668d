"""A sweep: one scan or reduction along one axis. Every schedule is a sequence of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop
from xscan.contract.geometry import merged
from xscan.operators import Operator


class Walk(NamedTuple):
    """A track and how it moves."""

    track: Accessor
    strides: tuple[int, ...]
    """For each dimension of the sweep, in elements."""
    leap: int = 0
    """A further move from one span of the axis to the next."""


@dataclass(frozen=True)
class Sweep:
    """Like a `Geometry`, but by track, so that passes can swap one track for another."""

    operator: Operator
    shape: tuple[int, ...]
    """The axis comes last. The other dimensions are in no particular order."""
    inputs: tuple[Walk, ...]
    outputs: tuple[Walk, ...]
    seeds: tuple[Walk, ...] = ()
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
        walks = tuple(
            Walk(track, tuple(loop.strides[number] for loop in loops))
            for number, track in enumerate(geometry.accessors)
        )
        inputs = len(operator.inputs)
        seeds = inputs + len(operator.outputs)
        shape = tuple(loop.size for loop in loops)
        return cls(operator, shape, walks[:inputs], walks[inputs:seeds], walks[seeds:])

    @property
    def walks(self) -> tuple[Walk, ...]:
        """The inputs, the outputs, then the seeds."""
        return self.inputs + self.outputs + self.seeds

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
        return Loop(self.shape[at], tuple(walk.strides[at] for walk in self.walks))

    def _extent(self, walk: Walk) -> int:
        if walk.track.slot is None:
            return 0
        return prod(size for size, step in zip(self.shape, walk.strides, strict=True) if step)

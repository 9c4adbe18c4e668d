"""Scans and reductions that tiles do not suit, such as heavy operators': see `serial.cuh`."""

import struct
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xscan.contract import Geometry, Loop, ReduceGeometry, ScanGeometry
from xscan.contract.rounding import ceil_div
from xscan_cuda.fold import cost, direct
from xscan_cuda.fold.launch import Fold, Pass
from xscan_cuda.fold.operands import join
from xscan_cuda.runtime import Device

THREADS = 64
LEAST_STEPS, MOST_STEPS = 8, 64
"""In a run. Rounding errors grow with its length."""
_REGISTERS, _MOST_REGISTERS = 65536, 512
"""A thread spills what it needs beyond 255, and half as many threads then keep that in cache."""


class Policy(NamedTuple):
    """The constants of the kernels in this folder."""

    threads: int
    rank: int
    axes: int
    """How many of the loops, which come first, are scanned or reduced."""
    layouts: int
    wide: bool
    exclusive: bool


def scan(geometry: ScanGeometry, device: Device) -> Fold:
    """Schedule a scan."""
    runs = _Runs(geometry, [geometry.axis], device, geometry.readable, geometry.exclusive)
    passes = []
    if count := runs.totals:
        passes += runs.launches("totals", count)
        # The upper half of each 2 << level runs.
        halves = [
            (count >> level + 1 << level) + max(count % (2 << level) - (1 << level), 0)
            for level in range((count - 1).bit_length())
        ]
        passes += runs.launches("prefixes", *halves)
    return runs.fold([*passes, *runs.launches("rescan", runs.count)])


def reduce(geometry: ReduceGeometry, device: Device) -> Fold:
    """Schedule a reduction."""
    runs = _Runs(geometry, geometry.axes[::-1], device, prod(loop.size for loop in geometry.axes))
    levels = range((runs.count - 1).bit_length())
    pairs = [ceil_div(runs.count, 1 << level) // 2 for level in levels]
    passes = runs.launches("totals", runs.count) + runs.launches("pairs", *pairs)
    return runs.fold(passes + runs.launches("results", 1))


class _Runs:
    """Cuts lines into about as many runs as the device has threads at once."""

    def __init__(
        self,
        geometry: Geometry,
        axes: Sequence[Loop],
        device: Device,
        readable: int,
        exclusive: bool = False,
    ) -> None:
        loops, length = (*axes, *geometry.batch[::-1]), prod(loop.size for loop in axes)
        self._geometry, self._words = geometry, cost.state_words(geometry.operator)
        registers = min(32 + 4 * self._words, _MOST_REGISTERS)
        threads = device.multiprocessors * (_REGISTERS // (registers * THREADS) * THREADS)
        steps = ceil_div(length, max(threads // geometry.lines, 1))
        self._steps = min(max(steps, LEAST_STEPS), MOST_STEPS)
        self.count = ceil_div(length, self._steps)
        # Nothing follows the last run of a scan, so its total is of no use.
        scans = isinstance(geometry, ScanGeometry)
        self.totals, self._file = self.count - scans, f"serial/{'scan' if scans else 'reduce'}.cu"
        operands = join(geometry.operator, geometry.accessors, loops)
        self._program, layouts, wide, grid = direct.address(
            geometry.operator, operands, loops, device
        )
        self._policy = Policy(THREADS, len(loops), len(axes), layouts, wide, exclusive)
        sizes = geometry.lines, length, readable, self._steps, self.totals * geometry.lines
        self._shape = grid + struct.pack("5q", *sizes)

    def launches(self, name: str, *counts: int) -> list[Pass]:
        """Return a launch of a kernel for each level, given its threads for each line."""
        kernel = self._program.kernel(self._file, name, self._policy, len(self._shape) + 16)
        lines, passes = self._geometry.lines, []
        for level, count in enumerate(counts):
            shape = self._shape + struct.pack("2q", count * lines, level)
            blocks = ceil_div(count * lines, THREADS)
            passes.append(Pass(kernel, self._program.slots, blocks, shape))
        return passes

    def fold(self, passes: Sequence[Pass]) -> Fold:
        """Return the whole launch."""
        geometry = self._geometry
        schedule = f"{self.count * geometry.lines:,} serial runs of {self._steps} steps"
        scratch_bytes = 4 * self._words * self.totals * geometry.lines
        return Fold(passes, schedule, geometry.parameters, scratch_bytes)

"""Runs a schedule: writes and compiles each pass's kernel, and hands its tiles to the pool."""

import struct
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from xscan.contract.once import lazy_property
from xscan.contract.rounding import ceil_div
from xscan_numpy import pool
from xscan_numpy.entry import compiled, source
from xscan_numpy.fold.schedule import Schedule
from xscan_numpy.fold.states import Fold
from xscan_numpy.fold.tiles import Arguments, Pass, Variant
from xscan_numpy.fold.tiling import cost
from xscan_numpy.ir import Function
from xscan_numpy.reduce import kernel as reduce
from xscan_numpy.scan import kernel as scan

_LEAST_GRAIN, _MOST_GRAIN = 1 << 19, 1 << 24
"""The work that a thread claims at once, in elements times their cost.

Less than the first is not worth waking a thread for. The second spans several huge pages, so that
threads seldom fault on the same one.
"""
_CLAIMS_PER_THREAD = 8


class _Kernel(NamedTuple):
    variant: Variant

    def write(self, f: Function) -> None:
        words, start, stop, _ = f.parameters
        arguments = Arguments(f, self.variant, words)
        kernel = scan if self.variant.scans else reduce
        with f.loop(start, stop) as task:
            body = kernel.across if self.variant.across else kernel.along
            body(Fold(f, self.variant, arguments.parameters), arguments.tile(task))


class _Step:
    """A pass, with all that its calls share."""

    def __init__(self, each: Pass) -> None:
        self.kernel = compiled(_Kernel(each.variant))
        # A position has no buffer, and takes the last slot's word for nothing.
        self.slots = [-2 if accessor.slot is None else accessor.slot for accessor in each.accessors]
        self.pack = struct.Struct(f"{len(self.slots)}Q").pack
        self.table, self.tiles = each.table(), each.tiles
        work = prod(split.step for split in each.splits) * cost(each.variant.operator)
        self.least, self.most = ceil_div(_LEAST_GRAIN, work), ceil_div(_MOST_GRAIN, work)

    def share(self, arguments: bytes) -> None:
        even = self.tiles // (_CLAIMS_PER_THREAD * pool.threads())
        pool.run(self.kernel, arguments, self.tiles, min(max(even, self.least), self.most))


class FoldLaunch:
    """The `Launch` of a scan or a reduction."""

    def __init__(self, schedule: Schedule, parameters: Sequence[int]) -> None:
        self._passes, self.scratch_bytes = schedule
        self._parameters = parameters

    @property
    def source(self) -> str:
        """The LLVM IR of each pass."""
        return "\n".join(source(_Kernel(each.variant)) for each in self._passes)

    @property
    def schedule(self) -> str:
        """The passes, for a person to read."""
        return "; then ".join(map(_describe, self._passes))

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        """Run the passes in turn."""
        scalars = b""
        for slot in self._parameters:
            scalars += buffers[slot].tobytes().ljust(8, b"\0")
        address = [*buffers, scratch].__getitem__
        for step in self._steps:
            arguments = step.pack(*map(address, step.slots)) + scalars + step.table
            if step.tiles <= step.least:
                step.kernel(arguments, 0, step.tiles, 0)
            else:
                step.share(arguments)

    @lazy_property
    def _steps(self) -> list[_Step]:
        return [_Step(each) for each in self._passes]


def _describe(each: Pass) -> str:
    variant, (lines, axis, repeats) = each.variant, each.splits
    return (
        f"{'scan' if variant.scans else 'reduce'} {each.tiles:,} tiles of "
        f"{lines.step:,} lines by {axis.step * repeats.step:,}, "
        f"{variant.lanes} lanes {'across the lines' if variant.across else 'along the axis'}"
    )

"""Runs a schedule: compiles each pass's kernel, and hands its tiles to the pool."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from xscan.contract import Accessor
from xscan.contract.rounding import ceil_div
from xscan_numpy import pool
from xscan_numpy.entry import Variant, compiled, source

SCRATCH = -1
"""The slot of the accessors that lie in scratch memory."""
_NOWHERE = -2
"""That of a position, whose address is zero."""

_LEAST_GRAIN, _MOST_GRAIN = 1 << 19, 1 << 24
"""The work that a thread claims at once, in elements times their cost.

Less than the first is not worth waking a thread for. The second spans several huge pages, so that
threads seldom fault on the same one.
"""


class Pass(Protocol):
    """One kernel, run over all its tiles. `str` describes it to a person.

    Its arguments are 64-bit words: each accessor's buffer, the parameters, and then the table.
    """

    @property
    def variant(self) -> Variant:
        """What is compiled."""

    @property
    def accessors(self) -> Sequence[Accessor]:
        """What is read and written."""

    @property
    def tiles(self) -> int:
        """The number of tasks."""

    @property
    def work(self) -> int:
        """A tile's elements times their cost."""

    def table(self) -> bytes:
        """Return the part of the arguments that is the same for every call."""


class Schedule(NamedTuple):
    """The passes in order, and the scratch memory that they share."""

    passes: tuple[Pass, ...]
    scratch_bytes: int
    workers: int | None = None
    """A bound on the threads, if each has scratch memory of its own."""


class _Step:
    """A pass, with all that its calls share."""

    def __init__(self, each: Pass) -> None:
        self.kernel = compiled(each.variant)
        self.slots = [
            _NOWHERE if accessor.slot is None else accessor.slot for accessor in each.accessors
        ]
        self.pack = struct.Struct(f"{len(self.slots)}Q").pack
        self.table, self.tiles, work = each.table(), each.tiles, each.work
        self.least, self.most = ceil_div(_LEAST_GRAIN, work), ceil_div(_MOST_GRAIN, work)


class FoldLaunch:
    """The `Launch` of a scan, a reduction or a map."""

    def __init__(self, schedule: Schedule, parameters: Sequence[int]) -> None:
        self._passes, self.scratch_bytes, self._workers = schedule
        self._parameters = parameters
        self._steps: list[_Step] = []

    @property
    def source(self) -> str:
        """The LLVM IR of each pass."""
        return "\n".join(source(each.variant) for each in self._passes)

    @property
    def schedule(self) -> str:
        """The passes, for a person to read."""
        return "; then ".join(map(str, self._passes))

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        """Run the passes in turn."""
        scalars = b""
        for slot in self._parameters:
            scalars += buffers[slot].tobytes().ljust(8, b"\0")
        address = [*buffers, 0, scratch].__getitem__
        for step in self._steps or self._compile():
            arguments = step.pack(*map(address, step.slots)) + scalars + step.table
            if step.tiles <= step.least:
                step.kernel(arguments, 0, step.tiles, 0)
            else:
                pool.run(step.kernel, arguments, step.tiles, step.least, self._workers, step.most)

    def _compile(self) -> list[_Step]:
        self._steps = [_Step(each) for each in self._passes]
        return self._steps

"""From a geometry to passes: pure functions of the geometry and the device's limits.

OpenCL promises no progress between work-groups, so none waits for another. A line that is too long
for one group is cut into spans. A reduction then reduces the spans' totals; a scan scans them, and
carries each into its span. Either step may have to be cut again.
"""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop, ReduceGeometry, ScanGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators.dtypes import ITEMSIZE, DType
from xscan_opencl.device import Limits
from xscan_opencl.fold import serial, tiled
from xscan_opencl.fold.sweep import Operand, Sweep
from xscan_opencl.fold.tiling import Tiling
from xscan_opencl.launch import SCRATCH

_ALIGNMENT = 16


class Pass(NamedTuple):
    """One kernel launch."""

    sweep: Sweep
    tiling: Tiling

    @property
    def spans(self) -> int:
        """The number of groups along each line."""
        return ceil_div(self.sweep.shape[-1], self.tiling.span)

    @property
    def shares(self) -> int:
        """The number of spans of blocks of lines."""
        return self.spans * self.tiling.lines.blocks

    @property
    def groups(self) -> int:
        """The number of work-groups."""
        return ceil_div(self.shares, self.tiling.group_size if self.tiling.serial else 1)

    def __str__(self) -> str:
        sweep, tiling = self
        kind = "reduce" if not sweep.scans else "scan" if sweep.shape[-1] > 1 else "map"
        tile = f"{tiling.lines.height} x {tiling.span} x {tiling.lines.width} elements"
        items = f"{self.groups:,} x {tiling.group_size} work-items"
        return f"{kind} in {items}, {tile} {'each' if tiling.serial else 'a group'}"


@dataclass
class Schedule:
    """Passes that run one after another, and the scratch memory between them."""

    limits: Limits
    passes: list[Pass] = field(default_factory=list)
    scratch_bytes: int = 0

    def add_scan(self, sweep: Sweep) -> None:
        """Append the passes of a scan."""
        whole = self._pass(sweep)
        if whole.spans == 1:
            self.passes.append(whole)
            return
        operator, (*lines, _) = sweep.operator, sweep.shape
        totals = self.allocate_states(sweep, whole.spans)
        head = Sweep(
            replace(operator.unfinished(), seed=None),
            (*lines, (whole.spans - 1) * whole.tiling.span),  # No span follows the last.
            sweep.inputs,
            _by_span(totals),
        )
        self.passes.append(self._pass(head, whole.tiling.span))

        # With a seed, the carries are the totals' exclusive scan. With none, the first span has
        # no carry, and the others find theirs one place back in the inclusive scan.
        seeded = operator.seed is not None
        between = operator.resumed().unfinished()
        shape = (*lines, whole.spans if seeded else whole.spans - 1)
        self.add_scan(Sweep(between, shape, totals, totals, sweep.seeds, True, seeded, int(seeded)))
        carries = _by_span(totals, start=0 if seeded else -1)
        last = replace(sweep, operator=operator.carried(), seeds=carries, first_seed=1 - seeded)
        self.passes.append(self._pass(last, whole.tiling.span))

    def add_reduction(self, sweep: Sweep, axes: int) -> None:
        """Append the passes that reduce the last `axes` dimensions, the last one first."""
        if sweep.operator.commutes:
            sweep = _longest_last(sweep, axes)
        whole = self._pass(sweep)
        if whole.spans == 1 and axes == 1:
            self.passes.append(whole)
            return
        operator, totals = sweep.operator, self.allocate_states(sweep, whole.spans)
        head = replace(sweep, operator=operator.unfinished(), outputs=_by_span(totals))
        self.passes.append(self._pass(head, whole.tiling.span))
        rest = Sweep(operator.resumed(), (*sweep.shape[:-1], whole.spans), totals, sweep.outputs)
        if whole.spans == 1:
            rest, axes = _permuted(rest, list(range(len(rest.shape) - 1))), axes - 1
        self.add_reduction(rest, axes)

    def _pass(self, sweep: Sweep, span: int | None = None) -> Pass:
        if self.limits.cpu:
            return Pass(sweep, serial.tile(sweep, self.limits, span))
        tile = tiled.tile if tiled.suits(sweep.operator) else serial.tile_for_gpu
        return Pass(sweep, tile(sweep, self.limits, span))

    def allocate(self, dtype: DType, count: int) -> Accessor:
        """Make room for an array."""
        accessor = Accessor(SCRATCH, dtype, self.scratch_bytes // ITEMSIZE[dtype], _ALIGNMENT)
        self.scratch_bytes += round_up(count * ITEMSIZE[dtype], _ALIGNMENT)
        return accessor

    def allocate_states(self, sweep: Sweep, spans: int) -> tuple[Operand, ...]:
        """Make room for a state for each span: an array for each run of members of one type."""
        shape = (*sweep.shape[:-1], spans)
        strides, count = [0] * len(shape), 1
        for at in reversed(sweep.memory_order()):
            strides[at] = count
            count *= shape[at]
        operands = []
        for dtype, members in groupby(sweep.operator.state):
            size = len(list(members))
            accessor = self.allocate(dtype, count * size)
            operands.append(Operand(accessor, tuple(range(size)), tuple(size * s for s in strides)))
        return tuple(operands)


def schedule_for(geometry: Geometry, limits: Limits) -> Schedule:
    """Return the passes of a scan, a reduction or a map."""
    schedule = Schedule(limits)
    if isinstance(geometry, ScanGeometry):
        sweep, past = Sweep.over(geometry, [geometry.axis]), geometry.axis.size - geometry.readable
        schedule.add_scan(replace(sweep, scans=True, exclusive=geometry.exclusive, unreadable=past))
    elif isinstance(geometry, ReduceGeometry):
        schedule.add_reduction(Sweep.over(geometry, geometry.axes), len(geometry.axes))
    else:
        once = Loop(1, (0,) * len(geometry.accessors))
        schedule.add_scan(replace(Sweep.over(geometry, [once]), scans=True))
    return schedule


def _by_span(totals: tuple[Operand, ...], start: int = 0) -> tuple[Operand, ...]:
    """Return operands that stand still within a span, at the total `start` places from its own."""
    return tuple(
        each.moved(start)._replace(strides=(*each.strides[:-1], 0), leap=each.strides[-1])
        for each in totals
    )


def _longest_last(sweep: Sweep, axes: int) -> Sweep:
    """Take first the axis that leaves the fewest totals, unless one nearer in memory will do."""
    order = list(range(len(sweep.shape)))
    chosen = max(reversed(order[-axes:]), key=lambda at: min(sweep.shape[at], 1024))
    order.append(order.pop(chosen))
    return _permuted(sweep, order)


def _permuted(sweep: Sweep, order: list[int]) -> Sweep:
    def select(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return tuple(
            each._replace(strides=tuple(each.strides[at] for at in order)) for each in operands
        )

    shape = tuple(sweep.shape[at] for at in order)
    return Sweep(sweep.operator, shape, select(sweep.inputs), select(sweep.outputs))

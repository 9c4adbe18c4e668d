"""From a geometry to passes: pure functions of the geometry and the device's limits.

OpenCL promises no progress between work-groups, so none waits for another. A line that is too long
for one group is cut into spans. A reduction then reduces the spans' totals; a scan scans them, and
carries each into its span. Either step may have to be cut again.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, ReduceGeometry, ScanGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators.dtypes import ITEMSIZE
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
    def groups(self) -> int:
        """The number of work-groups."""
        return self.spans * self.tiling.lines.groups

    def __str__(self) -> str:
        tiling, kind = self.tiling, "scan" if self.sweep.scans else "reduce"
        tile = f"{tiling.lines.height} x {tiling.span} x {tiling.lines.width}"
        items = f"{self.groups:,} x {tiling.group_size}"
        return f"{kind} in {items} work-items, {tile} elements a group"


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
        totals = self._allocate_states(sweep, whole.spans)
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
        operator, totals = sweep.operator, self._allocate_states(sweep, whole.spans)
        head = replace(sweep, operator=operator.unfinished(), outputs=_by_span(totals))
        self.passes.append(self._pass(head, whole.tiling.span))
        rest = Sweep(operator.resumed(), (*sweep.shape[:-1], whole.spans), totals, sweep.outputs)
        if whole.spans == 1:
            rest, axes = _permuted(rest, list(range(len(rest.shape) - 1))), axes - 1
        self.add_reduction(rest, axes)

    def _pass(self, sweep: Sweep, span: int | None = None) -> Pass:
        return Pass(sweep, (serial if self.limits.cpu else tiled).tile(sweep, self.limits, span))

    def _allocate_states(self, sweep: Sweep, spans: int) -> tuple[Operand, ...]:
        """Make room for a state for each span: an array for each member, in the input's order."""
        shape = (*sweep.shape[:-1], spans)
        strides, count = [0] * len(shape), 1
        for at in reversed(sweep.memory_order()):
            strides[at] = count
            count *= shape[at]
        operands = []
        for dtype in sweep.operator.state:
            accessor = Accessor(SCRATCH, dtype, self.scratch_bytes // ITEMSIZE[dtype], _ALIGNMENT)
            operands.append(Operand(accessor, tuple(strides)))
            self.scratch_bytes += round_up(count * ITEMSIZE[dtype], _ALIGNMENT)
        return tuple(operands)


def schedule_for(geometry: Geometry, limits: Limits) -> Schedule:
    """Return the passes of a scan or a reduction."""
    schedule = Schedule(limits)
    if isinstance(geometry, ScanGeometry):
        sweep, past = Sweep.over(geometry, [geometry.axis]), geometry.axis.size - geometry.readable
        schedule.add_scan(replace(sweep, scans=True, exclusive=geometry.exclusive, unreadable=past))
    elif isinstance(geometry, ReduceGeometry):
        schedule.add_reduction(Sweep.over(geometry, geometry.axes), len(geometry.axes))
    return schedule


def _by_span(totals: tuple[Operand, ...], start: int = 0) -> tuple[Operand, ...]:
    """Return operands that stand still within a span, at the total `start` places from its own."""
    return tuple(
        Operand(accessor._replace(offset=accessor.offset + start * leap), (*strides, 0), leap)
        for accessor, (*strides, leap), _ in totals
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
            Operand(own, tuple(strides[at] for at in order)) for own, strides, _ in operands
        )

    shape = tuple(sweep.shape[at] for at in order)
    return Sweep(sweep.operator, shape, select(sweep.inputs), select(sweep.outputs))

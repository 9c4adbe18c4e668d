"""Scans and reductions by groups and windows, for any operator.

All three work on levels. Each line is cut into short runs of equal length, whose totals are a
shorter line, and so on up. So the work is divided evenly however the groups fall, and rounding
errors grow with the logarithm of a group's length. Labels are sorted first, and become offsets.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from xscan.contract import Accessor
from xscan.contract.groups import ByWindow, GroupGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan_opencl.device import Limits
from xscan_opencl.fold.program import step
from xscan_opencl.fold.schedule import Pass, Schedule
from xscan_opencl.fold.sweep import Operand, Sweep
from xscan_opencl.fold.tiling import Lines, Tiling, held_bytes
from xscan_opencl.groups.index import Index
from xscan_opencl.launch import SCRATCH, Plan, Step


class Policy(NamedTuple):
    """The tuning of the kernels of runs.h."""

    runs: tuple[int, ...] = (15, 9, 5, 3, 2, 1)  # The longest that fits a window and these two:
    run_bytes: int = 256  # What a run's elements, states or outputs may take in registers.
    run_operations: int = 1536  # What its lifts and finishes may take, unrolled.
    inlined: int = 96  # A `combine` of more operations is called, so that it is compiled once.
    shortest_run: int = 3  # Whatever those say: each level must be much shorter than the last.
    direct: int = 4  # A group of up to this many runs is reduced without the level above.
    group_size: int = 128
    staged_group_size: int = 32
    shortest_staged: int = 16  # A line of fewer runs would leave most of its group idle.


POLICY = Policy()


def plan(geometry: GroupGeometry, limits: Limits) -> Plan:
    """Plan a scan or a reduction by any grouping."""
    levels, sweep, by = (
        _Levels(geometry, limits),
        Sweep.over(geometry, [geometry.axis]),
        geometry.by,
    )
    if isinstance(by, ByWindow):
        levels.add_windows(sweep, -by.behind, by.behind + 1 + by.ahead, geometry.axis.size)
    else:
        index = Index(geometry, levels.run, levels.memory, levels.steps)
        if geometry.scans:
            sweep = replace(sweep, scans=True, exclusive=geometry.exclusive)
            tables = {**index.tables, "CUTS": index.cuts(geometry.reverse)}
            levels.add_scan(sweep, index, tables, geometry.reverse)
        else:
            levels.add_reduction(sweep, index, by.groups)
    scratch = levels.memory.scratch_bytes
    read = [each.accessor for each in sweep.inputs] + [geometry.index]
    written = [each.accessor.slot for each in sweep.outputs] + [SCRATCH] * bool(scratch)
    return Plan(
        levels.steps,
        f"{len(levels.steps)} kernels, on levels of runs of {levels.run}",
        [own.slot for own in read if own is not None and own.slot is not None],
        [slot for slot in written if slot is not None],
        scratch,
    )


class _Levels:
    """Gathers the steps of one plan."""

    def __init__(self, geometry: GroupGeometry, limits: Limits) -> None:
        operator = geometry.operator
        self.memory, self._limits, self._parameters = Schedule(limits), limits, geometry.parameters
        self.steps: list[Step] = []
        self._held = max(map(held_bytes, (operator.inputs, operator.state, operator.outputs)))
        operations = len(operator.lift.nodes) + len(operator.finish.nodes)
        most = min(POLICY.run_bytes // self._held, POLICY.run_operations // operations)
        self.run = _run_within(max(most, POLICY.shortest_run))

    def add_windows(self, sweep: Sweep, first: int, width: int, count: int) -> None:
        """Append the steps of `count` windows, the first of which starts at position `first`."""
        size = _run_within(min(self.run, width))
        (whole, rest), first_run = divmod(width - size, size), first // size
        runs = ceil_div(first + count, size) - first_run
        if whole:
            above = self._add_totals(sweep)
            above = replace(above, outputs=self.memory.allocate_states(sweep, runs))
            self.add_windows(above, first_run + 1, whole, runs)
            sweep = _seeded(sweep, above.outputs)
        numbers = {"FIRST": first, "COUNT": count, "FIRST_RUN": first_run}
        self._add("window.cl", sweep, runs, {}, False, size, WHOLE=whole, REST=rest, **numbers)

    def add_scan(
        self, sweep: Sweep, index: Index, tables: Mapping[str, Accessor], reverse: bool = False
    ) -> None:
        """Append the steps of a scan that starts again at each of its tables' `CUTS`."""
        runs = ceil_div(sweep.shape[-1], self.run)
        if runs > 1:
            above = replace(self._add_totals(sweep, None, tables, reverse), scans=True)
            self.add_scan(above, index, {"CUTS": index.cuts_above(tables["CUTS"], runs)})
            sweep = _seeded(sweep, above.outputs)
        self._add("scan.cl", sweep, runs, tables, reverse)

    def add_reduction(self, sweep: Sweep, index: Index, groups: int) -> None:
        """Append the steps of every level of totals, and of each group's reduction from them."""
        lengths = [sweep.shape[-1]]
        while lengths[-1] > POLICY.direct * self.run:
            lengths.append(ceil_div(lengths[-1], self.run))
        totals = self.memory.allocate_states(sweep, sum(lengths[1:]))
        level, tables, start = sweep, index.tables, 0
        for length in lengths[1:]:
            level = self._add_totals(level, tuple(each.moved(start) for each in totals), tables)
            tables, start = {}, start + length
        offsets, stride = index.offsets()
        tables = {**index.tables, "OFFSETS": offsets}
        self._add(
            "reduce.cl", _seeded(sweep, totals) if start else sweep, groups, tables, STRIDE=stride
        )

    def _add_totals(
        self,
        sweep: Sweep,
        totals: tuple[Operand, ...] | None = None,
        tables: Mapping[str, Accessor] = {},
        reverse: bool = False,
    ) -> Sweep:
        """Append the step that makes the next level, and return a sweep of that, in place."""
        operator, runs = sweep.operator.unfinished(), ceil_div(sweep.shape[-1], self.run)
        totals = totals or self.memory.allocate_states(sweep, runs)
        self._add(
            "totals.cl", Sweep(operator, sweep.shape, sweep.inputs, totals), runs, tables, reverse
        )
        return Sweep(operator.resumed(), (*sweep.shape[:-1], runs), totals, totals)

    def _add(
        self,
        file: str,
        sweep: Sweep,
        runs: int,
        tables: Mapping[str, Accessor],
        reverse: bool = False,
        run: int | None = None,
        **numbers: int,
    ) -> None:
        """Append a kernel that has `runs` work-items for each line."""
        limits, (*batch, length), (outside, inside) = self._limits, sweep.shape, sweep.lines()
        group_size = min(POLICY.staged_group_size, limits.group_size)
        staged = (
            not (limits.cpu or inside or file == "reduce.cl") and runs >= POLICY.shortest_staged
        )
        staged &= group_size * self.run * self._held <= limits.local_bytes * 7 // 8
        if staged:
            runs = round_up(runs, group_size)
        else:
            group_size = min(POLICY.group_size, limits.group_size)
        inlined = len(sweep.operator.combine.nodes) <= POLICY.inlined
        constants = {
            "RUN": run or self.run,
            "DIRECT": POLICY.direct * self.run,
            "STAGED": staged,
            "REVERSE": reverse,
            "INLINED": inlined,
            "SHORTCUTS": inlined and not limits.cpu,
        }
        lines = Lines.cut(sweep, outside, inside, 1, 1)
        tiling = Tiling(
            f"groups/{file}", group_size, constants, not limits.cpu, lines, 1, serial=True
        )
        work = Pass(replace(sweep, shape=(*batch, runs)), tiling)
        self.steps.append(
            step(work, self._parameters, limits, tables, {"LENGTH": length, **numbers})
        )


def _run_within(most: int) -> int:
    return next(run for run in POLICY.runs if run <= most)


def _seeded(sweep: Sweep, seeds: tuple[Operand, ...]) -> Sweep:
    return replace(sweep, operator=sweep.operator.carried(), seeds=seeds)

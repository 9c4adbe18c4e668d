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
    direct_if_short: int = 16  # Likewise where the mean group is no longer than a run.
    group_size: int = 128
    staged_peers: tuple[int, ...] = (128, 32)  # The first that a line fills, or else the last.
    fills: int = 4  # How often it must, so that its last work-group wastes little.
    shortest_staged: int = 16  # A line of fewer runs would leave most of its group idle.
    sharing_peers: int = 256  # Of a staged line, if a window spans more runs than the usual.
    sharing_lanes: tuple[int, ...] = (32, 16, 8)  # Otherwise, among that many work-items.


POLICY = Policy()


class _Peers(NamedTuple):
    """A work-group that has some successive runs of each of `lanes` neighbouring lines."""

    runs: int
    lanes: int = 1
    share_totals: bool = False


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
        sharing = self._sharing(sweep, runs, whole) if whole else None
        if whole and not sharing:
            above = self._add_totals(sweep)
            above = replace(above, outputs=self.memory.allocate_states(sweep, runs))
            self.add_windows(above, first_run + 1, whole, runs)
            sweep = _seeded(sweep, above.outputs)
        numbers = {"FIRST": first, "COUNT": count, "FIRST_RUN": first_run}
        numbers |= {"WHOLE": whole, "REST": rest, "RUNS": ceil_div(sweep.shape[-1], size)}
        peers = sharing or self._staging(sweep, runs)
        self._add("window.cl", sweep, runs, peers, {}, numbers, RUN=size)

    def add_scan(
        self, sweep: Sweep, index: Index, tables: Mapping[str, Accessor], reverse: bool = False
    ) -> None:
        """Append the steps of a scan that starts again at each of its tables' `CUTS`."""
        runs = ceil_div(sweep.shape[-1], self.run)
        if runs > 1:
            above = replace(self._add_totals(sweep, None, tables, reverse), scans=True)
            self.add_scan(above, index, {"CUTS": index.cuts_above(tables["CUTS"], runs)})
            sweep = _seeded(sweep, above.outputs)
        self._add("scan.cl", sweep, runs, self._staging(sweep, runs), tables, REVERSE=reverse)

    def add_reduction(self, sweep: Sweep, index: Index, groups: int) -> None:
        """Append the steps of every level of totals, and of each group's reduction from them."""
        lengths = [length := sweep.shape[-1]]
        are_short = not self._limits.cpu and length <= groups * self.run
        direct = self.run * (POLICY.direct_if_short if are_short else POLICY.direct)
        while lengths[-1] > direct:
            lengths.append(ceil_div(lengths[-1], self.run))
        totals = self.memory.allocate_states(sweep, sum(lengths[1:]))
        level, tables, start = sweep, index.tables, 0
        staging = lengths[1:] and self._staging(sweep, lengths[1])
        if staging and are_short and "ORDER" not in tables:
            tables = {"WANTED": index.long_groups(staging.runs * self.run, direct)}
        for length in lengths[1:]:
            level = self._add_totals(level, tuple(each.moved(start) for each in totals), tables)
            tables, start = {}, start + length
        offsets, stride = index.offsets()
        tables = {**index.tables, "OFFSETS": offsets}
        sweep = _seeded(sweep, totals) if start else sweep
        self._add("reduce.cl", sweep, groups, None, tables, {"STRIDE": stride}, DIRECT=direct)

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
        folding = Sweep(operator, sweep.shape, sweep.inputs, totals)
        self._add("totals.cl", folding, runs, self._staging(folding, runs), tables, REVERSE=reverse)
        return Sweep(operator.resumed(), (*sweep.shape[:-1], runs), totals, totals)

    def _staging(self, sweep: Sweep, runs: int) -> _Peers | None:
        """Return the work-groups that stage a line, if it needs that and they have room."""
        limits, (_, inside) = self._limits, sweep.lines()
        if limits.cpu or inside or runs < POLICY.shortest_staged:
            return None
        *larger, least = (min(count, limits.group_size) for count in POLICY.staged_peers)
        counts = *(count for count in larger if POLICY.fills * count <= runs), least
        return next((each for each in map(_Peers, counts) if self._fits(each)), None)

    def _sharing(self, sweep: Sweep, runs: int, whole: int) -> _Peers | None:
        """Return work-groups that read all the `whole` runs of their windows, if there are any."""
        (_, inside), most = sweep.lines(), POLICY.sharing_peers
        shapes = []
        if staging := self._staging(sweep, runs):
            shapes = [(staging.runs, 1)] + [(most, 1)] * (POLICY.fills * most <= runs)
        elif inside and not self._limits.cpu and runs >= POLICY.shortest_staged:
            shapes = [(most // n, n) for n in POLICY.sharing_lanes if n <= inside[-1].size]
        choices = (_Peers(count, lanes, True) for count, lanes in shapes if whole < count)
        return next(filter(self._fits, choices), None)

    def _fits(self, peers: _Peers) -> bool:
        """Return whether the device has room for a work-group, and for its `Shared`."""
        limits, size = self._limits, peers.runs * peers.lanes
        held = self._held * max(self.run * (peers.lanes == 1), 4 * peers.share_totals)
        return size <= limits.group_size and size * held <= limits.local_bytes * 7 // 8

    def _add(
        self,
        file: str,
        sweep: Sweep,
        runs: int,
        peers: _Peers | None,
        tables: Mapping[str, Accessor],
        numbers: Mapping[str, int] = {},
        **own_constants: int,
    ) -> None:
        """Append a kernel that has `runs` work-items for each line."""
        limits, (*batch, length), (outside, inside) = self._limits, sweep.shape, sweep.lines()
        count, lanes, share_totals = peers or _Peers(1)
        group_size = count * lanes if peers else min(POLICY.group_size, limits.group_size)
        inlined = len(sweep.operator.combine.nodes) <= POLICY.inlined
        constants = {
            "RUN": self.run,
            "STAGED": peers is not None and lanes == 1,
            "SHARED": share_totals,
            "LANES": lanes,
            "REVERSE": False,
            "INLINED": inlined,
            "SHORTCUTS": inlined and not limits.cpu,
            **own_constants,
        }
        lines, span = Lines.cut(sweep, outside, inside, 1, lanes), 1 if lanes == 1 else count
        tiling = Tiling(
            f"groups/{file}", group_size, constants, not limits.cpu, lines, span, lanes == 1
        )
        work = Pass(replace(sweep, shape=(*batch, round_up(runs, count))), tiling)
        self.steps.append(
            step(work, self._parameters, limits, tables, {"LENGTH": length, **numbers})
        )


def _run_within(most: int) -> int:
    return next(run for run in POLICY.runs if run <= most)


def _seeded(sweep: Sweep, seeds: tuple[Operand, ...]) -> Sweep:
    return replace(sweep, operator=sweep.operator.carried(), seeds=seeds)

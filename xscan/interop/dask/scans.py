"""Scans over blocks: each is reduced to a carry, and then scanned from those of all before it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xscan.contract import Array, ScanProblem
from xscan.interop.dask.chunks import (
    Argument,
    Block,
    Index,
    Span,
    blocks,
    chunks_of,
)
from xscan.interop.dask.folds import Fold, members, replaced, results_of
from xscan.interop.dask.operators import continuing, precise
from xscan.interop.dask.passes import Pass, State, along
from xscan.interop.dask.tasks import Key, Tasks


def scan(tasks: Tasks, problem: ScanProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a scan."""
    fold, axis = Fold(tasks, problem, operands), problem.axis
    scanner, step = _Scanner.of(fold), -1 if problem.reverse else 1
    lines: dict[Index, dict[Index, list[Argument]]] = defaultdict(dict)
    for index, block in blocks(fold.grid):
        lines[replaced(index, {axis}, 0)][index] = fold.arguments(block)
    scanned: dict[Index, Key] = {}
    for line in lines.values():
        first, *others = list(line)[::step]
        totals = [tasks.read("total", scanner.total, *line[each]) for each in [first, *others][:-1]]
        scanned[first] = tasks.read("scan", scanner.first, *line[first])
        for index, carries in zip(others, tasks.prefixes(scanner.join, totals), strict=True):
            scanned[index] = tasks.read("scan", scanner.scan, *line[index], *carries)
    chunks = chunks_of(fold.grid)
    chunks[axis][min(step, 0)] += problem.include_initial
    for _ in problem.results:
        tasks.result(chunks, scanned)


@dataclass(frozen=True)
class _Scanner:
    """What the tasks of a scan run.

    A carry is the total of some blocks and, if the scan has a seed, their total after the seed.
    Every block has both, since any may turn out to be the first that is not empty.
    """

    axis: int
    flips: bool
    first: Pass
    unreached: Pass
    """For a later block, if all before it are empty."""
    reached: Pass
    totaller: Pass
    joiner: Pass
    seeder: Pass | None

    @classmethod
    def of(cls, fold: Fold) -> "_Scanner":
        problem, axis, operator = fold.problem, fold.problem.axis, fold.problem.operator
        flips = problem.reverse and not operator.commutes
        later = replace(problem, include_initial=False)
        seeds = members(precise(operator), replaced(problem.shape, {axis}, 1), fold.arrays)
        seeding = precise(operator).resumed().unfinished()
        seeded = replace(later, results=results_of(seeding), element_ndims=())
        seeded = replace(seeded, exclusive=False, reverse=False)
        return cls(
            axis,
            flips,
            fold.bound(problem),
            fold.bound(later),
            fold.bound(replace(later, operator=continuing(operator), seeds=seeds)),
            fold.totaller((axis,), [axis] * flips),
            fold.joiner((axis,)),
            operator.seed and fold.bound(fold.on_states(seeded, seeding, fold.arrays)),
        )

    def total(self, arrays: Sequence[Array], block: list[Any]) -> list[State]:
        """Return a block's carry."""
        if self.flips:
            arrays = [np.flip(x, self.axis) for x in arrays]
            if block and (size := block[self.axis].size):
                block[self.axis] = Span(1 - size - block[self.axis].start, size)
        total = self.totaller.total(arrays, block)
        if self.seeder is None:
            return [total]
        return [total, self.seeder([*along(arrays, self.axis, slice(1)), *total])]

    def join(self, *carries: list[State]) -> list[State]:
        """Return the carry of several runs of blocks."""
        first, *others = [carry for carry in carries if carry[0][0].size] or carries[:1]
        later = [carry[0] for carry in others]
        return [self.joiner.join(total, *later) for total in first] if later else first

    def scan(self, arrays: Sequence[Array], block: Block, *carries: list[State]) -> State:
        """Scan a block that is not the first."""
        state = self.join(*carries)[-1]
        if not state[0].size:
            return self.unreached(arrays, block)
        return self.reached([*arrays, *state], block)

"""Reductions over blocks: each is reduced to the operator's state, and the states are joined."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from xscan.contract import ReduceProblem
from xscan.interop.dask.chunks import (
    Index,
    Span,
    blocks,
    chunks_of,
)
from xscan.interop.dask.folds import Fold, replaced
from xscan.interop.dask.operators import precise
from xscan.interop.dask.tasks import Key, Tasks


def reduce(tasks: Tasks, problem: ReduceProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a reduction."""
    fold = Fold(tasks, problem, operands)
    parts = {index: fold.arguments(block) for index, block in blocks(fold.grid)}
    stages = _stages(problem, [axis for axis in problem.axes if len(fold.grid[axis]) > 1])
    last = fold.bound(fold.problem)
    if stages:
        total = fold.totaller(stages[0]).total
        parts = {index: [tasks.read("total", total, *own)] for index, own in parts.items()}
        last = fold.bound(fold.on_states(fold.problem, precise(problem.operator).resumed()))
    for stage in stages:
        join = fold.joiner(stage).join
        groups: dict[Index, list[Key]] = defaultdict(list)
        for index, own in parts.items():
            groups[replaced(index, stage, 0)] += own
        parts = {index: [tasks.total(join, group)] for index, group in groups.items()}

    kept = [axis for axis in range(len(fold.grid)) if problem.keepdims or axis not in problem.axes]
    add: Callable[..., Key] = tasks.add if stages else tasks.read
    reduced = {
        tuple(index[axis] for axis in kept): add("reduce", last, *own)
        for index, own in parts.items()
    }
    grid = replaced(fold.grid, problem.axes, [Span(0, 1)])
    for _ in problem.results:
        tasks.result(chunks_of([grid[axis] for axis in kept]), reduced)


def _stages(problem: ReduceProblem, chunked: list[int]) -> list[tuple[int, ...]]:
    """Return the groups of axes to reduce across blocks, in turn.

    To keep row-major order, an axis must be whole before any that precedes it is reduced.
    """
    if problem.operator.commutes:
        return [problem.axes] if chunked else []
    ends = [*chunked, len(problem.shape)]
    return [
        tuple(axis for axis in problem.axes if ends[number] <= axis < ends[number + 1])
        for number in reversed(range(len(chunked)))
    ]

"""Scans and reductions of any operator over blocks.

Each block is reduced to the operator's state, and states are joined in a tree. A reduction
finishes the root. A scan passes over each block again, starting from the state of all before it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xscan.contract import FoldProblem, Position, ReduceProblem, ScanProblem, Shape, Spec, View
from xscan.interop.dask.chunks import Argument, Box, Index, blocks, piece, shape_of, spans
from xscan.interop.dask.passes import Pass, continuing, precise, totalling
from xscan.interop.dask.tasks import Join, Key, Tasks
from xscan.operators import Operator


def scan(tasks: Tasks, problem: ScanProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a scan."""
    fold, axis, operator = _Fold(problem, operands), problem.axis, problem.operator
    first = -1 if problem.reverse else 0
    grid = fold.grid([*problem.inputs, *problem.seeds])
    if problem.function == "segsum":  # Its columns come from no operand.
        grid[-1] = grid[axis]
    lines: dict[Index, list[tuple[Index, Box]]] = defaultdict(list)
    for index, box in blocks(grid):
        lines[_with(index, {axis}, 0)].append((index, box))

    later = continuing(operator)
    scanned: dict[Index, Key] = {}
    for line in lines.values():
        indices, boxes = zip(*(line[::-1] if problem.reverse else line), strict=True)
        start = boxes[0][axis][first:][:1]
        seeds = fold.pieces(problem.seeds, _with(boxes[0], {axis}, start))
        carries = _carries(tasks, fold, problem, boxes[:-1], seeds)
        for number, carry in enumerate([seeds, *carries]):
            block = fold.scan(
                later if number else operator,
                boxes[number],
                axis,
                reverse=problem.reverse,
                exclusive=problem.exclusive,
                include_initial=problem.include_initial and not number,
            )
            inputs = fold.pieces(problem.inputs, boxes[number])
            scanned[indices[number]] = tasks.add("scan", block, inputs, carry)

    chunks = [list(map(len, cuts)) for cuts in grid]
    chunks[axis][first] += problem.include_initial
    for _ in problem.results:
        tasks.result(chunks, scanned)


def _carries(
    tasks: Tasks, fold: "_Fold", problem: ScanProblem, boxes: Sequence[Box], seeds: Argument
) -> list[Key]:
    """Return the state after each of a line's blocks, which are in the order of the scan."""
    if not boxes:
        return []
    axis, operator = problem.axis, totalling(problem.operator)
    totals = []
    for box in boxes:
        inputs = fold.pieces(problem.inputs, box)
        if problem.reverse and not operator.commutes:
            inputs = [(partial(np.flip, axis=axis), x) for x in inputs]
        totals.append(tasks.add("total", fold.reduce(operator, box, (axis,)), inputs))
    state = _with(boxes[0], {axis}, range(1))
    if problem.operator.seed is not None:
        seeded = fold.scan(fold.on_states, state, axis, resumed=True)
        totals[0] = tasks.add("seed", seeded, totals[0], seeds)
    return tasks.prefixes(fold.join(state, axis), totals)


def reduce(tasks: Tasks, problem: ReduceProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a reduction."""
    fold, axes = _Fold(problem, operands), problem.axes
    grid = fold.grid(problem.inputs)
    if 0 in problem.shape:  # With no elements, one block says as much as all.
        grid = [cuts[:1] if axis in axes else cuts for axis, cuts in enumerate(grid)]
    parts: dict[Index, tuple[Box, Argument]] = {
        index: (box, fold.pieces(problem.inputs, box)) for index, box in blocks(grid)
    }
    stages = _stages(problem, [axis for axis in axes if len(grid[axis]) > 1])
    for number, stage in enumerate(stages):
        operator = fold.on_states if number else totalling(problem.operator)
        totals: dict[Index, list[Key]] = defaultdict(list)
        for index, (box, inputs) in parts.items():
            block = fold.reduce(operator, box, stage, resumed=bool(number))
            totals[_with(index, stage, 0)].append(tasks.add("total", block, inputs))
        states = {index: _with(parts[index][0], stage, range(1)) for index in totals}
        parts = {
            index: (state, tasks.total(fold.join(state, stage[0]), totals[index]))
            for index, state in states.items()
        }

    operator = precise(problem.operator).resumed() if stages else problem.operator
    kept = [axis for axis in range(len(grid)) if problem.keepdims or axis not in axes]
    reduced = {
        tuple(index[axis] for axis in kept): tasks.add(
            "reduce", fold.reduce(operator, box, axes, problem.keepdims, bool(stages)), inputs
        )
        for index, (box, inputs) in parts.items()
    }
    chunks = [[1] if axis in axes else list(map(len, grid[axis])) for axis in kept]
    for _ in problem.results:
        tasks.result(chunks, reduced)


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


class _Fold:
    """Restates a problem, and finds its operands, for any block."""

    def __init__(self, problem: FoldProblem, operands: Sequence[Any]) -> None:
        self._problem, self._operands = problem, operands
        self._scalars = tuple(operands[slot] for slot in problem.parameters)
        self.on_states = precise(problem.operator).resumed().unfinished()

    def grid(self, sources: Iterable[View | Position]) -> list[list[range]]:
        """Cut each axis wherever one of the sources is cut."""
        chunkings: dict[int, list[Sequence[int]]] = defaultdict(list)
        for view in sources:
            if isinstance(view, View):
                for own, axis in self._axes(view).items():
                    chunkings[axis].append(self._operands[view.slot].chunks[own])
        return [spans(size, chunkings[axis]) for axis, size in enumerate(self._problem.shape)]

    def pieces(self, sources: Iterable[View | Position], box: Box) -> list[Argument]:
        """Return a block's part of each source that is an array, at the problem's rank."""
        return [self._piece(view, box) for view in sources if isinstance(view, View)]

    def scan(
        self, operator: Operator, box: Box, axis: int, resumed: bool = False, **options: Any
    ) -> Pass:
        """Return the scan of a block. If `resumed`, its inputs are the members of a state."""
        length = len(box[axis]) + options.get("include_initial", False)
        common = self._common(operator, box, _with(shape_of(box), {axis}, length), resumed)
        return Pass(ScanProblem(**common, axis=axis, **options), self._scalars)

    def reduce(
        self,
        operator: Operator,
        box: Box,
        axes: tuple[int, ...],
        keepdims: bool = True,
        resumed: bool = False,
    ) -> Pass:
        """Return the reduction of a block, likewise."""
        sizes = enumerate(_with(shape_of(box), axes, 1))
        shape = tuple(size for axis, size in sizes if keepdims or axis not in axes)
        common = self._common(operator, box, shape, resumed)
        return Pass(ReduceProblem(**common, axes=axes, keepdims=keepdims), self._scalars)

    def join(self, state: Box, axis: int) -> Join:
        """Return what combines two states, whose length along `axis` is one."""
        return self.scan(self.on_states.carried(), state, axis, resumed=True).join

    def _common(self, operator: Operator, box: Box, shape: Shape, resumed: bool) -> dict[str, Any]:
        inputs = [View(0, ())] * len(operator.inputs) if resumed else self._problem.inputs
        return {
            "function": self._problem.function,
            "operands": (),
            "results": tuple(Spec(shape, dtype) for dtype in operator.outputs),
            "operator": operator,
            "shape": shape_of(box),
            "inputs": tuple(_shifted(x, box) if isinstance(x, Position) else x for x in inputs),
        }

    def _axes(self, view: View) -> dict[int, int]:
        """Map an operand's axes to the problem's, but for those of length one."""
        own = (axis for axis, size in enumerate(self._operands[view.slot].shape) if size != 1)
        return {next(own): axis for axis, size in enumerate(view.shape) if size != 1}

    def _piece(self, view: View, box: Box) -> Argument:
        x, axes = self._operands[view.slot], self._axes(view)
        own = tuple(box[axes[axis]] if axis in axes else range(1) for axis in range(x.ndim))
        shape = tuple(1 if size == 1 else len(box[axis]) for axis, size in enumerate(view.shape))
        return piece(x, own, shape)


def _shifted(position: Position, box: Box) -> Position:
    offset = sum(weight * span.start for weight, span in zip(position.weights, box, strict=True))
    return position._replace(start=position.start + offset)


def _with(items: tuple[Any, ...], axes: Collection[int], item: Any) -> tuple[Any, ...]:
    """Return `items` with those at `axes` replaced."""
    return tuple(item if axis in axes else each for axis, each in enumerate(items))

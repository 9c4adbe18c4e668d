"""What scans, reductions and maps share: a grid of blocks, and the problem restated for one."""

import pickle
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import List, Task

from xscan.contract import (
    Array,
    ByLabels,
    FoldProblem,
    GroupProblem,
    MapProblem,
    Position,
    ReduceProblem,
    ScanProblem,
    Spec,
    View,
)
from xscan.contract.problems import UNKNOWN
from xscan.interop.dask.chunks import (
    Argument,
    Block,
    Index,
    Span,
    blocks,
    chunks_of,
    spans,
    unknown_size,
)
from xscan.interop.dask.operators import precise, totalling
from xscan.interop.dask.passes import Pass
from xscan.interop.dask.tasks import Tasks
from xscan.operators import Operator

P = TypeVar("P", bound=FoldProblem)


def elementwise(tasks: Tasks, problem: MapProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a map."""
    fold = Fold(tasks, problem, operands)
    run = fold.bound(fold.problem)
    mapped = {at: tasks.read("map", run, *fold.arguments(own)) for at, own in blocks(fold.grid)}
    for _ in problem.results:
        tasks.result(chunks_of(fold.grid), mapped)


class Fold:
    """Finds a problem's operands for any block, and restates it for each kind of task."""

    def __init__(self, tasks: Tasks, problem: FoldProblem, operands: Sequence[Any]) -> None:
        """Cut each axis wherever an operand is cut."""
        sources = problem.inputs + (problem.seeds if isinstance(problem, ScanProblem) else ())
        views = {view.slot: view for view in sources if isinstance(view, View)}
        self._operands = [
            tasks.operand(operands[slot], *_axes(operands[slot], view))
            for slot, view in views.items()
        ]
        if isinstance(problem, GroupProblem) and isinstance(problem.by, ByLabels):
            self._operands.append(tasks.operand(operands[problem.by.slot], [problem.axis]))
        self._scalars = tuple(operands[slot] for slot in problem.parameters)

        def renumbered(source: Any) -> Any:
            is_view = isinstance(source, View)
            return source._replace(slot=list(views).index(source.slot)) if is_view else source

        if isinstance(problem, ScanProblem):
            problem = replace(problem, seeds=tuple(map(renumbered, problem.seeds)))
        self.problem: Any = replace(
            problem, call=None, inputs=tuple(map(renumbered, problem.inputs))
        )
        self.arrays = len(views)

        # An axis that no operand has, such as a square's columns, is cut like the one before.
        shape = problem.shape
        lacking = [k for k in range(len(shape)) if not any(x.along(k) for x in self._operands)]
        if any(shape[axis] == UNKNOWN for axis in lacking):
            raise unknown_size(problem.function)
        self.grid = [
            spans(size, self._operands, axis - (axis in lacking and size == shape[axis - 1]))
            for axis, size in enumerate(shape)
        ]
        positions = [source for source in problem.inputs if isinstance(source, Position)]
        told = positions or any(shape[axis] != 1 for axis in lacking)
        self._located = self._locate(tasks, positions) if told else []

    def arguments(self, block: Block) -> list[Argument]:
        """Return a block's arrays (labels last), and where it lies if they do not tell all."""
        located = self._located and List(*map(dict.get, self._located, block, block))
        return [[x.piece(block) for x in self._operands], located]

    def lines(self, axis: int) -> Iterator[tuple[Index, Block]]:
        """Yield the first block of each line along an axis."""
        return blocks(replaced(self.grid, {axis}, self.grid[axis][:1]))

    def bound(self, problem: FoldProblem) -> Pass:
        """Return what runs a restated problem."""
        return Pass(pickle.dumps(problem), self._scalars)

    def totaller(self, axes: tuple[int, ...], flipped: Collection[int] = ()) -> Pass:
        """Return the reduction of a block to a state, whose arrays may come with axes flipped."""
        inputs = tuple(
            x._replace(weights=tuple(-w if k in flipped else w for k, w in enumerate(x.weights)))
            if isinstance(x, Position)
            else x
            for x in self.problem.inputs
        )
        return self.bound(replace(self._reduction(axes), inputs=inputs))

    def joiner(self, axes: tuple[int, ...]) -> Pass:
        """Return the reduction of states to a state."""
        operator = totalling(precise(self.problem.operator).resumed())
        return self.bound(self.on_states(self._reduction(axes), operator))

    def on_states(self, problem: P, operator: Operator, first: int = 0) -> P:
        """Restate a problem for inputs that are a state's members, from the slot `first` on."""
        inputs = members(operator, (0,) * len(problem.shape), first)
        return replace(problem, operator=operator, inputs=inputs)

    def _reduction(self, axes: tuple[int, ...]) -> ReduceProblem:
        operator = totalling(self.problem.operator)
        return ReduceProblem(
            function=self.problem.function,
            operands=(),
            results=results_of(operator),
            operator=operator,
            shape=self.problem.shape,
            inputs=(),
            axes=axes,
            keepdims=True,
        )

    def _locate(self, tasks: Tasks, positions: Sequence[Position]) -> list[dict[Span, Argument]]:
        """Return, for each axis, the task that says where each span of unknown place lies."""
        located: list[dict[Span, Argument]] = []
        for axis, cuts in enumerate(self.grid):
            if cuts[0].size is not None or not any(each.weights[axis] for each in positions):
                located.append({})
                continue
            x = next(x for x in self._operands if x.along(axis))
            steps = [step for each in positions for step in each.weights if step]
            if any(step % UNKNOWN == 0 for step in steps):
                raise unknown_size(self.problem.function)
            corner = [others[0] for others in self.grid]
            pieces = (x.piece(replaced(corner, {axis}, span)) for span in cuts)
            sizes = [tasks.read("size", _length, [piece], axis) for piece in pieces]
            starts = zip(cuts, [[], *tasks.prefixes(_added, sizes[:-1])], sizes, strict=True)
            located.append({at: Task(None, _span, size, *start) for at, start, size in starts})
        return located


def _axes(x: Array, view: View) -> tuple[list[int | None], list[int]]:
    """Find an array's axes among those of its view, which has ones inserted."""
    own, new = [UNKNOWN if np.isnan(n) else n for n in x.shape[: x.ndim - len(view.at)]], []
    axes: list[int | None] = []
    for axis, size in enumerate(view.shape):
        if own[len(axes) :][:1] == [size]:
            axes.append(None if size == 1 else axis)
        else:
            new.append(axis)
    return [*axes, *[None] * len(view.at)], new


def members(operator: Operator, shape: tuple[int, ...], first: int) -> tuple[View, ...]:
    """Return a view of each member of the state, from the slot `first` on."""
    return tuple(View(first + number, shape) for number in range(len(operator.state)))


def results_of(operator: Operator) -> tuple[Spec, ...]:
    """Return a result, as yet with no shape, for each output."""
    return tuple(Spec((), dtype) for dtype in operator.outputs)


def _length(arrays: Sequence[Array], axis: int) -> int:
    return int(arrays[0].shape[axis])


def _span(size: int, *before: int) -> Span:
    return Span(sum(before), size)


def _added(*sizes: int) -> int:
    return sum(sizes)


def replaced(items: Sequence[Any], axes: Collection[int], item: Any) -> tuple[Any, ...]:
    """Return `items` with those at `axes` replaced."""
    return tuple(item if axis in axes else each for axis, each in enumerate(items))

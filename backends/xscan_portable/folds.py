"""Scans and reductions of any operator."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xscan.arrayapi import tree
from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State, joined, part
from xscan.contract import Array, FoldProblem, Position, ReduceProblem, ScanProblem, Shape, View
from xscan.operators import Graph
from xscan_portable.interpreter import Interpreter


def scan(space: Space, problem: ScanProblem, operands: Sequence[Any]) -> State:
    """Solve a scan."""
    xp, operator, axis = space.xp, problem.operator, problem.axis
    order = (axis, *(other for other in range(len(problem.shape)) if other != axis))
    length, *batch = (problem.shape[each] for each in order)
    fold = _Fold(space, problem, operands, tuple(batch))

    def read(source: View | Position) -> Array:
        x = xp.permute_dims(fold.read(source), order)
        return xp.flip(x, axis=0) if problem.reverse else x

    own = fold.apply(operator.lift, length, tuple(map(read, problem.inputs)))
    elements, seeded = own, operator.seed is not None
    if operator.seed is not None:
        seed = fold.apply(operator.seed, 1, part(tuple(map(read, problem.seeds)), 0, 1))
        elements = joined(xp, seed, own)
    states = tree.scan(xp, fold.combine, elements)

    if problem.exclusive:
        states, own = part(states, 0, -1), own if seeded else part(own, 1)
    elif seeded and not problem.include_initial:
        states = part(states, 1)
    if problem.exclusive and operator.before is not None:
        outputs = fold.apply(operator.before, states[0].shape[0], states + own)
    else:
        outputs = fold.finish(states)
    if not seeded and (problem.exclusive or problem.include_initial):
        outputs = joined(xp, fold.empty(), outputs)
    # Not `moveaxis`, which torch cannot `vmap`.
    back = (*range(1, axis + 1), 0, *range(axis + 1, len(problem.shape)))
    return tuple(
        xp.permute_dims(xp.flip(y, axis=0) if problem.reverse else y, back) for y in outputs
    )


def reduce(space: Space, problem: ReduceProblem, operands: Sequence[Any]) -> State:
    """Solve a reduction, with its axes merged in row-major order."""
    xp, shape = space.xp, problem.shape
    kept = tuple(axis for axis in range(len(shape)) if axis not in problem.axes)
    length, batch = prod(shape[axis] for axis in problem.axes), tuple(shape[axis] for axis in kept)
    fold = _Fold(space, problem, operands, batch)

    def read(source: View | Position) -> Array:
        x = xp.permute_dims(xp.broadcast_to(fold.read(source), shape), problem.axes + kept)
        return xp.reshape(x, (length, *batch))

    if length:
        elements = fold.apply(problem.operator.lift, length, tuple(map(read, problem.inputs)))
        outputs = fold.finish(tree.reduce(xp, fold.combine, elements))
    else:
        outputs = fold.empty()
    return tuple(xp.reshape(y, problem.results[0].shape) for y in outputs)


class _Fold:
    """A problem's operator, applied to arrays whose first axis is the one that is folded."""

    def __init__(
        self, space: Space, problem: FoldProblem, operands: Sequence[Any], batch: Shape
    ) -> None:
        self._space, self._problem, self._operands, self._batch = space, problem, operands, batch
        self._operator = problem.operator
        self._interpret = Interpreter(space, [operands[slot] for slot in problem.parameters])

    def read(self, source: View | Position) -> Array:
        """Return an input at the problem's rank."""
        space, xp, shape = self._space, self._space.xp, self._problem.shape
        if isinstance(source, View):
            return xp.reshape(self._operands[source.slot], source.shape)
        position = space.full((1,) * len(shape), source.start, "int64")
        for axis, weight in enumerate(source.weights):
            if weight:
                along = (shape[axis], *(1,) * (len(shape) - axis - 1))
                position = position + weight * xp.reshape(space.arange(shape[axis]), along)
        return position

    def apply(self, graph: Graph, length: int, arguments: State) -> State:
        """Evaluate a graph, and give all its results the full shape."""
        results = self._interpret(graph, arguments)
        return tuple(self._space.xp.broadcast_to(y, (length, *self._batch)) for y in results)

    def combine(self, earlier: State, later: State) -> State:
        return self.apply(self._operator.combine, later[0].shape[0], earlier + later)

    def finish(self, state: State) -> State:
        return self.apply(self._operator.finish, state[0].shape[0], state)

    def empty(self) -> State:
        assert self._operator.empty is not None
        return self.apply(self._operator.empty, 1, ())

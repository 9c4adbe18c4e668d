"""Scans, reductions and maps of any operator."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from math import prod
from typing import Any

from xscan.arrayapi import tree
from xscan.arrayapi.groups import Grouped
from xscan.arrayapi.interpreter import Interpreter
from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State, joined, part
from xscan.contract import (
    Array,
    ByWindow,
    FoldProblem,
    GroupProblem,
    MapProblem,
    Position,
    ReduceProblem,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.operators import Graph


def scan(space: Space, problem: ScanProblem, operands: Sequence[Any]) -> State:
    """Solve a scan."""
    xp, operator, axis = space.xp, problem.operator, problem.axis
    order = (axis, *(other for other in range(len(problem.shape)) if other != axis))
    length, *batch = (problem.shape[each] for each in order)
    fold = _Fold(space, problem, operands, tuple(batch))

    def read(source: View | Position) -> Array:
        x = xp.permute_dims(fold.read(source), order)
        x = xp.flip(x, axis=0) if problem.reverse else x
        return xp.roll(x, -source.shift, axis=0) if isinstance(source, View) and source.shift else x

    inputs = tuple(map(read, problem.inputs))
    own = fold.apply(operator.lift, length, inputs)
    elements, seeded = own, operator.seed is not None
    if operator.seed is not None:
        seed = fold.apply(operator.seed, 1, part(tuple(map(read, problem.seeds)), 0, 1))
        elements = joined(xp, seed, own)
    states = tree.scan(xp, fold.combine, elements)

    if problem.exclusive:
        states = part(states, 0, -1)
    elif seeded and not problem.include_initial:
        states = part(states, 1)
    if problem.exclusive and operator.emit is not None:
        if not seeded:
            inputs = part(tuple(xp.broadcast_to(x, (length, *x.shape[1:])) for x in inputs), 1)
        outputs = fold.apply(operator.emit, states[0].shape[0], states + inputs)
    else:
        outputs = fold.finish(states)
    if not seeded and (problem.exclusive or problem.include_initial):
        outputs = joined(xp, fold.empty(), outputs)
    # Not `moveaxis`, which torch cannot `vmap`.
    back = (*range(1, axis + 1), 0, *range(axis + 1, len(problem.shape)))
    return fold.results(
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
    return fold.results(outputs)


def grouped(space: Space, problem: GroupProblem, operands: Sequence[Any]) -> State:
    """Solve a scan or a reduction by groups or windows."""
    xp, axis, by = space.xp, problem.axis, problem.by
    order = (axis, *(other for other in range(len(problem.shape)) if other != axis))
    length, *batch = (problem.shape[each] for each in order)
    fold, size = _Fold(space, problem, operands, tuple(batch)), problem.results[0].shape[axis]
    if length:
        inputs = tuple(xp.permute_dims(fold.read(source), order) for source in problem.inputs)
        state, groups = (
            fold.apply(problem.operator.lift, length, inputs),
            Grouped(space, fold, 0, length),
        )
        if isinstance(by, ByWindow):
            state, filled = groups.windows(state, by), None
        elif problem.scans:
            state, filled = groups.scan(
                state, by, operands[by.slot], problem.reverse, problem.exclusive
            )
        else:
            state, filled = groups.reduce(state, by, operands[by.slot])
        outputs = fold.finish(state)
        if filled is not None and problem.operator.empty:
            outputs = groups.chosen(filled, outputs, fold.empty())
    else:
        outputs = tuple(xp.broadcast_to(y, (size, *batch)) for y in fold.empty())
    return fold.results(
        xp.permute_dims(y, tuple(map(order.index, range(len(order))))) for y in outputs
    )


def elementwise(space: Space, problem: MapProblem, operands: Sequence[Any]) -> State:
    """Solve a map, as one row of elements that are never combined."""
    fold = _Fold(space, problem, operands, problem.shape)
    inputs = tuple(map(fold.read, problem.inputs))
    return fold.results(fold.finish(fold.apply(problem.operator.lift, 1, inputs)))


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
            x = self._operands[source.slot]
            return xp.reshape(x[(..., *source.at)] if source.at else x, source.shape)
        position = space.full((1,) * len(shape), source.start, "int64")
        for axis, weight in enumerate(source.weights):
            if weight:
                along = (shape[axis], *(1,) * (len(shape) - axis - 1))
                position = position + weight * xp.reshape(space.arange(shape[axis]), along)
        return position

    def results(self, outputs: Iterable[Array]) -> State:
        """Gather the operator's outputs into the problem's results."""
        xp, problem, remaining = self._space.xp, self._problem, iter(outputs)
        counts = Counter(view.slot for view in problem.outputs)

        def gathered(count: int, spec: Spec) -> Array:
            if not count:
                return self._space.full(spec.shape, False, "bool")
            numbers = list(islice(remaining, count))
            return xp.reshape(xp.stack(numbers, axis=-1) if count > 1 else numbers[0], spec.shape)

        return tuple(gathered(counts[slot], spec) for slot, spec in enumerate(problem.results))

    def apply(self, graph: Graph, length: int, arguments: State) -> State:
        """Evaluate a graph, and give all its results the full shape."""
        results = self._interpret(graph, arguments)
        return tuple(self._space.xp.broadcast_to(y, (length, *self._batch)) for y in results)

    def combine(self, earlier: State, later: State) -> State:
        return self.apply(self._operator.combine, later[0].shape[0], earlier + later)

    def scan(self, state: State, starts: Array, *, reverse: bool, swap: bool = False) -> State:
        """Scan, as `Folding` asks."""
        xp = self._space.xp

        def restarting(earlier: State, later: State) -> State:
            both = (later[1:], earlier[1:]) if swap else (earlier[1:], later[1:])
            pairs = zip(later[1:], self.combine(*both), strict=True)
            return earlier[0] | later[0], *(xp.where(later[0], *pair) for pair in pairs)

        def directed(state: State) -> State:
            return tuple(xp.flip(member, axis=0) for member in state) if reverse else state

        starts = xp.reshape(starts, (-1, *(1,) * len(self._batch)))
        return directed(tree.scan(xp, restarting, directed((starts, *state)))[1:])

    def finish(self, state: State) -> State:
        return self.apply(self._operator.finish, state[0].shape[0], state)

    def empty(self) -> State:
        assert self._operator.empty is not None
        return self.apply(self._operator.empty, 1, ())

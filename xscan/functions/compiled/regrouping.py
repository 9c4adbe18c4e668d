"""Gradients by groups and windows."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xscan.arrayapi import groups
from xscan.arrayapi.space import ArrayDevice, Space
from xscan.arrayapi.tree import State
from xscan.contract import Array, ByLabels, ByWindow, MapProblem, Spec
from xscan.frontend.function import Arrays, Call, Point
from xscan.functions.compiled import passes
from xscan.functions.compiled.function import COMPILED, gradients
from xscan.functions.compiled.grouping import Grouped, Grouping, Spread
from xscan.functions.compiled.passes import Hints
from xscan.functions.compiled.stages import stages_of
from xscan.functions.compiled.wiring import Layout, Read, Wiring
from xscan.operators import DType
from xscan.operators.recipe import Feed, Recipe, build

_ADD = Recipe(lambda a, b: (a[0] + b[0],), identity=lambda _: 0, commutes=True, widens=True)


class _Backward:
    """The backward pass of one call of `GROUPED`. It implements `groups.Folding`."""

    def __init__(self, point: Point, given: Arrays) -> None:
        self._point, self._given, self._on = point, given, point.on
        self._grouping: Grouping = point.call.options
        self._stages = stages_of(self._grouping.wiring, self._grouping.axis)
        self._shapes = [spec and spec.shape for spec in point.specs]
        self._length = self._grouping.wiring.shape(self._shapes)[self._grouping.axis]
        self._like = next(g for g in given if g is not None)
        self._space = Space(ArrayDevice.of(self._like))

    def gradients(self) -> Arrays:
        empty = self._length == 0 or any(size == 0 for size in self._like.shape)
        if empty or not any(self._stages.varies):
            on, specs = self._on, self._point.specs
            return [spec and on.full(spec.shape, 0, spec.dtype, self._like) for spec in specs]
        additive = not self._grouping.scans and passes.additive(self._grouping.wiring)
        return self._of_sums() if additive else self._of_scans()

    def _of_sums(self) -> Arrays:
        """Each element's state gets the cotangents of the totals that it is in."""
        point, stages, (_, axis, by, *_) = self._point, self._stages, self._grouping
        rank, blanks = stages.lift.rank, [None] * len(point.operands)
        finish = self._grouping.wiring.operator.finish
        totals: Arrays = [None] * len(stages.varies)
        if any(node.op not in ("argument", "cast") for node in finish.nodes):
            totals = point.call.changed(wiring=stages.lift)(*point.operands)
        leading = tuple(self._like.shape[:rank])
        specs = [Spec(leading + element, dtype) for element, dtype in stages.lift.results]
        wanted = [*map(bool, blanks), *stages.varies]
        ends = Point(
            self._on, point.call, [*blanks, *totals], point.results, [*blanks, *specs], wanted
        )
        found = gradients(stages.finish, ends, self._given, Hints())[len(blanks) :]
        if isinstance(by, ByWindow):
            mirrored = ByWindow(by.ahead, by.behind)
            found = [g if g is None else _summed(point, g, axis, mirrored, None) for g in found]
        else:
            counted: Any = self._grouping.settled(self._shapes)
            owner = groups.owners(self._space, counted, point.operands[by.slot], self._length)
            found = [g if g is None else SPREAD.run((g, owner), axis)[0] for g in found]
        return gradients(stages.lift, point._replace(results=[None] * len(found)), found, Hints())

    def _of_scans(self) -> Arrays:
        """Differentiate the call as `portable` would make it, but with kernels for its steps."""
        point, (_, axis, _, scans, reverse, exclusive) = self._point, self._grouping
        by = self._grouping.settled(self._shapes)
        slots = [slot for slot, wanted in enumerate(point.wanted) if wanted]
        used = [number for number, g in enumerate(self._given) if g is not None]

        def forward(*varied: Array) -> Sequence[Array]:
            operands = dict(enumerate(point.operands)) | dict(zip(slots, varied, strict=True))
            state = tuple(
                Call(COMPILED, self._stages.lift, 0, point.call.scalars)(*operands.values())
            )
            grouped = groups.Grouped(self._space, self, axis, self._length)
            if isinstance(by, ByWindow):
                state, filled = grouped.windows(state, by), None
            elif scans:
                state, filled = grouped.scan(state, by, operands[by.slot], reverse, exclusive)
            else:
                state, filled = grouped.reduce(state, by, operands[by.slot])
            results = self._run(self._stages.finish, state)
            outputs = tuple(results[number] for number in used)
            zeros = tuple(self._on.full((), 0, self._on.dtype(y), y) for y in outputs)
            return outputs if filled is None else grouped.chosen(filled, outputs, zeros)

        pullback = self._on.pullback(forward, [point.operands[slot] for slot in slots])
        found = dict(zip(slots, pullback([self._given[number] for number in used]), strict=True))
        return list(map(found.get, range(len(point.wanted))))

    def scan(self, state: State, starts: Array, *, reverse: bool, swap: bool = False) -> State:
        wiring = self._stages.swapped if swap else self._stages.scan
        return self._run(wiring._replace(reverse=reverse), (*state, starts))

    def combine(self, earlier: State, later: State) -> State:
        return self._run(self._stages.combine, earlier + later)

    def _run(self, stage: Wiring, arrays: State) -> State:
        blanks = [None] * len(self._point.operands)
        return tuple(Call(COMPILED, stage, 0, self._point.call.scalars)(*blanks, *arrays))


def _summed(point: Point, x: Array, axis: int, by: Any, index: Array | None) -> Array:
    return GROUPED.run((x, index), Grouping(_adding(x.ndim, point.on.dtype(x)), axis, by))[0]


@lru_cache(maxsize=64)
def _adding(rank: int, dtype: DType) -> Wiring:
    operator = build(_ADD, (Feed(dtype, dtype),), (dtype,))
    layouts = Layout(tuple(range(rank))), Layout()
    return Wiring(MapProblem, operator, rank, layouts, (Read(0),), (((), dtype),))


def _spread_gradient(point: Point, g: Array) -> Arrays:
    axis, values = point.call.options, point.specs[0]
    assert values is not None
    return (_summed(point, g, axis, ByLabels(1, int(values.shape[axis])), point.operands[1]),)


GROUPED = Grouped(name="grouped", gradient=lambda point, *g: _Backward(point, g).gradients())
SPREAD = Spread(name="spread", gradient=_spread_gradient, unread=(0,))

"""Any operator's scan or reduction by groups or windows, as a function for frameworks."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from xscan.contract import (
    Array,
    ByLabels,
    ByOffsets,
    ByWindow,
    Described,
    FoldProblem,
    GroupProblem,
    MapProblem,
    Problem,
    Shape,
    Spec,
    Traits,
)
from xscan.frontend.arguments import shape_of
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Call, Function
from xscan.functions.compiled.wiring import Layout, Wiring


class Grouping(NamedTuple):
    """A `GroupProblem` without its lengths."""

    wiring: Wiring
    """Of the map that has the same operator and inputs."""
    axis: int
    by: ByOffsets | ByLabels | ByWindow
    """Offsets do not count their groups, and a window may reach past any length."""
    scans: bool = False
    reverse: bool = False
    exclusive: bool = False

    @classmethod
    def of(cls, problem: GroupProblem) -> "Grouping":
        """Forget the lengths of a problem."""
        by = problem.by._replace(groups=0) if isinstance(problem.by, ByOffsets) else problem.by
        wiring, flags = Wiring.of(problem), (problem.scans, problem.reverse, problem.exclusive)
        return cls(wiring._replace(kind=MapProblem), problem.axis, by, *flags)

    def settled(self, operands: Sequence[Any]) -> ByOffsets | ByLabels | ByWindow:
        """Return the problem's `by`, given the shapes of the operands."""
        by = self.by
        if isinstance(by, ByWindow):
            farthest = max(self.wiring.shape(operands)[self.axis] - 1, 0)
            return ByWindow(min(by.behind, farthest), min(by.ahead, farthest))
        return by._replace(groups=operands[by.slot][0] - 1) if isinstance(by, ByOffsets) else by

    def result_shapes(self, operands: Sequence[Any]) -> list[Shape]:
        """Return the shape of each result, given those of the operands."""
        shape = list(self.wiring.shape(operands))
        if not (self.scans or isinstance(self.by, ByWindow)):
            shape[self.axis] = self.settled(operands)[1]
        return self.wiring.result_shapes(tuple(shape))


class Grouped(Function):
    """Its options are a `Grouping`."""

    static_scalars = True

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """State the problem. Only the labels' length can differ from the call that was traced."""
        shapes, plain = list(map(shape_of, operands)), options.wiring.problem(self.name, operands)
        by, length = options.settled(shapes), plain.shape[options.axis]
        if isinstance(by, ByLabels) and shapes[by.slot] != (length,):
            raise ValueError(f"labels has shape {shapes[by.slot]}, but must have shape {(length,)}")
        pairs = zip(options.result_shapes(shapes), plain.results, strict=True)
        known = {field.name: getattr(plain, field.name) for field in fields(FoldProblem)}
        known |= {"results": tuple(Spec(shape, spec.dtype) for shape, spec in pairs)}
        known |= {"call": Call(self, options, len(plain.shape)), "by": by}
        flags = {name: getattr(options, name) for name in ("axis", "scans", "reverse", "exclusive")}
        return GroupProblem(**known, **flags)

    def shapes(self, call: Call, operands: Sequence[Shape | None]) -> Sequence[Shape]:
        """Return the shape of each result."""
        grouping: Grouping = call.options
        return grouping.result_shapes(operands)

    def batch(self, on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
        """Fold with one more axis, unless each row has its own groups."""
        wiring, axis, by, *_ = call.options
        wiring, given = wiring.mapped(), list[Any](operands)
        if not isinstance(by, ByWindow):
            if given[by.slot].shape[0] != 1:
                return _row_by_row(on, call, operands, size)
            layouts = list(wiring.layouts)
            given[by.slot], layouts[by.slot] = given[by.slot][0], Layout()
            wiring = wiring._replace(layouts=tuple(layouts))
        return call.changed(wiring=wiring, axis=axis + 1)(*given)


class Spread(Function):
    """The transpose of a sum by labels, which takes values and labels, and has an axis for options.

    A framework's own gather would do, but its transpose adds in no fixed order.
    """

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """State the problem. A label is at most the number of values, which stands for zero."""
        call, values = Call(self, options), operands[0]
        assert values is not None
        (shape,) = self.shapes(call, list(map(shape_of, operands)))
        results = (Spec(shape, values.dtype),)
        return Problem(function=self.name, operands=operands, results=results, call=call)

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        """Return the shape of the result."""
        (values, labels), axis = operands, call.options
        return ((*values[:axis], *labels, *values[axis + 1 :]),)

    def batch(self, on: Framework, call: Call, operands: Any, size: int) -> Sequence[Array]:
        """Spread with one more axis, unless each row has its own labels."""
        if operands[1].shape[0] != 1:
            return _row_by_row(on, call, operands, size)
        return self.run((operands[0], operands[1][0]), call.options + 1)

    def portably(
        self, on: Framework, problem: Problem, operands: Any, out: Arrays = ()
    ) -> Sequence[Array]:
        """Gather."""
        (values, labels), axis = operands, problem.call.options
        shape = (*values.shape[:axis], 1, *values.shape[axis + 1 :])
        padded = on.xp.concat([values, on.full(shape, 0, on.dtype(values), values)], axis=axis)
        return (on.xp.take(padded, labels, axis=axis),)


def _row_by_row(on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
    if not size:  # A row of zeros shows the results' shapes and types.
        zeros = [x if x is None else on.full(x.shape[1:], 0, on.dtype(x), x) for x in operands]
        return [y[None][:0] for y in call(*zeros)]
    rows = [x if x is None else on.stretch(x, size) for x in operands]
    each = [call(*(x if x is None else x[row] for x in rows)) for row in range(size)]
    return [on.xp.stack(results) for results in zip(*each, strict=True)]

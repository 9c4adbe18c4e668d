"""A problem without its lengths, which may be symbolic, or may gain an axis under `vmap`."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from xscan.contract import (
    Described,
    FoldProblem,
    MapProblem,
    Position,
    ReduceProblem,
    Scalar,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.frontend.arguments import broadcast
from xscan.frontend.options import row_major
from xscan.operators import DType, Operator


class Layout(NamedTuple):
    """How an array lies among the axes of a call."""

    axes: tuple[int | None, ...] = ()
    """The call's axis for each of its leading axes, rising. One of length one may have none."""
    element: Shape = ()

    def seen(self, shape: Sequence[int], rank: int) -> Shape:
        """Return the array's leading axes at the call's rank."""
        sizes = dict(zip(self.axes, shape, strict=False))
        return tuple(sizes.get(axis, 1) for axis in range(rank))


class Read(NamedTuple):
    """A `View` without its shape."""

    slot: int
    at: tuple[int, ...] = ()
    shift: int = 0


class Index(NamedTuple):
    """The row-major position along some axes, from their start or back from their end."""

    axes: tuple[int, ...]
    from_end: bool = False

    def position(self, shape: Shape) -> Position:
        """Return the same for a problem of that shape."""
        weights = row_major(shape, self.axes)
        if not self.from_end:
            return Position(weights)
        return Position(tuple(-w for w in weights), prod(shape[axis] for axis in self.axes) - 1)


class Wiring(NamedTuple):
    """An operator, and where its arguments come from. Every operand counts toward the shape."""

    kind: Callable[..., FoldProblem]
    """The problem's class."""
    operator: Operator
    rank: int
    layouts: tuple[Layout, ...]
    """Of each operand."""
    inputs: tuple[Read | Index, ...]
    results: tuple[tuple[Shape, DType], ...]
    """The shape and type of each result's elements."""
    parameters: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    """Those that are scanned or reduced."""
    seeds: tuple[Read, ...] = ()
    reverse: bool = False
    exclusive: bool = False
    include_initial: bool = False
    keepdims: bool = False

    @classmethod
    def of(cls, problem: FoldProblem) -> "Wiring":
        """Forget the lengths of a problem, each of whose positions is an `Index`."""
        layouts = [Layout()] * len(problem.operands)

        def index(position: Position) -> Index:
            axes = tuple(axis for axis, weight in enumerate(position.weights) if weight)
            found = Index(axes, from_end=any(weight < 0 for weight in position.weights))
            assert 0 in problem.shape or found.position(problem.shape) == position
            return found

        def read(view: View) -> Read:
            spec: Any = problem.operands[view.slot]
            leading = len(spec.shape) - len(view.at)
            moving = (axis for axis, size in enumerate(view.shape) if size != 1)
            axes = tuple(None if size == 1 else next(moving) for size in spec.shape[:leading])
            layouts[view.slot] = Layout(axes, spec.shape[leading:])
            return Read(view.slot, view.at, view.shift)

        options: dict[str, Any] = {}
        if isinstance(problem, ScanProblem):
            flags = ("reverse", "exclusive", "include_initial")
            options = {name: getattr(problem, name) for name in flags}
            options |= {"axes": (problem.axis,), "seeds": tuple(map(read, problem.seeds))}
        elif isinstance(problem, ReduceProblem):
            options = {"axes": problem.axes, "keepdims": problem.keepdims}
        inputs = tuple(read(x) if isinstance(x, View) else index(x) for x in problem.inputs)
        ndims = problem.element_ndims or (0,) * len(problem.results)
        results = tuple(
            (shape[len(shape) - ndim :], dtype)
            for (shape, dtype, *_), ndim in zip(problem.results, ndims, strict=True)
        )
        known = problem.operator, len(problem.shape), tuple(layouts), inputs, results
        return cls(type(problem), *known, problem.parameters, **options)

    @property
    def result_axes(self) -> tuple[int, ...]:
        """The call's axes that its results have."""
        dropped = self.axes if self.kind is ReduceProblem and not self.keepdims else ()
        return tuple(axis for axis in range(self.rank) if axis not in dropped)

    def shape(self, operands: Sequence[Any]) -> Shape:
        """Return what the operands broadcast to, given their shapes."""
        pairs = zip(self.layouts, operands, strict=True)
        return broadcast([layout.seen(shape or (), self.rank) for layout, shape in pairs])

    def result_shapes(self, shape: Shape) -> list[Shape]:
        """Return the shape of each result, given that of the call."""
        sizes = list(shape)
        for axis in self.axes:
            sizes[axis] = (
                1 if self.kind is ReduceProblem else sizes[axis] + int(self.include_initial)
            )
        return [(*(sizes[axis] for axis in self.result_axes), *own) for own, _ in self.results]

    def mapped(self) -> "Wiring":
        """Return the wiring for operands and results that have one more axis in front."""

        def moved(axes: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(axis if axis is None else axis + 1 for axis in axes)

        return self._replace(
            rank=self.rank + 1,
            layouts=tuple(Layout((0, *moved(axes)), element) for axes, element in self.layouts),
            inputs=tuple(
                each if isinstance(each, Read) else each._replace(axes=moved(each.axes))
                for each in self.inputs
            ),
            axes=moved(self.axes),
        )

    def problem(self, function: str, operands: Sequence[Described]) -> FoldProblem:
        """State the problem for some operands."""
        shapes = [each.shape if isinstance(each, Spec) else () for each in operands]
        shape, types = (
            self.shape(shapes),
            dict(zip(self.parameters, self.operator.parameters, strict=True)),
        )

        def view(read: Read) -> View:
            layout, own = self.layouts[read.slot], shapes[read.slot]
            seen = layout.seen(own, self.rank)
            if own[len(layout.axes) :] != layout.element or prod(own) != prod(
                seen + layout.element
            ):
                raise ValueError(f"an operand has shape {own}, but the call was traced for another")
            return View(read.slot, seen, read.at, read.shift)

        options: dict[str, Any] = {}
        if self.kind is ScanProblem:
            flags = ("reverse", "exclusive", "include_initial")
            options = {name: getattr(self, name) for name in flags}
            options |= {"axis": self.axes[0], "seeds": tuple(map(view, self.seeds))}
        elif self.kind is not MapProblem:
            options = {"axes": self.axes, "keepdims": self.keepdims}
        return self.kind(
            function=function,
            operands=tuple(
                Scalar(types[slot]) if slot in types else each if isinstance(each, Spec) else None
                for slot, each in enumerate(operands)
            ),
            results=tuple(map(Spec, self.result_shapes(shape), (t for _, t in self.results))),
            operator=self.operator,
            shape=shape,
            inputs=tuple(
                view(x) if isinstance(x, Read) else x.position(shape) for x in self.inputs
            ),
            parameters=self.parameters,
            element_ndims=tuple(len(element) for element, _ in self.results),
            **options,
        )

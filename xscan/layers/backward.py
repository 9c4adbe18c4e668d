"""A layer's backward pass as a function of its own, so that backends can have kernels for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

from xscan.contract import Array, Described, Problem, Spec, Traits
from xscan.frontend.framework import Framework, Pullback
from xscan.frontend.function import REGISTRY, Arrays, Call, Point
from xscan.layers.axes import Axes, NamedAxes

Composed: TypeAlias = Callable[[Framework, Any, Arrays], Sequence[Array]]
"""Computes a backward pass in differentiable calls, from the options and the operands."""


def _second_order(point: Point, *cotangents: Array | None) -> Arrays:
    """Differentiate a backward pass, by way of its composition from differentiable calls."""
    on, function = point.on, point.call.function
    assert isinstance(function, Backward)
    pairs = zip(function.returned(function.named(point.operands)), cotangents, strict=True)
    filled = [on.xp.zeros_like(x) if g is None else g for x, g in pairs]
    composed = partial(function.composed, on, point.call.options)
    pullback = _pullback(on, composed, point.operands, point.wanted)
    return _placed(pullback(filled), point.wanted)


def _pullback(
    on: Framework, function: Callable[[Arrays], Arrays], operands: Arrays, varied: Sequence[bool]
) -> Pullback:
    """Differentiate a function of a list of operands by some of them."""

    def moved(*values: Array) -> Arrays:
        pairs = zip(_placed(values, varied), operands, strict=True)
        return function([x if value is None else value for value, x in pairs])

    return on.pullback(moved, list(compress(operands, varied)))


def _placed(values: Sequence[Array], chosen: Sequence[bool]) -> Arrays:
    remaining = iter(values)
    return [next(remaining) if each else None for each in chosen]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Backward(NamedAxes):
    """From operands and cotangents to gradients."""

    returns: Sequence[str]
    """The operands whose gradients are the results, as far as they are given."""
    composed: Composed
    """Serves backends with no kernels, and higher orders."""
    gradient: Callable[..., Arrays] = _second_order

    def returned(self, named: Mapping[str, Any]) -> list[Any]:
        """Pick from something of each operand that is given, for each result."""
        return [named[name] for name in self.returns if name in named]

    def result_axes(self, axes: Mapping[str, Axes]) -> Sequence[Axes]:
        """Return the axes of each gradient."""
        return self.returned(axes)

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """Check a call, and state its problem."""
        return self.problem.of(
            function=self.name,
            operands=operands,
            results=tuple(Spec(x.shape, x.dtype) for x in self.returned(self.named(operands))),
            call=Call(self, options),
            names=tuple(self.operands),
            axes=tuple(self.checked_sizes(operands).items()),
            options=options,
        )

    def portably(
        self, on: Framework, problem: Problem, operands: Arrays, out: Arrays = ()
    ) -> Sequence[Array]:
        """Solve a problem in a framework's own operations."""
        return self.composed(on, problem.call.options, operands)


def whole(layer: NamedAxes, y: str, name: str, composed: Composed | None) -> Backward:
    """Declare the backward pass of all of a layer: its operands, and then `dy` and `dstate`."""
    *floats, state, _ = layer.operands
    return Backward(
        name=name,
        operands={**layer.operands, "dy": layer.operands[y], "dstate": layer.operands[state]},
        optional={*layer.optional, "dstate"},
        returns=(*floats, state),
        heads=layer.heads,
        problem=layer.problem,
        composed=composed or partial(_through_the_form, layer),
    )


def by_whole(name: str, point: Point, dy: Array | None, dstate: Array | None) -> Arrays:
    """Differentiate a layer by one call of what `whole` declared for it."""
    layer: Any = point.call.function
    dy = point.on.xp.zeros_like(layer.named(point.operands)[layer.y]) if dy is None else dy
    gradients = REGISTRY[name].run((*point.operands, dy, dstate), point.call.options.own)
    return _placed(gradients, [x is not None for x in point.operands[:-1]])


def _through_the_form(layer: NamedAxes, on: Framework, own: Any, given: Arrays) -> Sequence[Array]:
    """Let the framework differentiate the layer's Array API form."""
    *operands, dy, dstate = given
    specs = (x if x is None else Spec(tuple(map(int, x.shape)), on.dtype(x)) for x in operands)
    problem = layer.state(Traits("portable"), tuple(specs), (own, False))
    cotangents = [dy] if dstate is None else [dy, dstate]

    def forward(operands: Arrays) -> Arrays:
        return layer.portably(on, problem, operands)[: len(cotangents)]

    floats = [x is not None for x in operands[:-1]]
    return _pullback(on, forward, operands, [*floats, False])(cotangents)

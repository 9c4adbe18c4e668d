"""A layer's backward pass as a function of its own, so that backends can have kernels for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xscan.contract import Array, Described, Problem, Spec, Traits
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Call, Point
from xscan.layers.axes import Axes, NamedAxes


def _second_order(point: Point, *cotangents: Array | None) -> Arrays:
    """Differentiate a backward pass, by way of its composition from differentiable calls."""
    on, function = point.on, point.call.function
    assert isinstance(function, Backward)
    varied = [slot for slot, wanted in enumerate(point.wanted) if wanted]

    def composed(*values: Array) -> Sequence[Array]:
        moved = dict(zip(varied, values, strict=True))
        return function.composed(on, [moved.get(*each) for each in enumerate(point.operands)])

    pairs = zip(function.returned(function.named(point.operands)), cotangents, strict=True)
    filled = [on.xp.zeros_like(x) if g is None else g for x, g in pairs]
    gradients = iter(on.pullback(composed, [point.operands[slot] for slot in varied])(filled))
    return [next(gradients) if wanted else None for wanted in point.wanted]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Backward(NamedAxes):
    """From operands and cotangents to gradients."""

    returns: Sequence[str]
    """The operands whose gradients are the results, as far as they are given."""
    composed: Callable[[Framework, Arrays], Sequence[Array]]
    """The same in differentiable calls: for backends with no kernels, and for higher orders."""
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
            axes=tuple(self.checked_sizes(operands).items()),
            options=options,
        )

    def portably(
        self, on: Framework, problem: Problem, operands: Arrays, out: Arrays = ()
    ) -> Sequence[Array]:
        """Solve a problem in a framework's own operations."""
        return self.composed(on, operands)

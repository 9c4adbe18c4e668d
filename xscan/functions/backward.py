"""What makes the backward pass of a built-in function one kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xscan.contract import Array, Described, MapProblem, Problem, Shape, Spec, Traits
from xscan.frontend.function import Arrays, Call, Point
from xscan.frontend.options import ReduceOptions, ScanOptions, row_major
from xscan.functions.compiled import COMPILED, Hints, Index, Layout, Read, Wiring, gradients
from xscan.functions.families import Reduction
from xscan.operators import DType
from xscan.operators.recipe import Recipe
from xscan.operators.rewriting import mapping
from xscan.operators.tracer import Trace, Traced


def derived(point: Point, g: Array, recipe: Recipe, hints: Hints) -> Arrays:
    """Differentiate a call as if its function had this recipe, which may ignore rounding."""
    return gradients(restated(point, recipe), point, (g,), hints)


def restated(point: Point, recipe: Recipe, stored: DType | None = None) -> Wiring:
    """Return the wiring of a call with another recipe, and maybe another type for its result."""
    kinds = tuple([spec and (len(spec.shape), spec.dtype) for spec in point.specs])
    return _restated(point.call.function, point.call.options, kinds, recipe, stored)


@lru_cache(maxsize=256)
def _restated(function: Any, options: Any, kinds: Any, recipe: Recipe, stored: Any) -> Wiring:
    stand_ins = [kind and Spec((2,) * kind[0], kind[1]) for kind in kinds]
    fold, dtype = function.start(Traits(COMPILED.name), stand_ins, options.dtype)
    if isinstance(options, ScanOptions):
        return Wiring.of(fold.scan(recipe, (stored or dtype,), options, function.inputs))
    return Wiring.of(fold.reduce(recipe, (stored or dtype,), options))


class _Noting(NamedTuple):
    """`ReduceOptions`, told apart by one more field."""

    axis: tuple[int, ...]
    dtype: DType
    keepdims: bool
    notes: bool = True


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NotingReduction(Reduction):
    """One that notes more of its state when it is differentiated, to spare a second reduction."""

    noting: Recipe
    """Gives the result, and then the notes."""
    notes: tuple[Callable[[Traits, DType], DType], ...]
    """The type of each note."""
    notes_position: bool = False
    """Whether that recipe takes each element's row-major position too."""
    nothing: tuple[float, ...] = ()
    """Its state for no elements, if there may be none."""

    def differentiated(self, call: Call) -> Call:
        """Return the call that has the notes among its results."""
        return call if len(call.options) > 3 else call._replace(options=_Noting(*call.options))

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """Check a call, and state its problem."""
        problem = super().state(traits, operands, options[:3])
        if len(options) == 3:
            return problem
        settled: ReduceOptions = problem.call.options
        fold, dtype = self.start(traits, operands, settled.dtype)
        if self.notes_position:
            fold.count(row_major(fold.shape, settled.axis))
        for member in self.nothing:
            fold.identity(np.array(member), (), dtype)
        outputs = dtype, *(note(traits, dtype) for note in self.notes)
        noting = fold.reduce(self.noting, outputs, settled)
        return replace(noting, call=self.differentiated(problem.call))

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        """Return the shape of each result."""
        plain = super().shapes(call._replace(options=call.options[:3]), operands)
        return [*plain] * (1 + len(self.notes) * (len(call.options) > 3))

    def needed(self, call: Call, operands: Arrays, results: Arrays) -> tuple[Arrays, Arrays]:
        """Keep the input and the notes."""
        return operands, [None, *results[1:]]


def spread(point: Point, formula: Callable[..., Traced], *reduced: Array | None) -> Arrays:
    """Return a reduction's gradient, which is `formula(x, position, *reduced)` at each element.

    `x` has the type that it was cast to, and `reduced` are shaped like the result.
    """
    on, call, operands = point.on, point.call, (point.operands[0], *reduced)
    types = tuple([x if x is None else on.dtype(x) for x in operands])
    return COMPILED.run(operands, _spreading(formula, call.options, call.rank, types))


@lru_cache(maxsize=256)
def _spreading(formula: Callable[..., Traced], options: Any, rank: int, types: Any) -> Wiring:
    trace = Trace()
    x, *reduced = (dtype and trace.argument(dtype) for dtype in types)
    gradient = formula(x.astype(options.dtype), trace.argument("int64"), *reduced)
    operator, used = mapping(trace.graph([gradient.astype(x.dtype)]))
    inputs = [*(Read(slot) for slot, dtype in enumerate(types) if dtype), Index(options.axis)]
    kept = tuple(axis for axis in range(rank) if options.keepdims or axis not in options.axis)
    layouts = Layout(tuple(range(rank))), *[Layout(kept)] * len(reduced)
    read: Any = tuple(inputs[number] for number in used)
    return Wiring(MapProblem, operator, rank, layouts, read, (((), x.dtype),))

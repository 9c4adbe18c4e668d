"""The function that runs a `Wiring`, and its gradient."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeAlias

from xscan.contract import (
    Array,
    Described,
    MapProblem,
    Problem,
    ReduceProblem,
    Shape,
    Traits,
)
from xscan.frontend.framework import Framework
from xscan.frontend.function import REGISTRY, Arrays, Call, Function, Point
from xscan.functions.compiled import passes
from xscan.functions.compiled.passes import Hints
from xscan.functions.compiled.wiring import Index, Layout, Wiring
from xscan.functions.lines import Line
from xscan.operators import DType, dtypes

Pieces: TypeAlias = Iterator[tuple[int, Array]]
"""Terms of the operands' gradients, by slot. Each has all the axes of the call."""


def gradients(wiring: Wiring, point: Point, cotangents: Arrays, hints: Hints) -> Arrays:
    """Return the gradient of each wanted operand of a wiring, whatever call the point names."""
    on, like = point.on, next(g for g in cotangents if g is not None)
    found: list[Array | None] = [None] * len(point.specs)
    for slot, piece in _pieces(wiring, point, cotangents, hints):
        piece = _fitted(on, piece, wiring.layouts[slot], point.specs[slot], wiring.rank)
        found[slot] = piece if found[slot] is None else found[slot] + piece
    return [
        on.full(spec.shape, 0, spec.dtype, like)
        if gradient is None and wanted and spec
        else gradient
        for gradient, spec, wanted in zip(found, point.specs, point.wanted, strict=True)
    ]


def _pieces(wiring: Wiring, point: Point, given: Arrays, hints: Hints) -> Pieces:
    if wiring.include_initial:
        return _with_initial(wiring, point, given, hints)
    if wiring.kind is ReduceProblem and len(wiring.axes) != 1 and not passes.additive(wiring):
        return _along_one_axis(wiring, point, given, hints)
    return _in_passes(wiring, point, given, hints, may_round=True)


def _in_passes(
    wiring: Wiring, point: Point, given: Arrays, hints: Hints, *, may_round: bool = False
) -> Pieces:
    def stored(spec: Any, layout: Layout) -> DType:
        """A gradient that is still to be summed is not rounded to a half type."""
        dtype: DType = spec.dtype
        if dtype not in dtypes.HALVES:
            return dtype
        whole = may_round and _extent(spec.shape[: len(layout.axes)]) == _extent(
            _shape(wiring, point)
        )
        return dtype if whole else "float32"

    wanted = zip(point.wanted, point.specs, wiring.layouts, strict=True)
    types = tuple([stored(spec, layout) if is_ else None for is_, spec, layout in wanted])
    plan = passes.plan(wiring, types, tuple([g is not None for g in given]), hints)
    if plan is None:
        return
    scalars = point.call.scalars
    states = Call(COMPILED, plan.states, 0, scalars)(*point.operands) if plan.states else ()
    results = (
        y if read else None for y, read in zip(point.results, plan.reads_results, strict=True)
    )
    found = Call(COMPILED, plan.backward, 0, scalars)(*point.operands, *results, *given, *states)
    for (slot, shift, is_seed), piece in zip(plan.parts, found, strict=True):
        if is_seed or shift:
            line = Line(point.on, wiring.axes[0], wiring.reverse != (shift < 0))
            piece = line.first(piece) if is_seed else line.previous(piece, 0)
        yield slot, piece


def _with_initial(wiring: Wiring, point: Point, given: Arrays, hints: Hints) -> Pieces:
    """The first result is a map of the seeds, and the others are an inclusive scan."""
    line = Line(point.on, wiring.axes[0], wiring.reverse)
    scan, operator = wiring._replace(include_initial=False), wiring.operator

    def cut(part: Any, arrays: Arrays) -> Arrays:
        return [x if x is None else part(x) for x in arrays]

    rest = point._replace(results=cut(line.rest, point.results))
    yield from _pieces(scan, rest, cut(line.rest, given), hints)
    if operator.seed and wiring.seeds:
        seeds = {read.slot for read in wiring.seeds}
        head = Wiring(MapProblem, replace(operator, lift=operator.seed, wide=None), *scan[2:7])
        point = point._replace(
            operands=[x if slot in seeds else None for slot, x in enumerate(point.operands)]
        )
        yield from _in_passes(
            head._replace(inputs=wiring.seeds), point, cut(line.first, given), hints
        )


def _along_one_axis(wiring: Wiring, point: Point, given: Arrays, hints: Hints) -> Pieces:
    """Join the reduced axes, so that they can be scanned."""
    xp, rank, shape = point.on.xp, wiring.rank, _shape(wiring, point)
    kept = [axis for axis in range(rank) if axis not in wiring.axes]
    order, batch = [*kept, *wiring.axes], tuple(shape[axis] for axis in kept)
    flat = (*batch, prod(shape[axis] for axis in wiring.axes))

    def permuted(x: Array, axes: Sequence[int]) -> Array:
        return xp.permute_dims(x, (*axes, *range(rank, x.ndim)))

    def joined(x: Array, layout: Layout) -> Array:
        seen = xp.reshape(x, layout.seen(x.shape, rank) + layout.element)
        x = permuted(xp.broadcast_to(seen, shape + layout.element), order)
        return xp.reshape(x, flat + layout.element)

    read = {each.slot for each in wiring.inputs if not isinstance(each, Index)}
    pairs = enumerate(zip(point.operands, wiring.layouts, strict=True))
    point = point._replace(
        operands=[joined(*pair) if slot in read else None for slot, pair in pairs]
    )
    given = [
        g if g is None else xp.reshape(g, batch + element)
        for g, (element, _) in zip(given, wiring.results, strict=True)
    ]
    rows = wiring._replace(
        rank=len(flat),
        layouts=tuple(Layout(tuple(range(len(flat))), element) for _, element in wiring.layouts),
        axes=(len(batch),),
        keepdims=False,
    )
    for slot, piece in _in_passes(rows, point, given, hints):
        piece = xp.reshape(piece, (*(shape[axis] for axis in order), *wiring.layouts[slot].element))
        yield slot, permuted(piece, list(map(order.index, range(rank))))


def _shape(wiring: Wiring, point: Point) -> Shape:
    return wiring.shape([spec and spec.shape for spec in point.specs])


def _extent(shape: Sequence[int]) -> int:
    return len([size for size in shape if size != 1])


def _fitted(on: Framework, piece: Array, layout: Layout, spec: Any, rank: int) -> Array:
    """Sum a term over the axes along which its operand was broadcast."""
    if piece.ndim == len(spec.shape) and piece.shape == spec.shape:
        return piece
    seen = layout.seen(spec.shape, rank)
    if axes := tuple([axis for axis in range(rank) if seen[axis] == 1 and piece.shape[axis] != 1]):
        (piece,) = REGISTRY["sum"].run((piece,), (axes, dtypes.computed_as(spec.dtype), False))
    return on.xp.reshape(piece, spec.shape)


class _Compiled(Function):
    """Its options are a `Wiring`."""

    static_scalars = True

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        problem: Problem = options.problem(self.name, operands)
        return replace(problem, call=Call(self, options, options.rank))

    def shapes(self, call: Call, operands: Sequence[Shape | None]) -> Sequence[Shape]:
        wiring: Wiring = call.options
        return wiring.result_shapes(wiring.shape(operands))

    def batch(self, on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
        return call._replace(options=call.options.mapped(), rank=call.rank + 1)(*operands)

    def needed(self, call: Call, operands: Arrays, results: Arrays) -> tuple[Arrays, Arrays]:
        wiring: Wiring = call.options
        return operands, [y if n in passes.saved(wiring) else None for n, y in enumerate(results)]


COMPILED = _Compiled(
    name="compiled", gradient=lambda point, *g: gradients(point.call.options, point, g, Hints())
)

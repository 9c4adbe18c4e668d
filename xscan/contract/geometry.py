"""From a problem's shapes and strides to the few loops that a kernel needs.

A kernel has an *accessor* for each of the operator's inputs, then its outputs, then its seeds: a
buffer, an offset, and a stride for each loop. Transposing, reversing and broadcasting are all in
the strides, so none of them costs a copy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from math import prod
from operator import mul
from typing import NamedTuple

from xscan.contract.problems import (
    FoldProblem,
    MapProblem,
    Position,
    ReduceProblem,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.operators import DType, Operator
from xscan.operators.dtypes import ITEMSIZE


class Accessor(NamedTuple):
    """Where one input, output or seed starts."""

    slot: int | None
    """Its place among the buffers. `None` for a `Position`, whose offset is its value."""
    dtype: DType
    offset: int
    """From the buffer's address to the first element visited, in elements. May be negative."""
    alignment: int
    """Of the buffer's address, in bytes, before the offset is added."""
    shift: int = 0
    """As in `View`. The offset does not include it."""


class Loop(NamedTuple):
    """One axis, or several merged."""

    size: int
    strides: tuple[int, ...]
    """For each accessor, in elements. Any may be negative, and those not written may be zero."""


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """A batch of independent lines. No loop is empty."""

    operator: Operator
    accessors: tuple[Accessor, ...]
    parameters: tuple[int, ...]
    """The place among the buffers of each of the operator's parameters."""
    batch: tuple[Loop, ...]
    """From the largest stride to the smallest. Empty if there is one line."""

    @property
    def lines(self) -> int:
        """The number of independent scans or reductions."""
        return prod([loop.size for loop in self.batch])

    @property
    def blocks(self) -> list[range]:
        """The runs of accessors that are the numbers of one element, and differ only in offset."""
        first_output = len(self.operator.inputs)

        def array(at: int) -> object:
            slot, _, _, _, shift = self.accessors[at]
            return at if slot is None else (slot, shift, at < first_output)

        runs = (list(run) for _, run in groupby(range(len(self.accessors)), array))
        return [range(run[0], run[-1] + 1) for run in runs]


@dataclass(frozen=True, kw_only=True)
class ScanGeometry(Geometry):
    """A scan, always forward: `reverse` has become negative strides.

    An output may be an input, element for element, so a kernel must be done reading a position
    before it writes there. Nothing else overlaps an output.
    """

    axis: Loop
    """Its size counts the outputs."""
    exclusive: bool
    readable: int
    """How many positions of the inputs exist: the size, or one less if exclusive. May be zero."""


@dataclass(frozen=True, kw_only=True)
class ReduceGeometry(Geometry):
    """A reduction. No output overlaps an input."""

    axes: tuple[Loop, ...]
    """At least one, outermost first. The outputs' strides are zero.

    If the operator commutes they are sorted like the batch; if not, they keep their order.
    """


def element_strides(spec: Spec) -> tuple[int, ...]:
    """Return an array's strides in elements, with zero for any axis of length one."""
    assert spec.strides is not None
    itemsize = ITEMSIZE[spec.dtype]
    axes = zip(spec.shape, spec.strides, strict=True)
    return tuple([stride // itemsize if size > 1 else 0 for size, stride in axes])


def memory_order(problem: FoldProblem) -> list[int]:
    """Return the problem's axes from the slowest to the fastest in its largest input."""
    order = list(range(len(problem.shape)))
    if len(order) < 2:
        return order
    views = {view.slot: view for view in problem.inputs if isinstance(view, View)}.values()
    strides = [_input(problem, view).strides for view in views]
    leader = max(strides, key=lambda own: prod(compress(problem.shape, own)), default=())
    # An axis that the leader does not move along keeps its place in row-major order.
    moving = [(-abs(step), axis) for axis, step in enumerate(leader) if step]
    for (_, place), (_, axis) in zip(moving, sorted(moving), strict=True):
        order[place] = axis
    return order


def scan_geometry(problem: ScanProblem) -> ScanGeometry:
    """Reduce a scan whose arrays all have strides, and whose results are not empty, to loops."""
    axis, length = problem.axis, problem.shape[problem.axis]
    shape = problem.results[0].shape[: len(problem.shape)]
    inputs = [_input(problem, source) for source in problem.inputs]
    outputs = _outputs(problem, shape)
    seeds = [_input(problem, view) for view in problem.seeds]
    if problem.reverse:
        inputs = [_flipped(each, axis, length) for each in inputs]
        outputs = [_flipped(each, axis, shape[axis]) for each in outputs]
        seeds = [_flipped(each, axis, length) for each in seeds]
    arrays = inputs + outputs + seeds
    return ScanGeometry(
        operator=problem.operator,
        accessors=tuple(each.accessor for each in arrays),
        parameters=problem.parameters,
        batch=_loops(arrays, shape, [other for other in memory_order(problem) if other != axis]),
        axis=_loop(arrays, shape, axis),
        exclusive=problem.exclusive or problem.include_initial,
        readable=length,
    )


def reduce_geometry(problem: ReduceProblem) -> ReduceGeometry | ScanGeometry:
    """Reduce a reduction likewise. That of no elements is the start of an exclusive scan."""
    shape, order = problem.shape, memory_order(problem)
    kept = tuple(1 if axis in problem.axes else size for axis, size in enumerate(shape))
    arrays = [_input(problem, source) for source in problem.inputs] + _outputs(problem, kept)
    operator, accessors = problem.operator, tuple(each.accessor for each in arrays)
    batch = _loops(arrays, kept, order)
    once = Loop(1, (0,) * len(arrays))
    if 0 in shape:
        return ScanGeometry(
            operator=operator,
            accessors=accessors,
            parameters=problem.parameters,
            batch=batch,
            axis=once,
            exclusive=True,
            readable=0,
        )
    reduced = [axis for axis in order if axis in problem.axes]
    axes = _loops(arrays, shape, reduced if operator.commutes else problem.axes)
    return ReduceGeometry(
        operator=operator,
        accessors=accessors,
        parameters=problem.parameters,
        batch=batch,
        axes=axes or (once,),
    )


def map_geometry(problem: MapProblem) -> Geometry:
    """Reduce an elementwise function likewise."""
    arrays = [_input(problem, source) for source in problem.inputs]
    arrays += _outputs(problem, problem.shape)
    return Geometry(
        operator=problem.operator,
        accessors=tuple(each.accessor for each in arrays),
        parameters=problem.parameters,
        batch=_loops(arrays, problem.shape, memory_order(problem)),
    )


def lines_along(
    problem: FoldProblem, axis: int
) -> tuple[tuple[Accessor, ...], tuple[Loop, ...], Loop]:
    """Return the accessors, the batch and the loop over the inputs' `axis`, as they lie."""
    arrays = [_input(problem, source) for source in problem.inputs]
    arrays += _outputs(problem, problem.results[0].shape[: len(problem.shape)])
    others = [other for other in memory_order(problem) if other != axis]
    along = Loop(problem.shape[axis], tuple(each.strides[axis] for each in arrays))
    return tuple(each.accessor for each in arrays), _loops(arrays, problem.shape, others), along


def merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Drop loops that run once, and join neighbours that every accessor steps through as one."""
    result: list[Loop] = []
    for loop in loops:
        if loop.size == 1:
            continue
        if result and result[-1].strides == tuple(loop.size * step for step in loop.strides):
            result[-1] = Loop(result[-1].size * loop.size, loop.strides)
        else:
            result.append(loop)
    return tuple(result)


class _Strided(NamedTuple):
    """An accessor with its stride along each of the problem's axes."""

    accessor: Accessor
    strides: tuple[int, ...]


def _strided(spec: Spec, view: View) -> _Strided:
    """Follow a view of an array, whose leading axes are the view's but for ones."""
    strides, leading = element_strides(spec), len(spec.shape) - len(view.at)
    if view.shape == spec.shape and not view.at:
        return _Strided(Accessor(view.slot, spec.dtype, 0, spec.alignment, view.shift), strides)
    moving = (step for size, step in zip(spec.shape[:leading], strides, strict=False) if size != 1)
    offset = sum(map(mul, view.at, strides[leading:]))
    return _Strided(
        Accessor(view.slot, spec.dtype, offset, spec.alignment, view.shift),
        tuple([0 if size == 1 else next(moving) for size in view.shape]),
    )


def _input(problem: FoldProblem, source: View | Position) -> _Strided:
    if isinstance(source, Position):
        return _Strided(Accessor(None, "int64", source.start, 0), source.weights)
    spec = problem.operands[source.slot]
    assert isinstance(spec, Spec)
    return _strided(spec, source)


def _outputs(problem: FoldProblem, shape: Shape) -> list[_Strided]:
    return [
        _strided(problem.results[number], View(len(problem.operands) + number, shape, index))
        for number, _, index, _ in problem.outputs
    ]


def _flipped(each: _Strided, axis: int, length: int) -> _Strided:
    accessor, strides = each
    last = accessor.offset + max(length - 1, 0) * strides[axis]
    return _Strided(
        accessor._replace(offset=last), (*strides[:axis], -strides[axis], *strides[axis + 1 :])
    )


def _loops(arrays: Sequence[_Strided], shape: Shape, axes: Iterable[int]) -> tuple[Loop, ...]:
    return merged([_loop(arrays, shape, axis) for axis in axes if shape[axis] != 1])


def _loop(arrays: Sequence[_Strided], shape: Shape, axis: int) -> Loop:
    return Loop(shape[axis], tuple([each.strides[axis] for each in arrays]))

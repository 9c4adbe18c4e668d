"""From a problem's shapes and strides to the few loops that a kernel needs.

A kernel sees *tracks*: the operator's inputs, then its outputs, then its seeds. A track is a
buffer, an offset, and a stride for each loop. Transposing, reversing and broadcasting are all in
the strides, so none of them costs a copy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xscan.contract.problems import (
    FoldProblem,
    Position,
    ReduceProblem,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.operators import DType, Operator
from xscan.operators.dtypes import ITEMSIZE


class Track(NamedTuple):
    """Where one input, output or seed starts."""

    slot: int | None
    """Its place among the buffers. `None` for a `Position`, whose offset is its value."""
    dtype: DType
    offset: int
    """From the buffer's address to the first element visited, in elements. May be negative."""
    alignment: int
    """Of the buffer's address, in bytes, before the offset is added."""


class Loop(NamedTuple):
    """One axis, or several merged."""

    size: int
    strides: tuple[int, ...]
    """For each track, in elements. Any may be negative, and an input's or a seed's may be zero."""


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """A batch of independent lines. No loop is empty."""

    operator: Operator
    tracks: tuple[Track, ...]
    parameters: tuple[int, ...]
    """The place among the buffers of each of the operator's parameters."""
    batch: tuple[Loop, ...]
    """From the largest stride to the smallest. Empty if there is one line."""

    @property
    def lines(self) -> int:
        """The number of independent scans or reductions."""
        return prod(loop.size for loop in self.batch)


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
    return tuple(
        stride // itemsize if size > 1 else 0
        for size, stride in zip(spec.shape, spec.strides, strict=True)
    )


def memory_order(problem: FoldProblem) -> list[int]:
    """Return the problem's axes from the slowest to the fastest in its largest input."""
    views = [view for view in problem.inputs if isinstance(view, View)]
    strides = [_view_strides(problem, view) for view in views]
    leader = max(strides, key=lambda own: _extent(problem.shape, own), default=None)
    # An axis that the leader does not move along keeps its place in row-major order.
    order = list(range(len(problem.shape)))
    if leader is not None:
        moving = [axis for axis in order if leader[axis]]
        by_stride = sorted(moving, key=lambda axis: -abs(leader[axis]))
        for place, axis in zip(moving, by_stride, strict=True):
            order[place] = axis
    return order


def scan_geometry(problem: ScanProblem) -> ScanGeometry:
    """Reduce a scan whose arrays all have strides, and whose results are not empty, to loops."""
    axis, length = problem.axis, problem.shape[problem.axis]
    shape = problem.results[0].shape
    inputs = [_input(problem, source) for source in problem.inputs]
    outputs = _outputs(problem, shape)
    seeds = [_input(problem, view) for view in problem.seeds]
    if problem.reverse:
        inputs = [_flipped(walk, axis, length) for walk in inputs]
        outputs = [_flipped(walk, axis, shape[axis]) for walk in outputs]
        seeds = [_flipped(walk, axis, length) for walk in seeds]
    walks = inputs + outputs + seeds
    return ScanGeometry(
        operator=problem.operator,
        tracks=tuple(walk.track for walk in walks),
        parameters=problem.parameters,
        batch=_loops(walks, shape, (other for other in memory_order(problem) if other != axis)),
        axis=Loop(shape[axis], tuple(walk.strides[axis] for walk in walks)),
        exclusive=problem.exclusive or problem.include_initial,
        readable=length,
    )


def reduce_geometry(problem: ReduceProblem) -> ReduceGeometry | ScanGeometry:
    """Reduce a reduction likewise. That of no elements is the start of an exclusive scan."""
    shape, order = problem.shape, memory_order(problem)
    kept = tuple(1 if axis in problem.axes else size for axis, size in enumerate(shape))
    walks = [_input(problem, source) for source in problem.inputs] + _outputs(problem, kept)
    operator, tracks = problem.operator, tuple(walk.track for walk in walks)
    batch = _loops(walks, kept, order)
    once = Loop(1, (0,) * len(walks))
    if 0 in shape:
        return ScanGeometry(
            operator=operator,
            tracks=tracks,
            parameters=problem.parameters,
            batch=batch,
            axis=once,
            exclusive=True,
            readable=0,
        )
    reduced = [axis for axis in order if axis in problem.axes]
    axes = _loops(walks, shape, reduced if operator.commutes else problem.axes)
    return ReduceGeometry(
        operator=operator,
        tracks=tracks,
        parameters=problem.parameters,
        batch=batch,
        axes=axes or (once,),
    )


def merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Drop loops that run once, and join neighbours that every track walks as one."""
    result: list[Loop] = []
    for loop in loops:
        if loop.size == 1:
            continue
        if result and result[-1].strides == tuple(loop.size * step for step in loop.strides):
            result[-1] = Loop(result[-1].size * loop.size, loop.strides)
        else:
            result.append(loop)
    return tuple(result)


class _Walk(NamedTuple):
    """A track with its stride along each of the problem's axes."""

    track: Track
    strides: tuple[int, ...]


def _extent(shape: Shape, strides: Sequence[int]) -> int:
    return prod(size for size, stride in zip(shape, strides, strict=True) if stride)


def _strides_at(spec: Spec, shape: Shape) -> tuple[int, ...]:
    """Return the strides of an array as seen with `shape`, which is its own but for ones."""
    moving = (
        step for size, step in zip(spec.shape, element_strides(spec), strict=True) if size != 1
    )
    return tuple(0 if size == 1 else next(moving) for size in shape)


def _view_strides(problem: FoldProblem, view: View) -> tuple[int, ...]:
    spec = problem.operands[view.slot]
    assert isinstance(spec, Spec)
    return _strides_at(spec, view.shape)


def _input(problem: FoldProblem, source: View | Position) -> _Walk:
    if isinstance(source, Position):
        return _Walk(Track(None, "int64", source.start, 0), source.weights)
    spec = problem.operands[source.slot]
    assert isinstance(spec, Spec)
    return _Walk(Track(source.slot, spec.dtype, 0, spec.alignment), _view_strides(problem, source))


def _outputs(problem: FoldProblem, shape: Shape) -> list[_Walk]:
    return [
        _Walk(Track(slot, spec.dtype, 0, spec.alignment), _strides_at(spec, shape))
        for slot, spec in enumerate(problem.results, start=len(problem.operands))
    ]


def _flipped(walk: _Walk, axis: int, length: int) -> _Walk:
    track, strides = walk
    last = track.offset + max(length - 1, 0) * strides[axis]
    return _Walk(
        track._replace(offset=last), (*strides[:axis], -strides[axis], *strides[axis + 1 :])
    )


def _loops(walks: Sequence[_Walk], shape: Shape, axes: Iterable[int]) -> tuple[Loop, ...]:
    return merged(Loop(shape[axis], tuple(walk.strides[axis] for walk in walks)) for axis in axes)

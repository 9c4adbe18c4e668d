"""From a geometry to passes over tiles, by pure functions.

Where lines are cut into pieces, the pieces' totals go to scratch memory. There they make a smaller
problem of the same kind.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple, TypeVar

from xscan.contract import Accessor, Geometry, Loop, ReduceGeometry, ScanGeometry
from xscan.contract.rounding import round_up
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.tiles import RUN, SCRATCH, Cut, Pass, Variant
from xscan_numpy.tiling import Tiling, choose

G = TypeVar("G", bound=Geometry)

_CACHE_LINE = 64


class Schedule(NamedTuple):
    """The passes in order, and the scratch memory that they share."""

    passes: tuple[Pass, ...]
    scratch_bytes: int


def scan(geometry: ScanGeometry, vector_bytes: int, scratch: int = 0) -> Schedule:
    """Schedule a scan, given the scratch bytes that are taken already."""
    geometry = _with_a_batch(geometry)
    axis, operator, batch = geometry.axis, geometry.operator, geometry.batch
    tiling = choose(geometry, axis, _once(geometry), 1, vector_bytes)
    pieces = Cut(axis, tiling.piece).pieces
    if pieces == 1:
        return Schedule((_pass(geometry, tiling, axis, _once(geometry)),), scratch)

    # The last piece's total is of no use.
    totals = _Totals(geometry, [pieces - 1], tiling, scratch)
    most = axis._replace(size=(pieces - 1) * tiling.piece)
    first = totals.filling(geometry, tiling, most, _once(geometry))
    seeds = slice(len(operator.inputs) + len(operator.outputs), None)
    between = ScanGeometry(
        operator=_of_states(operator, finished=False),
        accessors=totals.tracks * 2 + geometry.accessors[seeds],
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loop.size, (stride,) * len(totals.tracks) * 2 + loop.strides[seeds])
            for loop, stride in zip(batch, totals.batch, strict=True)
        ),
        axis=Loop(pieces - 1, (totals.step,) * len(totals.tracks) * 2 + axis.strides[seeds]),
        exclusive=False,
        readable=pieces - 1,
    )
    middle = scan(between, vector_bytes, totals.end)
    return Schedule(
        (first, *middle.passes, totals.carrying(geometry, tiling)), middle.scratch_bytes
    )


def reduce(geometry: ReduceGeometry, vector_bytes: int, scratch: int = 0) -> Schedule:
    """Schedule a reduction, given the scratch bytes that are taken already."""
    geometry = _with_a_batch(_forwards(geometry) if geometry.operator.commutes else geometry)
    operator, axes = geometry.operator, list(geometry.axes)
    if operator.commutes and len(axes) > 1 and axes[-1].size < min(RUN, axes[-2].size):
        axes[-2:] = axes[-1], axes[-2]
    *outer, repeats, axis = axes if len(axes) > 1 else (_once(geometry), *axes)
    tiling = choose(geometry, axis, repeats, prod(loop.size for loop in outer), vector_bytes)
    counts = [loop.size for loop in outer]
    counts += [Cut(repeats, tiling.repeats).pieces, Cut(axis, tiling.piece).pieces]
    if prod(counts) == 1:
        return Schedule((_pass(geometry, tiling, axis, repeats),), scratch)

    totals = _Totals(geometry, counts, tiling, scratch)
    first = totals.filling(geometry, tiling, axis, repeats, outer)
    members, outputs = len(totals.tracks), slice(len(operator.inputs), None)
    rest = ReduceGeometry(
        operator=_of_states(operator, finished=True),
        accessors=totals.tracks + geometry.accessors[outputs],
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loop.size, (stride,) * members + loop.strides[outputs])
            for loop, stride in zip(geometry.batch, totals.batch, strict=True)
        ),
        axes=(Loop(prod(counts), (totals.step,) * members + axis.strides[outputs]),),
    )
    later = reduce(rest, vector_bytes, totals.end)
    return Schedule((first, *later.passes), later.scratch_bytes)


class _Totals:
    """A state in scratch memory for each piece of each line."""

    def __init__(
        self, geometry: Geometry, counts: Sequence[int], tiling: Tiling, start: int
    ) -> None:
        self._counts = counts
        self.step = geometry.lines if tiling.across else 1
        """From one piece to the next, in elements."""
        self.batch = [0] * len(geometry.batch)
        """The stride of each batch loop."""
        stride = 1 if tiling.across else prod(counts)
        for at in sorted(range(len(self.batch)), key=lambda at: (at != tiling.leader, -at)):
            self.batch[at], stride = stride, stride * geometry.batch[at].size
        self.tracks: tuple[Accessor, ...] = ()
        self.end = start
        for dtype in geometry.operator.state:
            self.tracks += (Accessor(SCRATCH, dtype, self.end // ITEMSIZE[dtype], 16),)
            size = geometry.lines * prod(counts) * ITEMSIZE[dtype]
            self.end += round_up(size, _CACHE_LINE)

    def filling(
        self,
        geometry: Geometry,
        tiling: Tiling,
        axis: Loop,
        repeats: Loop,
        outer: Sequence[Loop] = (),
    ) -> Pass:
        """Return the pass that reduces each piece into its total."""
        operator, members = geometry.operator, len(self.tracks)
        inputs = len(operator.inputs)

        def joined(loop: Loop, stride: int = 0) -> Loop:
            return Loop(loop.size, loop.strides[:inputs] + (stride,) * members)

        steps = [self.step * prod(self._counts[at + 1 :]) for at in range(len(self._counts))]
        pieces = Geometry(
            operator=replace(operator.unfinished(), seed=None, wide=operator.wide),
            accessors=geometry.accessors[:inputs] + self.tracks,
            parameters=geometry.parameters,
            batch=(*map(joined, geometry.batch, self.batch), *map(joined, outer, steps)),
        )
        hops = (self.step, self.step * self._counts[-1])
        return _pass(pieces, tiling, joined(axis), joined(repeats), members, hops)

    def carrying(self, geometry: ScanGeometry, tiling: Tiling) -> Pass:
        """Return the pass that scans each piece, from the total of the pieces before it."""
        members = len(self.tracks)

        def joined(loop: Loop, stride: int = 0) -> Loop:
            return Loop(loop.size, loop.strides + (stride,) * members)

        carries = tuple(track._replace(offset=track.offset - self.step) for track in self.tracks)
        carried = replace(
            geometry,
            accessors=geometry.accessors + carries,
            batch=tuple(map(joined, geometry.batch, self.batch)),
        )
        return _pass(
            carried, tiling, joined(geometry.axis), _once(carried), members, (self.step, 0)
        )


def _pass(
    geometry: Geometry,
    tiling: Tiling,
    axis: Loop,
    repeats: Loop,
    totals: int = 0,
    hops: tuple[int, int] = (0, 0),
) -> Pass:
    """Lay tiles over a geometry.

    Its last `totals` tracks move only between tiles: by `hops` along the axis and the repeats.
    """
    batch = list(geometry.batch)
    lines = batch.pop(tiling.leader)
    cuts = Cut(lines, tiling.strip), Cut(axis, tiling.piece), Cut(repeats, tiling.repeats)
    own = len(geometry.accessors) - totals
    grid = [Loop(loop.size, (*loop.strides, 0, 0, 0)) for loop in batch]
    for number, (cut, hop) in enumerate(zip(cuts, (0, *hops), strict=True)):
        strides = [cut.step * stride for stride in cut.loop.strides]
        strides[own:] = [stride + hop for stride in strides[own:]]
        grid.append(Loop(cut.pieces, (*strides, *(cut.step * (at == number) for at in range(3)))))
    # Tiles that are neighbours in memory are consecutive tasks, and so go to one thread.
    arrays = [at for at, track in enumerate(geometry.accessors[:own]) if track.slot is not None]
    grid.sort(key=lambda loop: -sum(abs(loop.strides[at]) for at in arrays))
    positions = tuple(track.slot is None for track in geometry.accessors)
    variant = Variant(geometry.operator, False, tiling.across, tiling.lanes, positions, False)
    readable = axis.size
    if isinstance(geometry, ScanGeometry):
        variant = variant._replace(scans=True, exclusive=geometry.exclusive, carried=totals > 0)
        readable = geometry.readable
    lying = lines if tiling.across else axis
    dense = lying.size == 1 or all(lying.strides[track] == 1 for track in variant.streams)
    moving = tuple(loop for loop in grid if loop.size > 1)
    return Pass(variant._replace(dense=dense), geometry.accessors, cuts, moving, readable)


def _of_states(operator: Operator, finished: bool) -> Operator:
    """Return the operator that folds stored states."""
    resumed = (operator if finished else operator.unfinished()).resumed()
    return replace(resumed, wide=operator.wide)


def _forwards(geometry: ReduceGeometry) -> ReduceGeometry:
    """Turn round the axes along which the first input runs backwards."""
    tracks, axes = list(geometry.accessors), list(geometry.axes)
    for at, (size, strides) in enumerate(axes):
        if strides[0] < 0:
            ends = zip(tracks, strides, strict=True)
            tracks = [track._replace(offset=track.offset + (size - 1) * by) for track, by in ends]
            axes[at] = Loop(size, tuple(-stride for stride in strides))
    return replace(geometry, accessors=tuple(tracks), axes=tuple(axes))


def _once(geometry: Geometry) -> Loop:
    return Loop(1, (0,) * len(geometry.accessors))


def _with_a_batch(geometry: G) -> G:
    return geometry if geometry.batch else replace(geometry, batch=(_once(geometry),))

"""From a geometry to passes over tiles, by pure functions.

Where lines are cut into pieces, the pieces' totals go to scratch memory. There they make a smaller
problem of the same kind.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from xscan.contract import Accessor, Geometry, Loop, ReduceGeometry, ScanGeometry
from xscan.contract.rounding import round_up
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.fold.costs import work_of
from xscan_numpy.fold.passes import Pass, Split
from xscan_numpy.fold.tiles import FAR, Tile, Variant, streams
from xscan_numpy.fold.tiling import Tiling
from xscan_numpy.launch import SCRATCH

G = TypeVar("G", bound=Geometry)

Body = Callable[[Tile], None]

_WORTH_A_KERNEL = 1 << 16
"""The elements for which a reversed, broadcast or strided layout is compiled apart from others."""
_LONGEST_STEP = 8
"""Between lanes, if shuffling whole vectors is to beat moving each element."""
_IN_LAST_CACHE = 1 << 24
"""Bytes of input. From further away the first cache cannot have enough lines on their way."""


class Partials:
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
        for at in sorted(range(len(self.batch)), key=lambda at: (at != tiling.line_loop, -at)):
            self.batch[at], stride = stride, stride * geometry.batch[at].size
        self.accessors: tuple[Accessor, ...] = ()
        self.end = start
        for dtype in geometry.operator.state:
            self.accessors += (Accessor(SCRATCH, dtype, self.end // ITEMSIZE[dtype], 16),)
            size = geometry.lines * prod(counts) * ITEMSIZE[dtype]
            self.end += round_up(size, CACHE_LINE)

    def reducing(
        self,
        body: Body,
        geometry: Geometry,
        tiling: Tiling,
        axis: Loop,
        repeats: Loop,
        outer: Sequence[Loop] = (),
    ) -> Pass:
        """Return the pass that reduces each piece into its total."""
        operator, members = geometry.operator, len(self.accessors)
        inputs = len(operator.inputs)

        def joined(loop: Loop, stride: int = 0) -> Loop:
            return Loop(loop.size, loop.strides[:inputs] + (stride,) * members)

        steps = [self.step * prod(self._counts[at + 1 :]) for at in range(len(self._counts))]
        pieces = ReduceGeometry(
            operator=replace(operator.unfinished(), seed=None, wide=operator.wide),
            accessors=geometry.accessors[:inputs] + self.accessors,
            parameters=geometry.parameters,
            batch=(*map(joined, geometry.batch, self.batch), *map(joined, outer, steps)),
            axes=(),
        )
        jumps = (self.step, self.step * self._counts[-1])
        return tiled(body, pieces, tiling, joined(axis), joined(repeats), members, jumps)

    def scanning(self, body: Body, geometry: ScanGeometry, tiling: Tiling) -> Pass:
        """Return the pass that scans each piece, from the total of the pieces before it."""
        members = len(self.accessors)

        def joined(loop: Loop, stride: int = 0) -> Loop:
            return Loop(loop.size, loop.strides + (stride,) * members)

        carries = tuple(each._replace(offset=each.offset - self.step) for each in self.accessors)
        carried = replace(
            geometry,
            accessors=geometry.accessors + carries,
            batch=tuple(map(joined, geometry.batch, self.batch)),
        )
        axis = joined(geometry.axis)
        return tiled(body, carried, tiling, axis, once(carried), members, (self.step, 0))


def tiled(
    body: Body,
    geometry: Geometry,
    tiling: Tiling,
    axis: Loop,
    repeats: Loop,
    partials: int = 0,
    jumps: tuple[int, int] = (0, 0),
) -> Pass:
    """Lay tiles over a geometry.

    The last `partials` accessors move only between tiles, by `jumps` along the axis and repeats.
    """
    operator, accessors, batch = geometry.operator, geometry.accessors, list(geometry.batch)
    lines = batch.pop(tiling.line_loop)
    splits = Split(lines, tiling.strip), Split(axis, tiling.piece), Split(repeats, tiling.repeats)
    own = len(accessors) - partials
    grid = [Loop(loop.size, (*loop.strides, 0, 0, 0)) for loop in batch if loop.size > 1]
    for number, (loop, step) in enumerate(splits):
        if loop.size > step:
            strides = [step * stride for stride in loop.strides]
            strides[own:] = [stride + (0, *jumps)[number] for stride in strides[own:]]
            strides += [step * (at == number) for at in range(3)]
            grid.append(Loop(splits[number].pieces, tuple(strides)))
    if len(grid) > 1:
        # Tiles that are neighbours in memory are consecutive tasks, and so go to one thread.
        arrays = [at for at in range(own) if accessors[at].slot is not None]
        grid.sort(key=lambda loop: -sum(abs(loop.strides[at]) for at in arrays))

    reduces = isinstance(geometry, ReduceGeometry)
    positions = tuple([each.slot is None for each in accessors])
    vector, moving = lines if tiling.across else axis, streams(operator, reduces, positions)
    steps = [vector.strides[at] if vector.size > 1 else 1 for at in moving]
    count = geometry.lines * axis.size * repeats.size
    size = sum([ITEMSIZE[accessors[at].dtype] for at in moving])
    variant = Variant(
        *(body, operator, reduces, tiling.across, tiling.lanes, positions),
        shifts=tuple([each.shift for each in accessors]),
        steps=_compiled_in(steps, tiling, count),
        exclusive=isinstance(geometry, ScanGeometry) and geometry.exclusive,
        depth=tiling.depth,
        gathers=tiling.gathers,
        carried=partials > 0 and not reduces,
        cached=reduces and count * size <= _IN_LAST_CACHE,
    )
    readable = geometry.readable if isinstance(geometry, ScanGeometry) else axis.size
    elements = tiling.strip * tiling.piece * tiling.repeats
    work = work_of(elements, operator, tiling.lanes, tiling.searches)
    return Pass(variant, accessors, splits, tuple(grid), readable, work)


def _compiled_in(steps: list[int], tiling: Tiling, count: int) -> tuple[int, ...]:
    """Return `Variant.steps`. Small problems share a few kernels."""
    if count >= _WORTH_A_KERNEL:
        longest = max(min(_LONGEST_STEP, tiling.lanes // 2), 1)
        return tuple([step if -1 <= step <= longest else FAR for step in steps])
    if tiling.gathers:
        return (FAR,) * len(steps)
    return tuple(steps) if all(step == 1 for step in steps) else ()


def of_states(operator: Operator, finished: bool) -> Operator:
    """Return the operator that folds stored states."""
    resumed = (operator if finished else operator.unfinished()).resumed()
    return replace(resumed, wide=operator.wide)


def once(geometry: Geometry) -> Loop:
    """Return a loop of one turn."""
    return Loop(1, (0,) * len(geometry.accessors))


def with_a_batch(geometry: G) -> G:
    """Give a single line a loop to lie in."""
    if geometry.batch:
        return geometry
    fields: dict[str, Any] = {**vars(geometry), "batch": (once(geometry),)}
    return type(geometry)(**fields)  # Three times as fast as `replace`.

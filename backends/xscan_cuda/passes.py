"""Splits a reduction into passes, each over one axis and at most one box of it per result."""

from dataclasses import replace

from xscan.contract import Accessor, Loop, ReduceGeometry
from xscan.contract.geometry import merged
from xscan.contract.rounding import round_up
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.boxes import Box, Lines, choose_box

SCRATCH = -1
"""The slot of the scratch memory, which follows the other buffers."""


def split(geometry: ReduceGeometry) -> tuple[list[tuple[Lines, Box]], int]:
    """Return the passes, and the bytes of scratch memory that hold the states between them."""
    passes: list[tuple[Lines, Box]] = []
    used = 0
    while True:
        axes, operator = list(geometry.axes), geometry.operator
        # The longest axis leaves the fewest states, but only the last keeps the order.
        axis = axes.pop(
            axes.index(max(axes, key=lambda loop: loop.size)) if operator.commutes else -1
        )
        lines = Lines(operator, geometry.accessors, axis, geometry.batch, axis.size, reduces=True)
        if not axes and (box := choose_box(lines)).steps.boxes == 1:
            return [*passes, (lines, box)], used
        lines, box, geometry, used = _early_pass(geometry, axis, axes, used)
        passes.append((lines, box))


def _early_pass(
    geometry: ReduceGeometry, axis: Loop, others: list[Loop], used: int
) -> tuple[Lines, Box, ReduceGeometry, int]:
    """Return a pass that leaves states in scratch memory, what is left to do, and the bytes used.

    Each member of the state gets a dense array, laid out like the input but with what remains of
    `axis` outermost.
    """
    operator = geometry.operator
    inputs, members = len(operator.inputs), len(operator.state)
    loops = [*others, *geometry.batch]
    fastest_first = sorted(range(len(loops)), key=lambda at: abs(loops[at].strides[0]))
    strides, size = {}, 1
    for at in fastest_first:
        strides[at], size = size, size * loops[at].size

    def writing(loop: Loop, stride: int) -> Loop:
        return Loop(loop.size, loop.strides[:inputs] + (stride,) * members)

    def reading(loop: Loop, stride: int) -> Loop:
        return Loop(loop.size, (stride,) * members + loop.strides[inputs:])

    lines = Lines(
        operator.unfinished(),
        geometry.accessors[:inputs]
        + tuple(Accessor(SCRATCH, dtype, 0, 16) for dtype in operator.state),
        writing(axis, size),
        merged(writing(loops[at], strides[at]) for at in reversed(fastest_first)),
        axis.size,
        reduces=True,
    )
    box = choose_box(lines)
    states = []
    for track in lines.tracks[inputs:]:
        states.append(track._replace(offset=used // ITEMSIZE[track.dtype]))
        used += round_up(size * box.steps.boxes * ITEMSIZE[track.dtype], 16)
    left = [reading(loop, strides[at]) for at, loop in enumerate(loops)]
    chunks = reading(axis._replace(size=box.steps.boxes), size)
    remaining = replace(
        geometry,
        operator=operator.resumed(),
        accessors=(*states, *geometry.accessors[inputs:]),
        axes=merged([*left[: len(others)], chunks]) or (chunks,),
        batch=merged(left[len(others) :]),
    )
    return replace(lines, tracks=(*lines.tracks[:inputs], *states)), box, remaining, used

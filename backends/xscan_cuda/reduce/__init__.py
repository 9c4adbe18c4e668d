"""The reduce engine: passes of `reduce.cu`, each over one axis and one tile of it per result."""

from dataclasses import replace

from xscan.contract import Accessor, Loop, ReduceGeometry
from xscan.contract.geometry import merged
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import serial
from xscan_cuda.fold.launch import SCRATCH, Fold
from xscan_cuda.fold.regimes import choose_tiling
from xscan_cuda.fold.tiled import Tiled
from xscan_cuda.fold.tiling import Lines, Tiling
from xscan_cuda.runtime import Device

_MOST_PASSES = 6
"""Each is a kernel to compile, where serial runs take any number of axes at once."""
_MOST_JOINED = 2304
"""Tiles. With more, the GPU takes longer than the host does for a second launch."""
_POLLING_COST = 2
"""Of each byte that a thread of the last block polls, in tiles."""


def plan(geometry: ReduceGeometry, device: Device) -> Fold:
    """Schedule a reduction."""
    if len(geometry.axes) == 1:
        (axis,) = geometry.axes
        whole = Lines(geometry.operator, geometry.accessors, axis, geometry.batch, axis.size, True)
        tiled = Tiled(whole, choose_tiling(whole, device.shared_bytes), device)
        if tiled.fits and (not tiled.split or _is_worth_joining(whole, tiled.tiling)):
            return tiled.alone(geometry.parameters)
    planned, scratch_bytes = _split(geometry)
    passes = [Tiled(lines, tiling, device) for lines, tiling in planned]
    if len(passes) > _MOST_PASSES or not all(each.fits for each in passes):
        return serial.reduce(geometry, device)
    launches = [each.launch() for each in passes]
    return Fold(launches, "; then ".join(map(str, passes)), geometry.parameters, scratch_bytes)


def _is_worth_joining(lines: Lines, tiling: Tiling) -> bool:
    """Return whether the tiles, and one block's folding of their totals, are soon done."""
    polling = _POLLING_COST * ceil_div(tiling.steps.tiles, tiling.runs) * lines.handed_on
    return tiling.items <= tiling.steps.size and tiling.blocks + polling <= _MOST_JOINED


def _split(geometry: ReduceGeometry) -> tuple[list[tuple[Lines, Tiling]], int]:
    """Return the passes, and the bytes of scratch memory that hold the states between them."""
    passes: list[tuple[Lines, Tiling]] = []
    used = 0
    while True:
        axes, operator = list(geometry.axes), geometry.operator
        # The longest axis leaves the fewest states, but only the last keeps the order.
        sizes = [loop.size for loop in axes]
        axis = axes.pop(sizes.index(max(sizes)) if operator.commutes else -1)
        lines = Lines(operator, geometry.accessors, axis, geometry.batch, axis.size, reduces=True)
        if not axes and (tiling := choose_tiling(lines)).steps.tiles == 1:
            return [*passes, (lines, tiling)], used
        lines, tiling, geometry, used = _early_pass(geometry, axis, axes, used)
        passes.append((lines, tiling))


def _early_pass(
    geometry: ReduceGeometry, axis: Loop, others: list[Loop], used: int
) -> tuple[Lines, Tiling, ReduceGeometry, int]:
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

    written = [Accessor(SCRATCH, dtype, 0, 16) for dtype in operator.state]
    lines = Lines(
        operator.unfinished(),
        (*geometry.accessors[:inputs], *written),
        writing(axis, size),
        merged(writing(loops[at], strides[at]) for at in reversed(fastest_first)),
        axis.size,
        reduces=True,
        leaves_states=True,
    )
    tiling = choose_tiling(lines)
    states = []
    for accessor in written:
        states.append(accessor._replace(offset=used // ITEMSIZE[accessor.dtype]))
        used += round_up(size * tiling.steps.tiles * ITEMSIZE[accessor.dtype], 16)
    left = [reading(loop, strides[at]) for at, loop in enumerate(loops)]
    chunks = reading(axis._replace(size=tiling.steps.tiles), size)
    remaining = replace(
        geometry,
        operator=operator.resumed(),
        accessors=(*states, *geometry.accessors[inputs:]),
        axes=merged([*left[: len(others)], chunks]) or (chunks,),
        batch=merged(left[len(others) :]),
    )
    return replace(lines, accessors=(*lines.accessors[:inputs], *states)), tiling, remaining, used

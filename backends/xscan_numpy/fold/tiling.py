"""Which way the vectors lie, and how large a tile is. Pure, and blind to the number of threads.

A line is folded in one go where possible. It is cut into pieces when there are too few lines to
share out, or when it is too long for accuracy, for the cache or for Ctrl-C.
"""

from collections.abc import Iterable
from functools import lru_cache
from math import inf
from operator import mul
from typing import NamedTuple

from xscan.contract import Geometry, Loop, ScanGeometry
from xscan.contract.rounding import ceil_div, power_below, round_up
from xscan.operators import Operator, dtypes
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import lower, real_parts
from xscan_numpy.fold.states import buffered_lines
from xscan_numpy.fold.tiles import RUN
from xscan_numpy.ir import printer

_TILE = 1 << 16
"""Elements in a tile, where there is a choice."""
_SMALLEST_TILE = 32
"""A reduction with smaller ones spends longer finding them than it would gathering."""
WORTH_SHARING = 1 << 21
"""The work, in elements times their cost, below which a second pass costs more than it gains."""
_WORTH_WIDENING = 1 << 18
"""Likewise for a kernel of its own, with more lanes for narrow integers."""
_LEAST_COST = 4
_LONGEST_TASK = 1 << 29
"""In the same unit: some tens of milliseconds."""
_FEWEST_TILES = {True: 8, False: 64}
"""By whether the problem is a scan, for which pieces mean reading the input twice."""
_FEWEST_LANES = 4
_DEPTH = 4
"""Of a scan whose `combine` costs more than shuffling its inputs and outputs."""
_SHORTEST_PIECE = 256
LONGEST_CHAIN = 8192
"""Roundings in a row: in float64 they add up to less than 1e-12."""
_NEAR_BYTES, _CACHED_BYTES = 1 << 14, 1 << 17
"""What a tile may span if it is to stay in the first cache, or in the second."""
_MOST_SCRATCH = 1 << 26


class Tiling(NamedTuple):
    """The shape of a tile."""

    across: bool
    lanes: int
    line_loop: int
    """Which of the batch loops holds a tile's lines."""
    strip: int
    """The number of lines."""
    piece: int
    """The length along the axis."""
    repeats: int
    searches: bool = False
    packs: bool = False
    """Whether a vector holds several rows of a narrow table."""
    depth: int = 1
    """As in `Variant`."""


@lru_cache(maxsize=1024)
def cost(operator: Operator, *names: str) -> int:
    """Estimate the work of one element, in vector instructions with their loads and stores."""
    graphs = filter(None, (getattr(operator, name) for name in names or ("lift", "combine")))
    return _LEAST_COST + sum(printer.cost(lower(graph, operator.parameters)) for graph in graphs)


def choose(geometry: Geometry, axis: Loop, repeats: Loop, copies: int, vector_bytes: int) -> Tiling:
    """Choose tiles for a geometry with at least one batch loop.

    Args:
        geometry: The problem.
        axis: The innermost of the loops that are folded.
        repeats: The next one.
        copies: The product of the sizes of the others.
        vector_bytes: The width of the processor's registers.
    """
    operator, scans = geometry.operator, isinstance(geometry, ScanGeometry)
    lanes = lanes_of(operator, vector_bytes)
    axis_pitch, repeats_pitch, *pitches = _pitches(geometry, (axis, repeats, *geometry.batch))
    across, line_loop = _direction(geometry, axis, lanes, axis_pitch, pitches)
    inner = pitches.index(min(pitches))
    if packs := not scans and _can_pack(geometry, geometry.batch[inner], axis, lanes):
        across, line_loop = True, inner
    lines, length = geometry.batch[line_loop], axis.size * repeats.size
    count, each = geometry.lines * copies, cost(operator)
    work = count * length * each
    searches = not (scans or across) and _can_search(geometry, axis, repeats, lanes)
    if not scans and (searches or across or operator.commutes) and work > _WORTH_WIDENING:
        members = operator.inputs[:1] if searches else operator.state
        room = lines.size if across else axis.size // 4
        room = lines.size * axis.size // RUN if packs else room
        full = vector_bytes // max(ITEMSIZE[dtypes.computed_as(dtype)] for dtype in members)
        lanes = max(lanes, min(full, power_below(room)))
    work = work_of(count * length, operator, lanes, searches)
    while (
        across
        and not packs
        and work > WORTH_SHARING
        and lanes // 2 >= max(lines.size, _FEWEST_LANES)
    ):
        lanes //= 2
    pitch, densest = pitches[line_loop], min(axis_pitch, repeats_pitch, *pitches)

    # Vectors that are not of neighbours come back to each cache line, which must still be there.
    strip, longest = lines.size, length
    if across:
        strip = min(strip, buffered_lines(operator, lanes))
        if pitch > densest:
            strip = min(strip, max(int(_NEAR_BYTES // (pitch * lanes)), 1) * lanes)
        strip = _even(lines.size, strip, lanes)
    elif axis_pitch > densest:
        longest = int(_CACHED_BYTES // axis_pitch)
    at_once = strip if across or axis_pitch > pitch else 1

    tiles = count // lines.size * ceil_div(lines.size, at_once)
    if work > WORTH_SHARING and tiles < _FEWEST_TILES[scans]:
        longest = min(longest, _TILE // at_once)
    longest = min(longest, _LONGEST_TASK // (at_once * each))
    if rounds(operator):
        in_runs = not scans and (across or operator.commutes)
        longest = min(longest, LONGEST_CHAIN * (1 if across else lanes) * (RUN if in_runs else 1))
    shortest = count * length * sum(map(ITEMSIZE.__getitem__, operator.state)) // _MOST_SCRATCH
    longest = max(longest, shortest, _SHORTEST_PIECE)
    if length < 2 * _SHORTEST_PIECE:
        longest = length

    piece = _even(axis.size, longest, lanes * RUN)
    turns = _even(repeats.size, max(longest // axis.size, 1), 1)
    if not across:
        strip = min(max(_TILE // (piece * turns), 1), strip) if at_once == 1 else strip
    deep = scans and not across and work > WORTH_SHARING and piece >= (_DEPTH - 1) * lanes
    depth = _DEPTH if deep and cost(operator, "combine") > _LEAST_COST + 1 else 1
    return Tiling(across, lanes, line_loop, strip, piece, turns, searches, packs, depth)


def work_of(elements: int, operator: Operator, lanes: int, searches: bool) -> int:
    """Return elements times their cost, which is less where many narrow ones share a vector."""
    return ceil_div(elements * (_LEAST_COST if searches else cost(operator)), max(lanes // 16, 1))


def _can_pack(geometry: Geometry, lines: Loop, axis: Loop, lanes: int) -> bool:
    """Return whether rows are narrow, many, in any order, and follow each other with no gap."""
    operator = geometry.operator
    if not (operator.commutes and 1 < lines.size <= lanes and axis.size >= RUN * lanes):
        return False
    inputs = geometry.accessors[: len(operator.inputs)]
    return all(
        over == 0 if each.slot is None else down == over * lines.size and not each.shift
        for each, over, down in zip(inputs, lines.strides, axis.strides, strict=False)
    )


def _can_search(geometry: Geometry, axis: Loop, repeats: Loop, lanes: int) -> bool:
    """Return whether the operator finds an element, and positions rise along a long line."""
    if not geometry.operator.finds or repeats.size > 1 or axis.size < RUN * lanes:
        return False
    return geometry.accessors[1].slot is None and axis.strides[1] > 0


@lru_cache(maxsize=1024)
def lanes_of(operator: Operator, vector_bytes: int) -> int:
    """Fill a register with the widest float of the state, or else with its widest member."""
    members = real_parts(operator.state)
    floats = [dtype for dtype in members if dtype in dtypes.FLOATS]
    return max(vector_bytes, 32) // max(4, *(ITEMSIZE[dtype] for dtype in floats or members))


def direction_of(geometry: Geometry, axis: Loop, lanes: int) -> tuple[bool, int]:
    """Return whether vectors should lie across the lines, and which batch loop holds those."""
    axis_pitch, *pitches = _pitches(geometry, (axis, *geometry.batch))
    return _direction(geometry, axis, lanes, axis_pitch, pitches)


def _direction(
    geometry: Geometry, axis: Loop, lanes: int, axis_pitch: float, pitches: list[float]
) -> tuple[bool, int]:
    """Lay the vectors on the densest loop that is long enough for them, or else on the longest."""
    # A reduction that must keep its order joins whole blocks, which short lines would not fill.
    scans = isinstance(geometry, ScanGeometry)
    length = 3 * lanes / 4 if scans or geometry.operator.commutes else 4 * lanes
    width = max(min(_FEWEST_LANES, lanes / 2), 0 if scans else _SMALLEST_TILE / axis.size)
    options = [(-min(axis.size / length, 1), axis_pitch, False, pitches.index(min(pitches)))]
    for at, loop in enumerate(geometry.batch):
        options.append((-min(loop.size / width, 1), pitches[at], True, at))
    return min(options)[2:]


def _pitches(geometry: Geometry, loops: Iterable[Loop]) -> list[float]:
    """Return the largest step of an input or an output along each loop, in bytes."""
    operator = geometry.operator
    moving = len(operator.inputs) + len(operator.finish.results) * isinstance(
        geometry, ScanGeometry
    )
    sizes = [ITEMSIZE[x.dtype] * (x.slot is not None) for x in geometry.accessors[:moving]]
    # A loop that only broadcasts is as good as a dense one, and no better.
    least = ITEMSIZE[operator.inputs[0]] if operator.inputs else 1
    return [
        max(least, *map(abs, map(mul, sizes, strides))) if size > 1 else inf
        for size, strides in loops
    ]


@lru_cache(maxsize=1024)
def rounds(operator: Operator) -> bool:
    """Return whether a long chain of `combine` gathers error that no wider total absorbs."""
    exact = {"argument", "parameter", "constant", "where", "maximum", "minimum"}
    nodes = operator.combine.nodes
    return not operator.wide and any(n.dtype in dtypes.INEXACT and n.op not in exact for n in nodes)


def _even(size: int, most: int, multiple: int) -> int:
    """Return a step that splits `size` into parts of about one length, and about `most` at most."""
    if size <= most:
        return size
    return round_up(ceil_div(size, ceil_div(size, most)), multiple)

"""How large a tile is. Pure, and blind to the number of threads.

A line is folded in one go where possible. It is cut into pieces when there are too few lines to
share out, or when it is too long for accuracy, for the cache or for Ctrl-C.
"""

from typing import NamedTuple

from xscan.contract import Geometry, Loop, ScanGeometry
from xscan.contract.rounding import ceil_div, power_above, power_below, round_up
from xscan.operators import Operator, dtypes
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.fold import direction
from xscan_numpy.fold.costs import cost, is_cheap, is_trivial, lanes_of, rounds, work_of
from xscan_numpy.fold.states import buffered_lines
from xscan_numpy.fold.tiles import RUN

_TILE = 1 << 16
"""Elements in a tile, where there is a choice."""
WORTH_SHARING = 1 << 21
"""The work, in elements times their cost, below which a second pass costs more than it gains."""
_WORTH_WIDENING = 1 << 18
"""Likewise for a kernel of its own, with more lanes for narrow integers."""
_LONGEST_TASK = 1 << 29
"""In the same unit: some tens of milliseconds."""
_FEWEST_TILES = {True: 8, False: 64}
"""By whether the problem is a scan, for which pieces mean reading the input twice."""
_DEPTH = 4
"""Where the order matters, and shuffling the elements costs less than joining lanes would."""
_SHORTEST_PIECE = 256
LONGEST_CHAIN = 8192
"""Roundings in a row: in float64 they add up to less than 1e-12."""
_NEAR_BYTES, _CACHED_BYTES = 1 << 14, 1 << 17
"""What a tile may span if it is to stay in the first cache, or in the second."""
_FEWEST_STRIPS, _NARROWEST_STRIP = 8, 2048
"""Tiles to share out where a table allows it, and the bytes of a row that each keeps."""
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
    gathers: bool = False
    """Both as in `Variant`."""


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
    repeats_pitch, *steps = direction.pitches(geometry, (repeats, axis, *geometry.batch))
    across, line_loop = direction.for_folds(geometry, axis, lanes, vector_bytes, steps)
    axis_pitch, *pitches = steps
    inner = pitches.index(min(pitches))
    if packs := not scans and _can_pack(geometry, geometry.batch[inner], axis, lanes):
        across, line_loop = True, inner
    lines, length = geometry.batch[line_loop], axis.size * repeats.size
    pitch, densest = pitches[line_loop], min(repeats_pitch, *steps)
    gathers = across and axis_pitch < pitch
    count, each = geometry.lines * copies, cost(operator)
    work = count * length * each
    searches = not (scans or across) and _can_search(geometry, axis, repeats, lanes)
    if not scans and (searches or across or operator.commutes) and work > _WORTH_WIDENING:
        room = lines.size if across else axis.size // 4
        room = lines.size * axis.size // RUN if packs else room
        most = _most_lanes(operator, vector_bytes, searches, across and not (packs or gathers))
        lanes = max(lanes, min(most, power_below(room)))
    # Along a line, a register of narrow integers takes as long as one of 32-bit ones.
    filled = lanes if across else lanes * CACHE_LINE // max(vector_bytes, 32)
    work = work_of(count * length, operator, filled, searches)
    if across and not packs and work > WORTH_SHARING:
        lanes = min(lanes, power_above(max(lines.size, direction.FEWEST_LANES)))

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
    elif work > WORTH_SHARING:
        strips = ceil_div(_FEWEST_STRIPS, count // lines.size * ceil_div(length, piece * turns))
        share = max(lines.size // strips, int(_NARROWEST_STRIP // pitch), lanes)
        # The processor reads on past a strip's edge, so a scan with tiles to spare has fewer edges.
        widest = 2 * buffered_lines(operator, lanes) if scans and pitch <= densest else strip
        strip = _even(lines.size, min(widest, share), lanes)
    deep = not (across or (is_trivial(operator) if scans else operator.commutes))
    depth = _DEPTH if deep and work > WORTH_SHARING and piece >= (_DEPTH - 1) * lanes else 1
    return Tiling(across, lanes, line_loop, strip, piece, turns, searches, packs, depth, gathers)


def _most_lanes(operator: Operator, vector_bytes: int, searches: bool, columns: bool) -> int:
    """Fill a register. Down columns, a cheap operator takes a whole cache line in each turn."""
    members = operator.inputs[:1] if searches else operator.state
    if columns and is_cheap(operator) and "bool" not in members:
        vector_bytes = min(2 * vector_bytes, CACHE_LINE)
    return vector_bytes // max(ITEMSIZE[dtypes.computed_as(dtype)] for dtype in members)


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


def _even(size: int, most: int, multiple: int) -> int:
    """Return a step that splits `size` into parts of about one length, and about `most` at most."""
    if size <= most:
        return size
    return round_up(ceil_div(size, ceil_div(size, most)), multiple)

"""What the kernels for groups share. A tile is some lines, and a task's number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop
from xscan.contract.groups import GroupGeometry
from xscan.contract.rounding import power_above
from xscan_numpy.fold import direction
from xscan_numpy.fold.costs import cost, lanes_of
from xscan_numpy.fold.passes import Pass
from xscan_numpy.fold.schedule import Body, tiled, with_a_batch
from xscan_numpy.fold.states import Fold, buffered_lines
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.fold.tiling import Tiling
from xscan_numpy.ir import Value, Variable
from xscan_numpy.ir.casts import cast

TASK = 1 << 16
"""Elements in a task, where there is a choice."""


class Extra(NamedTuple):
    """An array that is none of the operator's, and that is the same for every line."""

    accessor: Accessor
    stride: int


def index_of(geometry: GroupGeometry) -> Extra:
    """Return the offsets or the labels."""
    assert geometry.index is not None
    return Extra(geometry.index, geometry.index_stride)


def flipped(accessors: Sequence[Accessor], axis: Loop) -> tuple[tuple[Accessor, ...], Loop]:
    """Turn an axis round."""
    last, pairs = max(axis.size - 1, 0), zip(accessors, axis.strides, strict=True)
    ends = tuple(each._replace(offset=each.offset + last * stride) for each, stride in pairs)
    return ends, Loop(axis.size, tuple(-stride for stride in axis.strides))


def tiling_of(geometry: GroupGeometry, vector_bytes: int, along: bool) -> Tiling:
    """Lay vectors across dense lines. Failing that lay them `along` the axis, or use one lane."""
    lanes = lanes_of(geometry.operator, vector_bytes)
    fills = [1, *(loop.size / min(direction.FEWEST_LANES, lanes / 2) for loop in geometry.batch)]
    loops = geometry.axis._replace(size=TASK), *geometry.batch
    across, line_loop = direction.densest(fills, direction.pitches(geometry, loops))
    strip = 1
    if across:
        lanes = min(lanes, power_above(max(geometry.batch[line_loop].size, 2)))
        strip = min(geometry.batch[line_loop].size, buffered_lines(geometry.operator, lanes))
    elif not along:
        across, lanes = True, 1
    return Tiling(across, lanes, line_loop, strip, max(geometry.axis.size, 1), 1)


def tasks(
    body: Body,
    geometry: Geometry,
    tiling: Tiling,
    axis: Loop,
    count: int,
    extras: Sequence[Extra],
    numbers: Sequence[int],
    jumps: Sequence[int] = (),
) -> Pass:
    """Give each strip of lines `count` tasks. Only the last accessors move on, by `jumps`.

    The extras go after the outputs, where a scan's seeds would be.
    """
    geometry = with_a_batch(geometry)
    operator, at = geometry.operator, len(geometry.operator.inputs + geometry.operator.outputs)

    def spliced(loop: Loop, strides: Sequence[int] = (0,) * len(extras)) -> Loop:
        return Loop(loop.size, (*loop.strides[:at], *strides, *loop.strides[at:]))

    accessors = (*geometry.accessors[:at], *(x.accessor for x in extras), *geometry.accessors[at:])
    lines = replace(geometry, accessors=accessors, batch=tuple(map(spliced, geometry.batch)))
    turns = spliced(Loop(count, (0,) * (len(axis.strides) - len(jumps)) + tuple(jumps)))
    each = tiled(body, lines, tiling, spliced(axis, [x.stride for x in extras]), turns)
    variant = each.variant._replace(reduces=not tiling.across)
    vector = each.splits[0 if tiling.across else 1].loop
    steps = [vector.strides[at] if tiling.lanes > 1 else 1 for at in variant.streams]
    variant = variant._replace(
        steps=tuple(steps) if set(steps) <= {0, 1} else (),
        extras=tuple(x.accessor.dtype for x in extras),
        carried=len(geometry.accessors) > at,
    )
    work = (axis.size // count + 1) * tiling.strip * cost(operator) * (16 // min(tiling.lanes, 16))
    return each._replace(variant=variant, numbers=tuple(numbers), work=work)


def index_at(fold: Fold, tile: Tile, at: Value) -> Value:
    """Return an offset or a label."""
    here, one = tile.corner.moved(tile.axis, at), fold.f.word(1)
    return cast(here.read(fold.seeds[:1], tile.axis, one, 0)[0], "int64")


def first_offset_from(fold: Fold, tile: Tile, count: Value, wanted: Value, weight: int) -> Value:
    """Return the first `i` for which `offsets[i] + weight * i` reaches `wanted`, or `count`."""
    f = fold.f
    bounds, rounds = Variable(f.word(0), count), Variable((count > 0).where(f.word(64), 0))
    with f.loop(0, rounds) as turn:
        low, high = bounds.get()
        middle = low + high >> 1
        short = index_at(fold, tile, middle) + middle * weight < wanted
        low, high = short.where(middle + 1, low), short.where(high, middle)
        bounds.set(low, high)
        with f.when(low >= high):
            rounds.set(turn)
    return bounds.get()[0]


def lines_from(fold: Fold, tile: Tile, line: Value) -> Value:
    """Return how many lanes of a vector across the lines are in use."""
    return (tile.lines.size - line).at_most(fold.lanes) if fold.lanes > 1 else fold.f.word(1)

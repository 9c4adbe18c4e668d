"""Reductions by offsets, at a cost that does not depend on how uneven the groups are.

A first pass reduces each of a line's equal pieces that lies inside one group. Then a group is less
than a piece of elements, some totals and less than a piece again, so groups can be shared evenly.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from xscan.contract import Geometry, Loop
from xscan.contract.groups import ByOffsets, GroupGeometry
from xscan.contract.rounding import ceil_div
from xscan_numpy.fold.schedule import Partials, with_a_batch
from xscan_numpy.fold.states import Fold, State, StateBuffer, choose
from xscan_numpy.fold.tiles import RUN, Cursor, Span, Tile
from xscan_numpy.groups import tiles
from xscan_numpy.groups.tiles import first_offset_from, index_at, lines_from
from xscan_numpy.ir import FLAG, Type, Value, Variable
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.ir.casts import cast
from xscan_numpy.launch import Schedule

_SHORTEST_PIECE = 256
_SPREAD, _MASKED_VECTORS = 3, 3
"""Groups of up to that many times the mean length, and this many vectors, are all read alike.

Masks cost less than a branch on each one's length, which cannot be predicted.
"""

_Bounds: TypeAlias = Callable[[Value], list[Value]]
"""Gives a group's first position, and the one after its last."""
_Reader: TypeAlias = Callable[[Cursor, Span, Value], State]


def schedule(geometry: GroupGeometry, vector_bytes: int) -> Schedule:
    """Schedule a reduction by offsets."""
    assert isinstance(geometry.by, ByOffsets)
    groups, geometry = geometry.by.groups, with_a_batch(geometry)
    operator, axis, index = geometry.operator, geometry.axis, [tiles.index_of(geometry)]
    tiling = tiles.tiling_of(geometry, vector_bytes, along=operator.commutes)
    piece = max(tiles.TASK // tiling.strip, _SHORTEST_PIECE)
    numbers, count = (groups, piece), ceil_div(axis.size + groups, piece)
    if (pieces := axis.size // piece) < 2:
        return Schedule((tiles.tasks(reduce, geometry, tiling, axis, count, index, numbers),), 0)

    totals = Partials(geometry, [pieces], tiling, 0)

    def with_totals(kept: int) -> tuple[Geometry, Loop]:
        def joined(loop: Loop, stride: int) -> Loop:
            return Loop(loop.size, loop.strides[:kept] + (stride,) * len(totals.accessors))

        batch = tuple(map(joined, geometry.batch, totals.batch))
        accessors = geometry.accessors[:kept] + totals.accessors
        return replace(geometry, accessors=accessors, batch=batch), joined(axis, totals.step)

    lines, along = with_totals(len(operator.inputs))
    lines = replace(lines, operator=replace(operator.unfinished(), wide=operator.wide))
    first = tiles.tasks(total, lines, tiling, along, pieces, index, numbers)
    lines, along = with_totals(len(geometry.accessors))
    last = tiles.tasks(reduce, lines, tiling, along, count, index, numbers)
    return Schedule((first, last), totals.end)


def total(tile: Tile) -> None:
    """Reduce a piece, if it lies inside a group."""
    fold, groups, piece, task = Fold(tile), tile.number(0), tile.number(1), tile.repeats.start
    start, stop = task * piece, (task + 1) * piece
    following = first_offset_from(fold, tile, groups + 1, start + 1, 0)
    inside = (following > 0) & (index_at(fold, tile, following.at_most(groups)) >= stop)
    with fold.f.when(inside):
        _reduce(fold, tile, task, task + 1, lambda _: [start, stop])


def reduce(tile: Tile) -> None:
    """Reduce a share of the groups. A group weighs as much as its elements, and one more."""
    fold, groups, piece, task = Fold(tile), tile.number(0), tile.number(1), tile.repeats.start
    first, last = (first_offset_from(fold, tile, groups, (task + n) * piece, 1) for n in (0, 1))

    def bounds(group: Value) -> list[Value]:
        start = index_at(fold, tile, group).at_least(0).at_most(tile.axis.size)
        return [start, index_at(fold, tile, group + 1).at_least(start).at_most(tile.axis.size)]

    _reduce(fold, tile, first, last, bounds)


def _reduce(fold: Fold, tile: Tile, first: Value, last: Value, bounds: _Bounds) -> None:
    (_across if fold.variant.across else _along)(fold, tile, first, last, bounds)


def _each_part(
    fold: Fold, tile: Tile, start: Value, stop: Value, add: Callable[[_Reader, Value, Value], None]
) -> None:
    """Visit in order a group's first elements, its whole pieces' totals, and its last elements."""
    if not fold.variant.carried:
        add(fold.lifted, start, stop)
        return
    f, piece = fold.f, tile.number(1)

    def totals(here: Cursor, span: Span, count: Value) -> State:
        return here.read(fold.carries, span, count, fold.lanes)

    first, last = f.either(
        stop - start < piece,
        lambda: [stop, stop],
        lambda: [(start + piece - 1) / piece, stop / piece],
    )
    whole = first < last
    with f.loop(0, whole.where(f.word(2), 1)) as part:
        head = part.equals(0)
        add(fold.lifted, head.where(start, last * piece), (head & whole).where(first * piece, stop))
        with f.when(head & whole):
            add(totals, first, last)


def _across(fold: Fold, tile: Tile, first: Value, last: Value, bounds: _Bounds) -> None:
    """Walk down each group with a line in each lane."""
    f, buffer = fold.f, StateBuffer.of_totals(fold)

    def add(read: _Reader, start: Value, stop: Value) -> None:
        with f.loop(start, stop, RUN) as at:
            with f.loop(0, tile.lines.size, fold.lanes) as line:
                column, count = tile.corner.moved(tile.lines, line), lines_from(fold, tile, line)
                rows = partial(column.moved, tile.axis)
                run = Variable(*read(rows(at), tile.lines, count))
                with f.loop(at + 1, (at + RUN).at_most(stop)) as row:
                    run.set(*fold.combine(run.get(), read(rows(row), tile.lines, count)))
                buffer.put(line, fold.extended(buffer.get(line), started.get()[0], run.get()))
            started.set(f.constant(FLAG, True))

    with f.loop(first, last) as group:
        started = Variable(f.constant(FLAG, False))
        start, stop = bounds(group)
        _each_part(fold, tile, start, stop, add)
        with f.loop(0, tile.lines.size, fold.lanes) as line:
            outputs = _outputs(fold, fold.narrowed(buffer.get(line)), *started.get())
            here = tile.corner.moved(tile.lines, line).moved(tile.axis, group)
            here.write(fold.outputs, tile.lines, lines_from(fold, tile, line), outputs)


def _along(fold: Fold, tile: Tile, first: Value, last: Value, bounds: _Bounds) -> None:
    """Fold each group into one vector. Then join the lanes of many groups at once."""
    f, lanes = fold.f, fold.lanes
    dtypes = [*(member.dtype for member in fold.narrowed(fold.blank_total(lanes))), "int32"]
    queue = StateBuffer(fold, dtypes, 2 * lanes * lanes, range(len(dtypes)))

    usual = tile.axis.size * _SPREAD / tile.number(0).at_least(1)
    longest = (usual.at_most(_MASKED_VECTORS * lanes) & -lanes).at_least(lanes)

    def folded(start: Value, stop: Value) -> State:
        def short() -> State:
            run = Variable(*fold.lifted(tile.corner.moved(tile.axis, start), tile.axis, size))
            with f.loop(lanes, longest, lanes) as at:
                here, left = tile.corner.moved(tile.axis, start + at), (size - at).at_least(0)
                joined = fold.combine(run.get(), fold.lifted(here, tile.axis, left))
                run.set(*choose(first_lanes(left, lanes), joined, run.get()))
            return [*run.get(), first_lanes(size, lanes)]

        size = stop - start
        *state, filled = f.either(size <= longest, short, lambda: _long(fold, tile, start, stop))
        return [*state, cast(filled, "int32")]

    with f.loop(first, last, lanes) as group:
        count = (last - group).at_most(lanes)
        with f.loop(0, count) as at:
            queue.put(at * lanes, folded(*bounds(group + at)))
        # A group's states are in its first lanes, so only the later of a pair can be missing.
        with f.loop(0, (lanes - 1) * lanes, lanes) as place:
            pairs = list(zip(queue.get(2 * place), queue.get(2 * place + lanes), strict=True))
            (*earlier, filled), (*later, paired) = (
                [a.shuffle(range(odd, 2 * lanes, 2), b) for a, b in pairs] for odd in (0, 1)
            )
            joined = choose(paired.differs(0), fold.combine(earlier, later), earlier)
            queue.put(place + lanes * lanes, [*joined, filled])
        *state, filled = queue.get(f.word((2 * lanes - 2) * lanes))
        outputs = _outputs(fold, state, filled.differs(0))
        tile.corner.moved(tile.axis, group).write(fold.outputs, tile.axis, count, outputs)


def _long(fold: Fold, tile: Tile, start: Value, stop: Value) -> State:
    """Fold a group lane by lane, and return the states and then the lanes that have one."""
    f, lanes, axis = fold.f, fold.lanes, tile.axis
    held = Variable(*fold.blank_total(lanes), f.constant(Type("bool", lanes), False))

    def extend(later: State, exists: Value) -> None:
        *earlier, filled = held.get()
        joined = fold.extended(earlier, f.constant(FLAG, True), later)
        alone = choose(exists, fold.widened(later), earlier)
        held.set(*choose(exists & filled, joined, alone), filled | exists)

    def add(read: _Reader, start: Value, stop: Value) -> None:
        whole, vector = start + (stop - start & -lanes), f.word(lanes)
        with f.loop(start, whole, RUN * lanes) as at:
            run = Variable(*read(tile.corner.moved(axis, at), axis, vector))
            with f.loop(at + lanes, (at + RUN * lanes).at_most(whole), lanes) as place:
                run.set(
                    *fold.combine(run.get(), read(tile.corner.moved(axis, place), axis, vector))
                )
            extend(run.get(), f.constant(Type("bool", lanes), True))
        rest = stop - whole
        extend(read(tile.corner.moved(axis, whole), axis, rest), first_lanes(rest, lanes))

    _each_part(fold, tile, start, stop, add)
    *state, filled = held.get()
    return [*fold.narrowed(state), filled]


def _outputs(fold: Fold, state: State, filled: Value) -> list[Value]:
    outputs = fold.apply("finish", state, fold.lanes)
    if fold.operator.empty is None:
        return outputs
    return choose(filled, outputs, fold.apply("empty", [], fold.lanes))

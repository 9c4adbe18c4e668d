"""Reductions over a moving window, by van Herk's method: constant work, and no subtraction.

A line is cut into blocks as long as the window. A window is then the suffix of one block, joined to
the prefix of the next. A long window has short blocks instead, and the totals of the whole ones
inside it make a smaller problem of the same kind.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from xscan.contract import Geometry, Loop
from xscan.contract.groups import ByWindow, GroupGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators import Operator
from xscan.operators.lowering import real_parts
from xscan_numpy.fold.costs import lanes_of
from xscan_numpy.fold.schedule import with_a_batch
from xscan_numpy.groups import strips, tiles
from xscan_numpy.groups.operators import in_totals
from xscan_numpy.ir import FLAG, WORD, Value, Variable
from xscan_numpy.ir.rows import Row, row_offsets
from xscan_numpy.launch import Schedule
from xscan_numpy.runs.lanes import Lanes
from xscan_numpy.runs.passes import Totals, joined, lay_out

_BLOCK_BYTES = 1 << 18
"""Of a block's states. Twice this stays in the second cache."""
_LONGEST_BLOCK = 1024
_WINDOWS_IN_A_RUN, _SHORTEST_RUN = 64, 1024
"""A run reads one window before its first output."""
_TASKS = 8


def schedule(geometry: GroupGeometry, vector_bytes: int) -> Schedule:
    """Schedule a reduction by a window."""
    assert isinstance(geometry.by, ByWindow)
    (behind, ahead), operator, axis = geometry.by, geometry.operator, geometry.axis
    lines = Geometry(
        operator=in_totals(operator),
        accessors=geometry.accessors,
        parameters=geometry.parameters,
        batch=geometry.batch,
    )
    lanes = lanes_of(operator, vector_bytes)
    tiling = tiles.tiling_of(with_a_batch(geometry), vector_bytes, along=True)
    if (
        tiling.across
        and tiling.strip >= lanes
        and (found := strips.schedule(lines, axis, geometry.by, tiling))
    ):
        return found
    return _schedule(lines, axis, axis.size, -behind, behind + ahead + 1, lanes, 0)


def _schedule(
    geometry: Geometry, axis: Loop, count: int, reach: int, size: int, lanes: int, scratch: int
) -> Schedule:
    """Give each of `count` outputs `t` the `size` positions from `t + reach`, if any exists."""
    operator, batch = geometry.operator, geometry.batch
    longest = _longest_block(operator, lanes)
    if size <= longest:
        longest = max(_WINDOWS_IN_A_RUN * size, _SHORTEST_RUN)
        runs = max(ceil_div(count, longest), ceil_div(lanes * _TASKS, geometry.lines))
        run = min(round_up(max(ceil_div(count, runs), size), lanes) | lanes, count)
        only = lay_out(window, geometry, axis._replace(size=count), run, lanes).deepened()
        return Schedule(
            (only._replace(readable=axis.size, numbers=(0, reach, size, size)),), scratch
        )

    # A run is one block. The one before its first window has the place of a total.
    block = min(range(longest // 2, longest // 4 - 1, -lanes), key=lambda n: (size % n) / n)
    lead = (reach - 1) % block
    runs = ceil_div(count + lead, block)
    totals = Totals(operator, batch, ceil_div(axis.size, block), scratch)
    middles = Totals(operator, batch, runs, totals.end)
    first = totals.filling(geometry, batch, totals.accessors, axis, block, lanes)
    between = _schedule(
        Geometry(
            operator=operator.unfinished().resumed(),
            accessors=totals.accessors + middles.accessors,
            parameters=geometry.parameters,
            batch=tuple(
                Loop(loop.size, a + b)
                for loop, a, b in zip(batch, totals.batch, middles.batch, strict=True)
            ),
        ),
        Loop(ceil_div(axis.size, block), totals.steps * 2),
        *(runs, (reach - 1) // block + 1, size // block - 1, lanes, middles.end),
    )
    carried = replace(
        geometry,
        accessors=geometry.accessors + middles.accessors,
        batch=tuple(map(joined, batch, middles.batch)),
    )
    last = lay_out(window, carried, axis._replace(size=count + lead), block, lanes, middles.steps)
    last = last._replace(readable=axis.size, numbers=(lead, reach, size, block))
    return Schedule((first, *between.passes, last), between.scratch_bytes)


def _longest_block(operator: Operator, lanes: int) -> int:
    """Return a multiple of four times the lanes."""
    fitting = _BLOCK_BYTES // row_offsets(real_parts(operator.state), lanes)[-1]
    return max(min(fitting, _LONGEST_BLOCK) // (4 * lanes), 1) * 4 * lanes


def window(lanes: Lanes) -> None:
    """Read a first block, jump over the whole ones that follow it, and go on from there.

    Each element's state takes the place of the suffix that has just been used. Places count from
    each lane's `origin`, so they are scalars, and masks are needed only where a lane meets an end.
    """
    f, state = lanes.f, lanes.operator.state
    lead, reach, size, block = map(lanes.number, range(4))
    skipped = (size / block - 1) * block
    start, delay = lanes.start - lead, size - skipped
    origin, count = start + reach - 1, delay + lanes.run
    low, high = -_extreme("smin", origin), lanes.readable - _extreme("smax", origin)
    stored = lanes.row(state, _longest_block(lanes.operator, lanes.variant.lanes))
    own, prefix, rest, joined = (lanes.row(state) for _ in range(4))
    carried = any(each.role == "carries" for each in lanes.variant.blocks)
    turn, crossing = Variable(f.word(0)), Variable(f.constant(FLAG, True))

    def place(step: Value) -> Value:
        return (step < block).where(step, step + skipped)

    def lacks(first: Value, stop: Value) -> Value:
        return (origin + first).at_least(0) >= (origin + stop).at_most(lanes.readable)

    def join(earlier: Row, later: Row, places: Callable[[], Sequence[Value]]) -> Row:
        """Combine the states of two ranges, given where they start, meet and stop."""
        lanes.apply("combine", [earlier, later], joined)

        def mend() -> None:
            first, cut, stop = places()
            joined.take(earlier, lacks(cut, stop))
            joined.take(later, lacks(first, cut))

        f.either(~crossing.get()[0], lambda: None, mend)
        return joined

    def scan_backwards(stop: Value) -> None:
        """Turn the states of the block before `stop` into its suffixes, and begin the next."""
        crossing.set((stop - block < low) | ((stop + size).at_most(count + skipped) > high))
        rest.copy(stored.later(block - 1))
        with f.loop(2, block) as back:
            row = stored.later(block - back)
            rest.copy(join(row, rest, lambda: (stop - back, stop - back + 1, stop)))
            row.copy(rest)
        if carried:
            prefix.copy(lanes.read("carries", lanes.row(state)))
        turn.set(block - delay)

    def extend() -> None:
        def places() -> Sequence[Value]:
            return place(step) - at - (size - block), place(step), place(step) + 1

        prefix.copy(join(prefix, own, places))

    def complete() -> None:
        def places() -> Sequence[Value]:
            stop = place(step) + 1
            return stop - size, stop - (at + 1) - (size - block), stop

        rest.copy(join(stored.later(at + 1), prefix, places))

    written = start - delay, start.at_least(0), lanes.stop - lead
    with lanes.steps(count, lambda step: origin + place(step), written) as (step, inputs, outputs):
        (at,) = turn.get()
        stored.later(at.at_least(0) if carried else at).copy(lanes.apply("lift", [inputs], own))
        with f.when(step >= block):
            f.either((at > 0) | carried, extend, lambda: prefix.copy(own))
            with f.when(at >= 0) if carried else nullcontext():
                f.either(at + 1 < block, complete, lambda: rest.copy(prefix))
                lanes.apply("finish", [rest], outputs)
        turn.set(at + 1)
        with f.when((at + 1).equals(block)), f.when(step + 1 < count):
            scan_backwards(place(step) + 1)


def _extreme(name: str, vector: Value) -> Value:
    return vector.function.external(f"llvm.vector.reduce.{name}.{vector.type.suffix}", WORD, vector)

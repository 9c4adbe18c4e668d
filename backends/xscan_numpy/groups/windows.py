"""Reductions over a moving window, by van Herk's method: constant work, and no subtraction.

A line is cut into blocks as long as the window. A window is then the suffix of one block, joined to
the prefix of the next. A long window has short blocks instead, and the totals of the whole ones
inside it make a smaller problem of the same kind.
"""

from dataclasses import replace

from xscan.contract import Geometry, Loop
from xscan.contract.groups import ByWindow, GroupGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators import Operator
from xscan.operators.lowering import real_parts
from xscan_numpy.fold.tiling import lanes_of
from xscan_numpy.ir import FLAG, Value, Variable
from xscan_numpy.ir.rows import row_offsets
from xscan_numpy.launch import Schedule
from xscan_numpy.runs.kernels import Running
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
        operator=operator.wide or operator,
        accessors=geometry.accessors,
        parameters=geometry.parameters,
        batch=geometry.batch,
    )
    lanes = lanes_of(operator, vector_bytes)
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
        run = min(round_up(max(ceil_div(count, runs), size), lanes), count)
        only = lay_out(window, geometry, axis._replace(size=count), run, lanes)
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
    """Read a first block, jump over the whole ones that follow it, and go on from there."""
    f, state = lanes.f, lanes.operator.state
    lead, reach, size, block = map(lanes.number, range(4))
    skipped = (size / block - 1) * block
    start, delay = lanes.start - lead, size - skipped
    origin, count = start + reach - 1, delay + lanes.run
    longest = _longest_block(lanes.operator, lanes.variant.lanes)
    own, suffixes = lanes.row(state, longest), lanes.row(state, longest + 1)
    prefix, total = Running(lanes), lanes.row(state)
    place, behind = Variable(f.word(0)), Variable(origin)
    # Whether a lane's last block or its present one crosses an end, and whether a block begins.
    crossing, begins = Variable(f.constant(FLAG, True)), Variable(f.constant(FLAG, True))

    def position(step: Value) -> Value:
        return origin + (step < block).where(step, step + skipped)

    def exists(first: Value, stop: Value) -> Value:
        return first.at_least(0) < stop.at_most(lanes.readable)

    def is_there(step: Value) -> Value:
        return exists(position(step), position(step) + 1)

    def scan_backwards(last: Value) -> None:
        """Fill `suffixes` for the block that ends at a step, and begin the next."""
        stop = position(last) + 1
        first, following = stop - block, stop + skipped
        crosses = ((first < 0) | (following + delay > lanes.readable)).any()
        with f.loop(0, block - 1) as back:
            at = block - 1 - back
            element, rest, suffix = own.later(at), suffixes.later(at + 1), suffixes.later(at)
            lanes.apply("combine", [element, rest], suffix)
            with f.when(crosses | back.equals(0)):
                suffix.take(rest, ~is_there(last - back))
                suffix.take(element, ~exists(stop - back, stop))
        lanes.read("carries", prefix.state)
        prefix.started.set(exists(stop, following))
        behind.set(first)
        place.set(block - delay)
        crossing.set(crosses)
        begins.set(f.constant(FLAG, True))

    written = start - delay, start.at_least(0), lanes.stop - lead
    with lanes.steps(count, position, written) as (step, inputs, outputs):
        (at,), (crosses,) = place.get(), crossing.get()
        lifted = lanes.apply("lift", [inputs], own.later(at.at_least(0)))
        with f.when(step >= block):
            prefix.extend(lifted, crosses | begins.get()[0], lambda: is_there(step))
            begins.set(f.constant(FLAG, False))
        ends = (at + 1).equals(block)
        with f.when(step >= delay):
            suffix = suffixes.later(at + 1)
            lanes.apply("combine", [suffix, prefix.state], total)
            with f.when(crosses | ends):
                (first,) = behind.get()
                total.take(suffix, ~prefix.started.get()[0])
                total.take(prefix.state, ~exists(first + at + 1, first + block))
            lanes.apply("finish", [total], outputs)
        place.set(at + 1)
        with f.when(ends & (step + 1 < count)):
            scan_backwards(step)

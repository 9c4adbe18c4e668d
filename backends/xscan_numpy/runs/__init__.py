"""The engine for large elements and long operators: each lane of a vector folds a run of its own.

An element costs one `combine` where there are lines enough to fill the lanes. Otherwise it costs
two: the runs are reduced, their totals scanned, and the runs scanned from those.
"""

from dataclasses import replace
from math import prod

from xscan.contract import Geometry, Loop, ReduceGeometry, ScanGeometry
from xscan.contract.rounding import ceil_div
from xscan.operators import Operator
from xscan_numpy.fold.costs import cost, lanes_of
from xscan_numpy.fold.schedule import G, once
from xscan_numpy.fold.tiling import LONGEST_CHAIN, WORTH_SHARING
from xscan_numpy.launch import Schedule
from xscan_numpy.runs import kernels
from xscan_numpy.runs.passes import Totals, joined, lay_out

_MOST_ACCESSORS, _MOST_MEMBERS, _MOST_COST = 24, 12, 400
"""What the tiled engines hold in registers, and inline several times."""
_SHORTEST_RUN, _LONGEST_RUN = 8, 1024
_SHORT_LINE = 64
"""One that is not worth three passes."""
_FEWEST_TASKS, _TASKS = 4, 32
"""Where lines stay whole, and where they are cut."""


def is_for(geometry: Geometry) -> bool:
    """Return whether a problem is for this engine."""
    operator, slots = geometry.operator, [each.slot for each in geometry.accessors]
    return (
        len(slots) > _MOST_ACCESSORS
        or len(operator.state) > _MOST_MEMBERS
        or (len(set(slots)) < len(slots) and len(geometry.blocks) < len(slots))
        or cost(operator, "lift", "combine", "finish", "emit") > _MOST_COST
    )


def scan(geometry: ScanGeometry, vector_bytes: int, scratch: int = 0) -> Schedule:
    """Schedule a scan, given the scratch bytes that are taken already."""
    geometry = _widened(geometry)
    operator, axis = geometry.operator, geometry.axis
    lanes = lanes_of(operator, vector_bytes)
    run = _run_length(operator, geometry.lines, axis.size, lanes)
    runs = ceil_div(axis.size, run)
    if runs == 1:
        return Schedule((lay_out(kernels.scan, geometry, axis, run, lanes),), scratch)

    # Each run finds what came before it in its own place, so it leaves its total in the next one.
    totals = Totals(operator, geometry.batch, runs, scratch)
    following = totals.moved(1)
    most = axis._replace(size=(runs - 1) * run)
    first = totals.filling(geometry, geometry.batch, following, most, run, lanes)
    seeds = slice(len(operator.inputs) + len(operator.outputs), None)
    between = ScanGeometry(
        operator=operator.unfinished().resumed(),
        accessors=following * 2 + geometry.accessors[seeds],
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loop.size, own * 2 + loop.strides[seeds])
            for loop, own in zip(geometry.batch, totals.batch, strict=True)
        ),
        axis=Loop(runs - 1, totals.steps * 2 + axis.strides[seeds]),
        exclusive=False,
        readable=runs - 1,
    )
    middle = scan(between, vector_bytes, totals.end)
    carried = replace(
        geometry,
        accessors=geometry.accessors + totals.accessors,
        batch=tuple(map(joined, geometry.batch, totals.batch)),
    )
    last = lay_out(kernels.scan, carried, axis, run, lanes, totals.steps)
    first = first._replace(readable=geometry.readable)
    return Schedule((first, *middle.passes, last), middle.scratch_bytes)


def reduce(geometry: ReduceGeometry, vector_bytes: int, scratch: int = 0) -> Schedule:
    """Schedule a reduction likewise."""
    geometry = _widened(geometry)
    operator, (*outer, axis) = geometry.operator, geometry.axes
    lanes, loops = lanes_of(operator, vector_bytes), (*geometry.batch, *outer)
    run = _run_length(operator, prod(loop.size for loop in loops), axis.size, lanes)
    runs = ceil_div(axis.size, run)
    if runs == 1 and not outer:
        return Schedule((lay_out(kernels.reduce, geometry, axis, run, lanes),), scratch)

    totals = Totals(operator, loops, runs, scratch)
    first = totals.filling(geometry, loops, totals.accessors, axis, run, lanes)
    outputs = slice(len(operator.inputs), None)
    rest = ReduceGeometry(
        operator=operator.resumed(),
        accessors=totals.accessors + geometry.accessors[outputs],
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loop.size, own + loop.strides[outputs])
            for loop, own in zip(geometry.batch, totals.batch, strict=False)
        ),
        axes=(Loop(runs * prod(x.size for x in outer), totals.steps + axis.strides[outputs]),),
    )
    later = reduce(rest, vector_bytes, totals.end)
    return Schedule((first, *later.passes), later.scratch_bytes)


def elementwise(geometry: Geometry, vector_bytes: int) -> Schedule:
    """Schedule a map, with its runs along the densest loop."""
    *batch, axis = geometry.batch or (once(geometry),)
    lines, lanes = replace(geometry, batch=tuple(batch)), lanes_of(geometry.operator, vector_bytes)
    return Schedule(
        (lay_out(kernels.map, lines, axis, _cut(lines.lines, axis.size, lanes), lanes),), 0
    )


def _widened(geometry: G) -> G:
    """Runs are long, so their states are totals."""
    return replace(geometry, operator=geometry.operator.wide or geometry.operator)


def _run_length(operator: Operator, lines: int, length: int, lanes: int) -> int:
    small = lines * length * cost(operator) <= WORTH_SHARING
    filled = lines >= (lanes // 2 if small else lanes * _FEWEST_TASKS)
    if length <= _SHORT_LINE or (filled and length <= LONGEST_CHAIN):
        return length
    return _cut(lines, length, lanes)


def _cut(lines: int, length: int, lanes: int) -> int:
    """Return an odd length, so that the lanes do not compete for the same sets of the cache."""
    runs = max(ceil_div(lanes * _TASKS, lines), ceil_div(length, _LONGEST_RUN))
    return min(max(ceil_div(length, runs), _SHORTEST_RUN) | 1, length)

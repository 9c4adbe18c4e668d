"""Scans and reductions by labels: a task takes its elements in order, with a bin for each group.

Where groups are few, a reduction's lines are cut into pieces, whose bins are joined in order.
Where they are far more than the elements, the bins are a hash table.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Loop, ReduceGeometry
from xscan.contract.groups import ByLabels, GroupGeometry
from xscan.contract.rounding import ceil_div, power_above, round_up
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import real_parts
from xscan_numpy import pool, reduce, runs
from xscan_numpy.fold.costs import rounds
from xscan_numpy.fold.schedule import with_a_batch
from xscan_numpy.fold.states import Fold, choose
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.fold.tiling import LONGEST_CHAIN, Tiling
from xscan_numpy.groups import tiles
from xscan_numpy.groups.bins import Bins, Policy
from xscan_numpy.groups.operators import flagging, of_flagged
from xscan_numpy.groups.tiles import index_at, lines_from
from xscan_numpy.ir import Value
from xscan_numpy.launch import SCRATCH, Schedule

_CACHED_BYTES = 1 << 19
"""Of a task's bins, if fewer lines at once can keep them to this."""
_ELEMENTS_FOR_A_BIN = 8
"""What a piece must have on average, if it is to be worth a set of bins."""
_SPARSE = 4
"""With more groups than this for an element, the bins are a hash table."""
_AHEAD = 256
"""Elements whose bins are on their way."""
_TASKS, _LONGEST_TASK = 64, 1 << 24


class _Binning(NamedTuple):
    """How tasks fill their bins."""

    policy: Policy
    tiling: Tiling
    groups: int
    slots: int
    pieces: int


def schedule(geometry: GroupGeometry, vector_bytes: int) -> Schedule:
    """Schedule a scan or a reduction by labels."""
    assert isinstance(geometry.by, ByLabels)
    groups, length, operator = geometry.by.groups, geometry.axis.size, geometry.operator
    geometry = with_a_batch(_flipped(geometry) if geometry.reverse else geometry)
    tiling = tiles.tiling_of(geometry, vector_bytes, along=False)
    marked = operator.wide is not None and real_parts(operator.state)[0] == "float32"
    hashed = groups > _SPARSE * (length + 16)
    policy = Policy(hashed, LONGEST_CHAIN * rounds(operator), marked=marked)
    geometry = replace(geometry, operator=operator.wide or operator)
    slots = power_above(2 * length) if hashed else groups
    fitting = _CACHED_BYTES // policy.size(geometry.operator, tiling.lanes, tiling.lanes, slots)
    policy = policy._replace(distant=not fitting and not hashed)

    strip = min(tiling.strip, max(fitting, 1) * tiling.lanes)
    wanted = max(_TASKS // ceil_div(geometry.lines, strip), length * strip // _LONGEST_TASK)
    pieces = min(wanted, length // max(_ELEMENTS_FOR_A_BIN * groups, tiles.TASK // strip))
    binning = _Binning(policy, tiling._replace(strip=strip), groups, slots, 1)
    if geometry.scans or pieces <= 1:
        return _fill(geometry, binning, 0, [])
    return _in_pieces(geometry, binning._replace(pieces=pieces), vector_bytes)


def _flipped(geometry: GroupGeometry) -> GroupGeometry:
    accessors, axis = tiles.flipped(geometry.accessors, geometry.axis)
    labels, stride = tiles.index_of(geometry)
    (index,), _ = tiles.flipped([labels], Loop(axis.size, (stride,)))
    return replace(geometry, accessors=accessors, axis=axis, index=index, index_stride=-stride)


def _fill(geometry: GroupGeometry, binning: _Binning, start: int, jumps: list[int]) -> Schedule:
    """Schedule the pass that fills bins, which lie in scratch memory from `start` on."""
    (policy, tiling, groups, slots, pieces), axis = binning, geometry.axis
    size = policy.size(geometry.operator, tiling.lanes, tiling.strip, slots)
    extras = tiles.index_of(geometry), tiles.Extra(Accessor(SCRATCH, "uint8", start, 16), 0)
    body, numbers = (
        _kernel(geometry.scans, policy),
        (groups, slots, size, ceil_div(axis.size, pieces)),
    )
    each = tiles.tasks(body, geometry, tiling, axis, pieces, extras, numbers, jumps)
    each = each._replace(variant=each.variant._replace(exclusive=geometry.exclusive))
    workers = min(pool.threads(), each.tiles)
    return Schedule((each,), start + workers * size, workers)


def _in_pieces(geometry: GroupGeometry, binning: _Binning, vector_bytes: int) -> Schedule:
    """Each piece leaves a dense array of states, with its axes in the order of the results'."""
    operator, axis, groups, pieces = (
        geometry.operator,
        geometry.axis,
        binning.groups,
        binning.pieces,
    )
    inputs, members = len(operator.inputs), len(operator.state) + 1
    loops = [*geometry.batch, Loop(groups, axis.strides)]
    order = sorted(range(len(loops)), key=lambda at: abs(loops[at].strides[-1]))
    steps = [prod(loops[x].size for x in order[: order.index(at)]) for at in range(len(loops))]
    states, end = _arrays(operator, pieces * groups * geometry.lines)
    *batch, along = (
        Loop(loop.size, loop.strides[:inputs] + (step,) * members)
        for loop, step in zip([*geometry.batch, axis], steps, strict=True)
    )
    accessors = [*geometry.accessors[:inputs], *states]
    lines = replace(geometry, operator=flagging(operator), accessors=tuple(accessors))
    jumps = [groups * geometry.lines] * members
    first = _fill(replace(lines, batch=tuple(batch), axis=along), binning, end, jumps)
    rest = ReduceGeometry(
        operator=of_flagged(operator),
        accessors=(*states, *geometry.accessors[inputs:]),
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loops[at].size, (steps[at],) * members + loops[at].strides[inputs:])
            for at in reversed(order)
        ),
        axes=(Loop(pieces, (*jumps, *[0] * len(operator.outputs))),),
    )
    # `rest` would always seem to have large elements, since its states share a slot.
    later = (runs.reduce if runs.is_for(geometry) else reduce.schedule)(rest, vector_bytes, end)
    scratch_bytes = max(first.scratch_bytes, later.scratch_bytes)
    return Schedule((*first.passes, *later.passes), scratch_bytes, first.workers)


def _arrays(operator: Operator, size: int) -> tuple[list[Accessor], int]:
    """Return an array in scratch memory for each member and for the flag, and where they end."""
    accessors, end = [], 0
    for dtype in (*operator.state, "bool"):
        accessors.append(Accessor(SCRATCH, dtype, end // ITEMSIZE[dtype], 16))
        end += round_up(size * ITEMSIZE[dtype], 64)
    return accessors, end


@cache
def _kernel(scans: bool, policy: Policy) -> Callable[[Tile], None]:
    def bin(tile: Tile) -> None:
        fold = Fold(tile)
        f, lanes = fold.f, fold.lanes
        groups, piece, bins = tile.number(0), tile.number(3), Bins(fold, tile, policy)
        start, exclusive = tile.repeats.start * piece, fold.variant.exclusive

        def write(at: Value, slot: Value | None) -> None:
            with bins.vectors() as line:
                outputs = fold.apply("empty", [], lanes) if fold.operator.empty else []
                if slot is not None:
                    finished = fold.apply("finish", bins.state(slot, line), lanes)
                    outputs = choose(bins.is_filled(slot), finished, outputs or finished)
                if outputs:
                    here = tile.corner.moved(tile.lines, line).moved(tile.axis, at)
                    here.write(fold.outputs, tile.lines, lines_from(fold, tile, line), outputs)

        with f.loop(start, (start + piece).at_most(tile.axis.size)) as at:
            if policy.distant:
                bins.prefetch(index_at(fold, tile, (at + _AHEAD).at_most(tile.axis.size - 1)))
            slot, row = bins.find(index_at(fold, tile, at)), tile.corner.moved(tile.axis, at)

            def own(line: Value) -> list[Value]:
                here, count = row.moved(tile.lines, line), lines_from(fold, tile, line)
                return fold.apply("lift", here.read(fold.inputs, tile.lines, count, lanes), lanes)

            if exclusive:
                write(at, slot)
            bins.add(slot, own)
            if scans and not exclusive:
                write(at, slot)
            if scans:
                bins.forget_strays()
        if not scans:
            with f.loop(0, groups) as group:
                write(group, None if policy.hashed else group)
            if policy.hashed:
                with f.loop(0, bins.slots) as slot, f.when(bins.is_filled(slot)):
                    write(bins.label(slot), slot)

    return bin

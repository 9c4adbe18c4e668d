"""Reductions: one pass, or else reduce the pieces and then their totals."""

from dataclasses import replace
from math import prod

from xscan.contract import Loop, ReduceGeometry
from xscan_numpy.fold.passes import Split
from xscan_numpy.fold.schedule import Partials, of_states, once, tiled, with_a_batch
from xscan_numpy.fold.tiles import RUN
from xscan_numpy.fold.tiling import choose
from xscan_numpy.launch import Schedule
from xscan_numpy.reduce.kernel import pack, reduce
from xscan_numpy.reduce.search import search


def schedule(geometry: ReduceGeometry, vector_bytes: int, scratch: int = 0) -> Schedule:
    """Schedule a reduction, given the scratch bytes that are taken already."""
    geometry = with_a_batch(_forwards(geometry) if geometry.operator.commutes else geometry)
    operator, axes = geometry.operator, list(geometry.axes)
    if operator.commutes and len(axes) > 1 and axes[-1].size < min(RUN, axes[-2].size):
        axes[-2:] = axes[-1], axes[-2]
    *outer, repeats, axis = axes if len(axes) > 1 else (once(geometry), *axes)
    tiling = choose(geometry, axis, repeats, prod(loop.size for loop in outer), vector_bytes)
    counts = [loop.size for loop in outer]
    counts += [Split(repeats, tiling.repeats).pieces, Split(axis, tiling.piece).pieces]
    body = search if tiling.searches else pack if tiling.packs else reduce
    if prod(counts) == 1:
        return Schedule((tiled(body, geometry, tiling, axis, repeats),), scratch)

    partials = Partials(geometry, counts, tiling, scratch)
    first = partials.reducing(body, geometry, tiling, axis, repeats, outer)
    members, outputs = len(partials.accessors), slice(len(operator.inputs), None)
    rest = ReduceGeometry(
        operator=of_states(operator, finished=True),
        accessors=partials.accessors + geometry.accessors[outputs],
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loop.size, (stride,) * members + loop.strides[outputs])
            for loop, stride in zip(geometry.batch, partials.batch, strict=True)
        ),
        axes=(Loop(prod(counts), (partials.step,) * members + axis.strides[outputs]),),
    )
    later = schedule(rest, vector_bytes, partials.end)
    return Schedule((first, *later.passes), later.scratch_bytes)


def _forwards(geometry: ReduceGeometry) -> ReduceGeometry:
    """Turn round the axes along which the first input runs backwards."""
    accessors, axes = list(geometry.accessors), list(geometry.axes)
    for at, (size, strides) in enumerate(axes):
        if strides[0] < 0:
            ends = zip(accessors, strides, strict=True)
            accessors = [each._replace(offset=each.offset + (size - 1) * by) for each, by in ends]
            axes[at] = Loop(size, tuple(-stride for stride in strides))
            geometry = replace(geometry, accessors=tuple(accessors), axes=tuple(axes))
    return geometry

"""Scans: one pass, or else reduce the pieces, scan their totals and scan the pieces."""

from xscan.contract import Loop, ScanGeometry
from xscan_numpy.fold.passes import Split
from xscan_numpy.fold.schedule import Partials, of_states, once, tiled, with_a_batch
from xscan_numpy.fold.tiling import choose
from xscan_numpy.launch import Schedule
from xscan_numpy.reduce.kernel import reduce
from xscan_numpy.scan.kernel import scan


def schedule(geometry: ScanGeometry, vector_bytes: int, scratch: int = 0) -> Schedule:
    """Schedule a scan, given the scratch bytes that are taken already."""
    geometry = with_a_batch(geometry)
    axis, operator, batch = geometry.axis, geometry.operator, geometry.batch
    unit = once(geometry)
    tiling = choose(geometry, axis, unit, 1, vector_bytes)
    pieces = Split(axis, tiling.piece).pieces
    if pieces == 1:
        return Schedule((tiled(scan, geometry, tiling, axis, unit),), scratch)

    # The last piece's total is of no use.
    partials = Partials(geometry, [pieces - 1], tiling, scratch)
    most = axis._replace(size=(pieces - 1) * tiling.piece)
    first = partials.reducing(reduce, geometry, tiling, most, unit)
    first = first._replace(readable=geometry.readable)
    seeds = slice(len(operator.inputs) + len(operator.outputs), None)
    between = ScanGeometry(
        operator=of_states(operator, finished=False),
        accessors=partials.accessors * 2 + geometry.accessors[seeds],
        parameters=geometry.parameters,
        batch=tuple(
            Loop(loop.size, (stride,) * len(partials.accessors) * 2 + loop.strides[seeds])
            for loop, stride in zip(batch, partials.batch, strict=True)
        ),
        axis=Loop(pieces - 1, (partials.step,) * len(partials.accessors) * 2 + axis.strides[seeds]),
        exclusive=False,
        readable=pieces - 1,
    )
    middle = schedule(between, vector_bytes, partials.end)
    return Schedule(
        (first, *middle.passes, partials.scanning(scan, geometry, tiling)), middle.scratch_bytes
    )

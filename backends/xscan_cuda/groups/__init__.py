"""Scans and reductions by groups and windows, for any operator.

Elements are divided evenly among blocks, whatever the groups. Labels are sorted into offsets, a
scan restarts at marks, and only reductions by offsets and by windows have tile kernels.
"""

from collections.abc import Hashable

from xscan.contract import Launch
from xscan.contract.groups import ByLabels, ByOffsets, ByWindow, GroupGeometry
from xscan_cuda import runtime
from xscan_cuda.groups import labels, offsets, windows
from xscan_cuda.groups.index import Entries
from xscan_cuda.groups.pipeline import Pipeline, Work


def plan(geometry: GroupGeometry, device: Hashable) -> Launch:
    """Schedule any grouping."""
    pipeline, work = Pipeline(geometry, runtime.device(device)), Work.of(geometry)
    by, index = geometry.by, geometry.index
    if isinstance(by, ByWindow):
        windows.reduce(pipeline, work, by)
        return pipeline
    assert index is not None
    entries = Entries(by.slot, index.dtype, geometry.index_stride, by.groups)
    match by, geometry.scans:
        case ByOffsets(), False:
            offsets.reduce(pipeline, work, entries)
        case ByOffsets(), True:
            offsets.scan(pipeline, work, entries)
        case ByLabels(), False:
            labels.reduce(pipeline, work, entries)
        case ByLabels(), True:
            labels.scan(pipeline, work, entries)
    return pipeline

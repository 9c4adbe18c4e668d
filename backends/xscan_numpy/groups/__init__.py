"""Scans and reductions by groups and windows, for any operator."""

from collections.abc import Callable, Hashable
from functools import partial

from xscan.contract import Launch
from xscan.contract.groups import ByLabels, ByOffsets, ByWindow, GroupGeometry
from xscan_numpy import compiler
from xscan_numpy.groups import labels, offsets, segments, windows
from xscan_numpy.launch import FoldLaunch, Schedule


def _by_offsets(geometry: GroupGeometry, vector_bytes: int) -> Schedule:
    return (segments.schedule if geometry.scans else offsets.schedule)(geometry, vector_bytes)


def _launch(
    schedule: Callable[[GroupGeometry, int], Schedule], geometry: GroupGeometry, device: Hashable
) -> Launch:
    return FoldLaunch(schedule(geometry, compiler.target().vector_bytes), geometry.parameters)


PLANNERS: dict[type, Callable[[GroupGeometry, Hashable], Launch]] = {
    ByOffsets: partial(_launch, _by_offsets),
    ByLabels: partial(_launch, labels.schedule),
    ByWindow: partial(_launch, windows.schedule),
}

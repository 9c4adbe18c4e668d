"""The CPU's `Kernels`. Buffers are plain addresses, so any library's host arrays will do."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from xscan.contract import Geometry, Launch, ReduceGeometry, ScanGeometry
from xscan.contract.once import lazy_property
from xscan_numpy import compiler, map, reduce, runs, scan
from xscan_numpy.fold.schedule import G
from xscan_numpy.launch import FoldLaunch, Schedule
from xscan_numpy.reduce.single import as_a_map


class CPUKernels:
    """Schedules problems for the processor that this process runs on."""

    name = "numpy"

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""
        return _launch(geometry, scan.schedule, runs.scan)

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""
        if all(axis.size == 1 for axis in geometry.axes) and not runs.is_for(geometry):
            return self.map(as_a_map(geometry), device)
        return _launch(geometry, reduce.schedule, runs.reduce)

    def map(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule an elementwise function."""
        return _launch(geometry, map.schedule, runs.elementwise)

    @lazy_property
    def groupings(self) -> Mapping[type, Callable[[Any, Hashable], Launch]]:
        """The planner of each kind of grouping."""
        from xscan_numpy import groups

        return groups.PLANNERS

    @lazy_property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each layer."""
        from xscan_numpy.layers.planners import PLANNERS

        return PLANNERS


def _launch(
    geometry: G, in_tiles: Callable[[G, int], Schedule], in_runs: Callable[[G, int], Schedule]
) -> Launch:
    schedule = in_runs if runs.is_for(geometry) else in_tiles
    return FoldLaunch(schedule(geometry, compiler.target().vector_bytes), geometry.parameters)

"""The CPU's `Kernels`. Buffers are plain addresses, so any library's host arrays will do."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from xscan.contract import Geometry, Launch, ReduceGeometry, ScanGeometry
from xscan.contract.once import lazy_property
from xscan_numpy import compiler, map, reduce, scan
from xscan_numpy.launch import FoldLaunch


class CPUKernels:
    """Schedules problems for the processor that this process runs on."""

    name = "numpy"

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""
        passes = scan.schedule(geometry, compiler.target().vector_bytes)
        return FoldLaunch(passes, geometry.parameters)

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""
        passes = reduce.schedule(geometry, compiler.target().vector_bytes)
        return FoldLaunch(passes, geometry.parameters)

    def map(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule an elementwise function."""
        passes = map.schedule(geometry, compiler.target().vector_bytes)
        return FoldLaunch(passes, geometry.parameters)

    @lazy_property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each layer."""
        from xscan_numpy.layers import ssd

        return ssd.PLANNERS

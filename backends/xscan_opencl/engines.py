"""The OpenCL kernels. Their buffers are PyOpenCL's arrays themselves."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from xscan.contract import Geometry, Loop, ScanGeometry
from xscan_opencl import fold
from xscan_opencl.launch import Launch
from xscan_opencl.layers import ssd


class OpenCLKernels:
    """Implements `Kernels`."""

    name = "opencl"

    def scan(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule a scan or a reduction."""
        return Launch(partial(fold.plan, geometry), device)

    reduce = scan

    def map(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule an elementwise function, as scans of one element."""
        once = Loop(1, (0,) * len(geometry.accessors))
        lines = ScanGeometry(**vars(geometry), axis=once, exclusive=False, readable=1)
        return self.scan(lines, device)

    @property
    def groupings(self) -> Mapping[type, Callable[[Any, Hashable], Launch]]:
        """The planner of each kind of grouping."""
        return {}

    @property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each layer."""
        return {"ssd": _ssd, "ssd_step": _ssd}


def _ssd(problem: Any) -> Launch:
    return Launch(partial(ssd.plan, problem), problem.device)


kernels = OpenCLKernels()

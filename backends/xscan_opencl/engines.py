"""The OpenCL kernels. Their buffers are PyOpenCL's arrays themselves."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from xscan.contract import Geometry
from xscan.contract.groups import ByLabels, ByOffsets, ByWindow, GroupGeometry
from xscan_opencl import fold, groups
from xscan_opencl.launch import Launch
from xscan_opencl.layers import ssd


class OpenCLKernels:
    """Implements `Kernels`."""

    name = "opencl"

    def scan(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule a scan, a reduction or a map."""
        return Launch(partial(fold.plan, geometry), device)

    reduce = map = scan

    @property
    def groupings(self) -> Mapping[type, Callable[[Any, Hashable], Launch]]:
        """The planner of each kind of grouping."""
        return dict.fromkeys((ByOffsets, ByLabels, ByWindow), _groups)

    @property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each layer."""
        return {"ssd": _ssd, "ssd_step": _ssd}


def _groups(geometry: GroupGeometry, device: Hashable) -> Launch:
    return Launch(partial(groups.plan, geometry), device)


def _ssd(problem: Any) -> Launch:
    return Launch(partial(ssd.plan, problem), problem.device)


kernels = OpenCLKernels()

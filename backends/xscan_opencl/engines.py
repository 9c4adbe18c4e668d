"""The OpenCL kernels. Their buffers are PyOpenCL's arrays themselves."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from xscan.contract import Geometry
from xscan.contract.groups import ByLabels, ByOffsets, ByWindow, GroupGeometry
from xscan_opencl import fold, groups
from xscan_opencl.device import Limits
from xscan_opencl.launch import Launch, Plan
from xscan_opencl.layers import causal_conv, delta_rule, selective_scan, ssd

_LAYERS: Mapping[str, Callable[[Any, Limits], Plan]] = {
    "ssd": ssd.plan,
    "gated_delta_rule": delta_rule.plan,
    "selective_scan": selective_scan.plan,
    "causal_conv": causal_conv.plan,
}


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
        """The planner of each layer, which also plans its step."""
        return {
            name + suffix: partial(_layer, plan)
            for name, plan in _LAYERS.items()
            for suffix in ("", "_step")
        }


def _groups(geometry: GroupGeometry, device: Hashable) -> Launch:
    return Launch(partial(groups.plan, geometry), device)


def _layer(plan: Callable[[Any, Limits], Plan], problem: Any) -> Launch:
    return Launch(partial(plan, problem), problem.device)


kernels = OpenCLKernels()

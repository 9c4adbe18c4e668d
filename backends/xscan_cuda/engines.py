"""The CUDA kernels, for any library that can give an address and a stream."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from xscan.contract import Geometry, Launch, ReduceGeometry, ScanGeometry
from xscan.contract.groups import ByLabels, ByOffsets, ByWindow
from xscan_cuda import groups, map, reduce, runtime, scan
from xscan_cuda.layers import causal_conv, delta_rule, selective_scan, ssd


class CudaKernels:
    """Implements `Kernels`. A device is a CUDA ordinal."""

    name = "cuda"

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""
        return scan.plan(geometry, runtime.device(device))

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""
        return reduce.plan(geometry, runtime.device(device))

    def map(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule an elementwise function."""
        return map.plan(geometry, runtime.device(device))

    @property
    def groupings(self) -> Mapping[type, Callable[[Any, Hashable], Launch]]:
        """The planner of each kind of grouping."""
        return dict.fromkeys((ByOffsets, ByLabels, ByWindow), groups.plan)

    @property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each layer."""
        return {
            "ssd": ssd.plan,
            "ssd_step": ssd.plan_step,
            "ssd_whole_backward": ssd.plan_backward,
            "gated_delta_rule": delta_rule.plan,
            "gated_delta_rule_step": delta_rule.plan_step,
            "gated_delta_rule_backward": delta_rule.plan_backward,
            "selective_scan": selective_scan.plan,
            "selective_scan_step": selective_scan.plan_step,
            "selective_scan_backward": selective_scan.plan_backward,
            "causal_conv": causal_conv.plan,
            "causal_conv_step": causal_conv.plan_step,
            "causal_conv_backward": causal_conv.plan_backward,
        }


kernels = CudaKernels()

"""The CPU's `Kernels`. Buffers are plain addresses, so any library's host arrays will do."""

from collections.abc import Hashable

from xscan.contract import (
    BackwardProblem,
    Launch,
    ReduceGeometry,
    ScanGeometry,
    SSDProblem,
    StepProblem,
)
from xscan_numpy import compiler, schedule
from xscan_numpy.launch import FoldLaunch


class CPUKernels:
    """Schedules problems for the processor that this process runs on."""

    name = "numpy"

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""
        passes = schedule.scan(geometry, compiler.target().vector_bytes)
        return FoldLaunch(passes, geometry.parameters)

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""
        passes = schedule.reduce(geometry, compiler.target().vector_bytes)
        return FoldLaunch(passes, geometry.parameters)

    def ssd(self, problem: SSDProblem) -> Launch:
        """Schedule an SSD layer."""
        from xscan_numpy import ssd

        return ssd.forward(problem)

    def ssd_step(self, problem: StepProblem) -> Launch:
        """Schedule one token of an SSD layer."""
        from xscan_numpy import ssd

        return ssd.step(problem)

    def ssd_backward(self, problem: BackwardProblem) -> Launch:
        """Schedule SSD's backward pass."""
        from xscan_numpy import ssd

        return ssd.backward(problem)

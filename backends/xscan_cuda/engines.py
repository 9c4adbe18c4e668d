"""The CUDA kernels, for any library that can give an address and a stream."""

from collections.abc import Hashable

from xscan.contract import (
    BackwardProblem,
    Launch,
    ReduceGeometry,
    ScanGeometry,
    SSDProblem,
    StepProblem,
)
from xscan_cuda import folds, runtime, ssd


class CudaKernels:
    """Implements `Kernels`. A device is a CUDA ordinal."""

    name = "cuda"

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""
        return folds.scan(geometry, runtime.device(device))

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""
        return folds.reduce(geometry, runtime.device(device))

    def ssd(self, problem: SSDProblem) -> Launch:
        """Schedule an SSD layer."""
        return ssd.forward(problem)

    def ssd_step(self, problem: StepProblem) -> Launch:
        """Schedule one token of an SSD layer."""
        return ssd.step(problem)

    def ssd_backward(self, problem: BackwardProblem) -> Launch:
        """Schedule SSD's backward pass."""
        return ssd.backward(problem)


kernels = CudaKernels()

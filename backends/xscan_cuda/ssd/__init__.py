"""The SSD layer on CUDA. Planning is a pure function of a problem and a `Device`."""

from xscan.contract import Launch
from xscan.layers.ssd.problem import BackwardProblem, SSDProblem
from xscan_cuda import runtime
from xscan_cuda.ssd import fused, gradients, recurrent
from xscan_cuda.ssd.layer import Layer


def forward(problem: SSDProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule a layer: on tensor cores if its sizes and types allow, else as the recurrence."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    if division := fused.divide(layer, device):
        return fused.launch(layer, device, division)
    return recurrent.general(layer, device)


def step(problem: SSDProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule one token."""
    return recurrent.step(Layer(problem), device or runtime.device(problem.device))


def backward(problem: BackwardProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule the backward pass of a half-precision layer, or raise `UnsupportedError`."""
    device = device or runtime.device(problem.device)
    return gradients.BackwardLaunch(problem, device, gradients.divide(problem, device))

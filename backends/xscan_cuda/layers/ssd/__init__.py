"""The SSD layer on CUDA. Planning is a pure function of a problem and a `Device`."""

from xscan.contract import Launch
from xscan.layers.ssd.problem import SSDProblem
from xscan_cuda import runtime
from xscan_cuda.layers.ssd import backward, forward, recurrent
from xscan_cuda.layers.ssd.gated import GatedLaunch
from xscan_cuda.layers.ssd.layer import Layer


def plan(problem: SSDProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule a layer: on tensor cores if its sizes and types allow, else as the recurrence."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    if partition := forward.partition(layer, device):
        return forward.launch(layer, device, partition)
    return recurrent.general(layer, device)


def plan_step(problem: SSDProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule one token."""
    return recurrent.step(Layer(problem), device or runtime.device(problem.device))


def plan_backward(problem: SSDProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule the backward pass on tensor cores, or raise `UnsupportedError`."""
    device = device or runtime.device(problem.device)
    if problem.specs.z is not None:
        return GatedLaunch(problem, device)
    return backward.launch(Layer(problem), device)

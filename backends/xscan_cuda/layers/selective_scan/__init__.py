"""The selective scan on CUDA. Planning is a pure function of a problem and a `Device`."""

from xscan.contract import UnsupportedError
from xscan.layers.selective_scan.problem import SelectiveScanProblem
from xscan_cuda import runtime
from xscan_cuda.layers.launch import LayerLaunch
from xscan_cuda.layers.selective_scan import recurrent, tiled, tiling
from xscan_cuda.layers.selective_scan.layer import Layer


def plan(problem: SelectiveScanProblem, device: runtime.Device | None = None) -> LayerLaunch:
    """Schedule a layer: with its state in registers, if that fits."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    if policy := tiling.fit("forward", layer, device):
        return tiled.forward(layer, device, policy)
    return recurrent.general(layer, device)


def plan_step(problem: SelectiveScanProblem, device: runtime.Device | None = None) -> LayerLaunch:
    """Schedule one token."""
    return recurrent.step(Layer(problem), device or runtime.device(problem.device))


def plan_backward(
    problem: SelectiveScanProblem, device: runtime.Device | None = None
) -> LayerLaunch:
    """Schedule the backward pass, or raise `UnsupportedError`."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    if policy := tiling.fit("backward", layer, device):
        return tiled.backward(layer, device, policy)
    raise UnsupportedError(f"a state of {layer.axes['N']} numbers a channel is too large to hold")

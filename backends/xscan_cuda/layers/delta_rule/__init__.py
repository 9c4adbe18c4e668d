"""The gated delta rule on CUDA. Planning is a pure function of a problem and a `Device`."""

from xscan.contract import Launch
from xscan.layers.delta_rule.problem import DeltaRuleProblem
from xscan_cuda import runtime
from xscan_cuda.layers.delta_rule import backward, chunked, recurrent
from xscan_cuda.layers.delta_rule.layer import Layer


def plan(problem: DeltaRuleProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule a layer: on tensor cores if its sizes and types allow, else as the recurrence."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    return (chunked.launch if chunked.fits(layer, device) else recurrent.forward)(layer, device)


def plan_step(problem: DeltaRuleProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule one token."""
    return recurrent.step(Layer(problem), device or runtime.device(problem.device))


def plan_backward(problem: DeltaRuleProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule the backward pass, likewise on tensor cores or as the recurrence."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    return (backward.launch if backward.fits(layer, device) else recurrent.backward)(layer, device)

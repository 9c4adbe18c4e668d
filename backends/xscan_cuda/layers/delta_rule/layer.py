"""The operands of the delta rule's kernels."""

from xscan.contract.rounding import ceil_div
from xscan.layers.delta_rule.problem import NORM_FLOOR, DeltaRuleProblem
from xscan_cuda.layers.launch import TILE
from xscan_cuda.layers.operands import Operands


class Layer(Operands):
    """The `Layer` of layer.cuh."""

    def __init__(self, problem: DeltaRuleProblem) -> None:
        sizes = dict(problem.axes)
        heads = sizes["H"], sizes["G"], sizes["H"] // max(sizes["G"], 1)
        super().__init__(problem, heads, (problem.scale, NORM_FLOOR))
        self.panels, self.units = (ceil_div(sizes[axis], TILE) for axis in "KV")
        self.normalizes = problem.normalize
        decay = self.specs.get("log_decay")
        self.by_channel = decay is not None and len(decay.shape) == 4
        self.types += (
            f"constexpr int KEY_SIZE = {sizes['K']}, VALUE_SIZE = {sizes['V']};\n"
            f"constexpr bool BY_CHANNEL = {self.by_channel:d}, NORMALIZE = {problem.normalize:d};\n"
        )

"""The operands of SSD's kernels."""

from math import inf

from xscan.layers.ssd.problem import SSDProblem
from xscan.operators.dtypes import computed_as
from xscan_cuda.layers.operands import Operands


class Layer(Operands):
    """The `Layer` of layer.cuh."""

    def __init__(self, problem: SSDProblem) -> None:
        self.sizes, x = problem.sizes, problem.specs.x
        assert x is not None
        integers = *self.sizes[2:6], self.sizes.heads // self.sizes.groups, problem.softplus
        super().__init__(problem, integers, problem.limit or (-inf, inf), computed_as(x.dtype))

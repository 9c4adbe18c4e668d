"""The operands of SSD's forward kernels."""

import struct
from math import inf

from xscan.layers.ssd.problem import PER_TOKEN, SSDOperands, SSDProblem
from xscan.operators.dtypes import computed_as
from xscan_cuda.layers.launch import Arrays
from xscan_cuda.layers.operands import with_time

_ARRAYS = (*SSDOperands._fields, "y", "result")
_SIZES = struct.Struct("9q2d")


class Layer(Arrays):
    """The `Layer` of layer.cuh. A step is a layer whose length is one."""

    def __init__(self, problem: SSDProblem) -> None:
        specs = dict(zip(_ARRAYS, (*problem.specs, *problem.results), strict=True))
        if problem.step:
            specs |= {name: with_time(spec) for name in (*PER_TOKEN, "y") if (spec := specs[name])}
        self.sizes = sizes = problem.sizes
        limit = problem.limit or (-inf, inf)
        tail = _SIZES.pack(*sizes, sizes.heads // sizes.groups, problem.softplus, *limit)
        super().__init__(specs, {}, tail)
        self.real = computed_as(self.specs["x"].dtype)
        self.types += f"typedef {self.real} Real;\n"

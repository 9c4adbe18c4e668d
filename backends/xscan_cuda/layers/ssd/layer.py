"""The operands of SSD's kernels."""

import struct
from math import inf

from xscan.contract import Spec
from xscan.layers.ssd.problem import PER_TOKEN, SSDOperands, SSDProblem
from xscan.operators.dtypes import computed_as
from xscan_cuda.layers.launch import Arrays
from xscan_cuda.layers.operands import with_time

_OPERANDS = (*SSDOperands._fields, "dy", "dresult")
_RESULTS = ("y", "result")
_GRADIENTS = tuple(f"d{name}" for name in SSDOperands._fields[:-1])
_SIZES = struct.Struct("9q2d")


class Layer(Arrays):
    """The `Layer` of layer.cuh, for a sequence, its backward pass or a step, of length one."""

    def __init__(self, problem: SSDProblem) -> None:
        specs: dict[str, Spec | None]
        specs = dict(zip(_OPERANDS, (*problem.specs, *problem.cotangents), strict=False))
        made = [name for name in _GRADIENTS if specs[name[1:]]] if "dy" in specs else _RESULTS
        results: dict[str, Spec | None]
        results = dict.fromkeys((*_OPERANDS[len(specs) :], *_RESULTS, *_GRADIENTS))
        results.update(zip(made, problem.results, strict=True))
        if problem.step:
            specs |= {name: with_time(spec) for name in PER_TOKEN if (spec := specs[name])}
            results["y"] = with_time(problem.results[0])
        self.sizes = sizes = problem.sizes
        limit = problem.limit or (-inf, inf)
        tail = _SIZES.pack(*sizes, sizes.heads // sizes.groups, problem.softplus, *limit)
        super().__init__(specs, results, tail)
        self.real = computed_as(self.specs["x"].dtype)
        self.types += f"typedef {self.real} Real;\n"

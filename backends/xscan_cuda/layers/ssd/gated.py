"""The backward pass of a layer that has a gate. forward/gate.cuh explains it."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div
from xscan.layers.ssd.problem import SSDOperands, SSDProblem
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import compiler
from xscan_cuda.layers.ssd import backward, forward
from xscan_cuda.layers.ssd.layer import Layer
from xscan_cuda.runtime import Device, compile_together

_DY, _DX = len(SSDOperands._fields), len(SSDOperands._fields) + 2
"""Their places among a call's buffers."""
_ALIGNMENT = 256


class GatedLaunch:
    """The gate's pass, and then the rest. The gradient of the ungated `y` starts the scratch."""

    def __init__(self, problem: SSDProblem, device: Device) -> None:
        layer, dx = Layer(problem), problem.results[0]
        operands = (*problem.operands[:_DY], dx, *problem.operands[_DY + 1 :])
        self._rest = backward.launch(Layer(problem.changed(operands=operands)), device)
        if not (partition := forward.partition(layer, device)):
            raise UnsupportedError("the gate's pass does not take these types on this GPU")
        self._gate = forward.launch(layer, device, partition)
        self._offset = _ALIGNMENT * ceil_div(prod(dx.shape) * ITEMSIZE[dx.dtype], _ALIGNMENT)
        self.scratch_bytes = self._offset + max(self._gate.scratch_bytes, self._rest.scratch_bytes)
        self.schedule = f"{self._rest.schedule}, after a pass for the gate"
        self.kernels, self._compiled = [*self._gate.kernels, *self._rest.kernels], False

    @property
    def source(self) -> str:
        """The code of the kernels."""
        return compiler.listing(*(kernel.source for kernel in self.kernels))

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the kernels."""
        assert scratch is not None
        if not self._compiled:
            compile_together(self.kernels)
            self._compiled = True
        self._gate([*buffers[:_DX], scratch, *buffers[_DX + 1 :]], stream, scratch + self._offset)
        self._rest([*buffers[:_DY], scratch, *buffers[_DY + 1 :]], stream, scratch + self._offset)

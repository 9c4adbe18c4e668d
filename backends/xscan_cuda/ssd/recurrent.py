"""The two kernels that follow the recurrence token by token: the general layer, and the step."""

from collections.abc import Sequence
from typing import Any

from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.runtime import Device, Kernel
from xscan_cuda.ssd.layer import Layer, ceil_div, constants

_WARP = 32
_WARPS = 4
_GENERAL_ROWS = 4
_STEP_ROWS = 8


class RowLaunch:
    """One kernel, in which each warp owns a few rows of one head's state."""

    scratch_bytes = 0

    def __init__(
        self, layer: Layer, device: Device, kind: str, states: int, rows: int, **more: int
    ) -> None:
        name, threads = f"ssd_{kind}", _WARP * _WARPS
        self.source = layer.source(constants(THREADS=threads, ROWS=rows, **more), f"{name}.cu")
        self._kernel = Kernel(self.source, name, device, layout=layer.layout, threads=threads)
        self._members = layer.members
        warps = states * layer.sizes.heads * ceil_div(layer.sizes.head_size, rows)
        self._blocks = ceil_div(warps, _WARPS)
        self.schedule = (
            f"{kind}: the recurrence in {layer.real}, a warp for every {rows} rows of a state, "
            f"{self._blocks:,} blocks"
        )

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the kernel."""
        if self._blocks:
            self._kernel.launch(self._blocks, stream, *self._members(buffers))


def general(layer: Layer, device: Device) -> RowLaunch:
    """Schedule a whole sequence, of any sizes and types."""
    return RowLaunch(layer, device, "general", layer.sizes.states, _GENERAL_ROWS)


def step(layer: Layer, device: Device) -> RowLaunch:
    """Schedule one token, moving the state in the widest vectors that keep every lane busy."""
    columns = layer.sizes.state_size
    width = 16 // ITEMSIZE[layer.specs["state"].dtype]
    while width > 1 and not (
        columns % width == 0
        and columns > width * _WARP // 2
        and all(layer.is_aligned(name, 3, width) for name in ("state", "result"))
    ):
        width //= 2
    return RowLaunch(layer, device, "step", layer.sizes.batch, _STEP_ROWS, WIDTH=width)

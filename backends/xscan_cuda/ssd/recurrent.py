"""The two kernels that follow the recurrence token by token: the general layer, and the step."""

from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.runtime import Device, Kernel
from xscan_cuda.ssd.layer import Layer, LayerLaunch, ceil_div, constants

_WARP = 32
_WARPS = 4
_GENERAL_ROWS = 4
_STEP_LANE_BYTES = 128
_MOST_STEP_ROWS = 16


def general(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule a whole sequence, of any sizes and types."""
    return _launch(layer, device, "general", layer.sizes.states, _GENERAL_ROWS)


def step(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule one token, moving the state in the widest vectors that keep every lane busy."""
    columns = layer.sizes.state_size
    itemsize = ITEMSIZE[layer.specs["state"].dtype]
    width = 16 // itemsize
    while width > 1 and not (
        columns % width == 0
        and columns > width * _WARP // 2
        and all(layer.is_aligned(name, 3, width) for name in ("state", "result"))
    ):
        width //= 2
    rows = min(_STEP_LANE_BYTES // (width * itemsize), _MOST_STEP_ROWS)
    return _launch(layer, device, "step", layer.sizes.batch, rows, WIDTH=width)


def _launch(
    layer: Layer, device: Device, kind: str, states: int, rows: int, **more: int
) -> LayerLaunch:
    """Schedule a kernel in which each warp owns a few rows of one head's state."""
    name, threads = f"ssd_{kind}", _WARP * _WARPS
    source = layer.source(constants(THREADS=threads, ROWS=rows, **more), f"{name}.cu")
    kernel = Kernel(source, name, device, layout=layer.layout, threads=threads)
    blocks = ceil_div(states * layer.sizes.heads * ceil_div(layer.sizes.head_size, rows), _WARPS)
    schedule = (
        f"{kind}: the recurrence in {layer.real}, a warp for every {rows} rows of a state, "
        f"{blocks:,} blocks"
    )
    return LayerLaunch(layer, [(kernel, blocks)], schedule)

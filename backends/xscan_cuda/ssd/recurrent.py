"""The two kernels that follow the recurrence token by token: the general layer, and the step."""

from xscan.contract.rounding import ceil_div
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.runtime import Device, Kernel
from xscan_cuda.ssd.layer import Layer, LayerLaunch, constants

_WARP = 32
_THREADS = 128
_GENERAL_ROWS = 4
_STEP_ROWS = 8


def general(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule a whole sequence, of any sizes and types."""
    return _launch(layer, device, "general", layer.sizes.states, _GENERAL_ROWS, _WARP)


def step(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule one token, moving the state in the widest vectors that keep every lane busy."""
    sizes, states = layer.sizes, ("state", "result")
    columns = sizes.state_size
    width = 16 // max(ITEMSIZE[layer.specs[name].dtype] for name in states)
    while width > 1 and not (
        columns % width == 0
        and columns > width * _STEP_ROWS // 2
        and all(layer.is_aligned(name, 3, width) for name in states)
    ):
        width //= 2
    lanes = _STEP_ROWS
    while lanes < _WARP and lanes * width < columns:
        lanes *= 2
    return _launch(
        layer,
        device,
        "step",
        sizes.batch,
        _STEP_ROWS,
        lanes,
        WIDTH=width,
        HEAD_SIZE=sizes.head_size,
        STATE_SIZE=columns,
        DENSE=all(layer.strides[name][2:] == (columns, 1) for name in states),
    )


def _launch(
    layer: Layer, device: Device, kind: str, states: int, rows: int, lanes: int, **more: int
) -> LayerLaunch:
    """Schedule a kernel in which each crew of lanes owns a few rows of one head's state."""
    name = f"ssd_{kind}"
    source = layer.source(constants(THREADS=_THREADS, ROWS=rows, LANES=lanes, **more), f"{name}.cu")
    kernel = Kernel(source, name, device, layout=layer.layout, threads=_THREADS)
    crews = states * layer.sizes.heads * ceil_div(layer.sizes.head_size, rows)
    blocks = ceil_div(crews * lanes, _THREADS)
    schedule = (
        f"{kind}: the recurrence in {layer.real}, {lanes} lanes for every {rows} rows of a state, "
        f"{blocks:,} blocks"
    )
    return LayerLaunch(layer, [(kernel, blocks)], schedule)

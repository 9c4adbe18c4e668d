"""The two kernels that follow the recurrence token by token: the general layer, and the step."""

from typing import Any, NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.layers.launch import WARP, LayerLaunch, Pass
from xscan_cuda.layers.ssd.layer import Layer
from xscan_cuda.runtime import Device

_STEP_ROWS = 8


class Policy(NamedTuple):
    """Each subwarp of `lanes` owns `rows` of one head's state, and moves `width` columns a lane."""

    rows: int
    lanes: int = WARP
    width: int = 1
    threads: int = 128


def general(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule a whole sequence, of any sizes and types."""
    return _launch(layer, device, "general", layer.sizes.states, Policy(rows=4))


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
    while lanes < WARP and lanes * width < columns:
        lanes *= 2
    dense = all(layer.strides[name][2:] == (columns, 1) for name in states)
    constants = {"HEAD_SIZE": sizes.head_size, "STATE_SIZE": columns, "DENSE": dense}
    policy = Policy(_STEP_ROWS, lanes, width)
    return _launch(layer, device, "step", sizes.batch, policy, **constants)


def _launch(
    layer: Layer, device: Device, kind: str, states: int, policy: Policy, **constants: Any
) -> LayerLaunch:
    kernel = layer.kernel(f"ssd_{kind}", f"ssd/{kind}.cu", device, policy, **constants)
    subwarps = states * layer.sizes.heads * ceil_div(layer.sizes.head_size, policy.rows)
    blocks = ceil_div(subwarps * policy.lanes, policy.threads)
    schedule = (
        f"{kind}: the recurrence in {layer.real}, {policy.lanes} lanes for every {policy.rows} "
        f"rows of a state, {blocks:,} blocks"
    )
    return LayerLaunch(layer, [Pass(kernel, blocks)], schedule)

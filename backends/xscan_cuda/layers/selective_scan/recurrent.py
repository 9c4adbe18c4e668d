"""The two kernels that keep the state in memory: the step, and a sequence of any state size."""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_above
from xscan_cuda.layers.launch import WARP, LayerLaunch, Pass
from xscan_cuda.layers.selective_scan.layer import QUAD, Layer
from xscan_cuda.runtime import Device


class Policy(NamedTuple):
    """Each subwarp of `lanes` owns `rows` channels' states, and moves `width` numbers a lane."""

    lanes: int
    width: int
    rows: int = 4
    threads: int = 128


def general(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule a whole sequence."""
    return _launch(layer, device, "general", layer.sequences, Policy(WARP, 1))


def step(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule one token."""
    size, axes = layer.axes["N"], {"A": 1, "state": 2, "result": 2}
    quads = size % QUAD == 0 and all(layer.is_aligned(*each, QUAD) for each in axes.items())
    width = QUAD if quads else 1
    lanes = min(power_above(size // width), WARP)
    policy = Policy(lanes, width)
    policy = policy._replace(rows=min(policy.rows, lanes))
    return _launch(layer, device, "step", layer.axes["b"], policy)


def _launch(layer: Layer, device: Device, kind: str, states: int, policy: Policy) -> LayerLaunch:
    kernel = layer.kernel(f"selective_scan_{kind}", f"selective_scan/{kind}.cu", device, policy)
    subwarps = states * layer.axes["G"] * ceil_div(layer.channels, policy.rows)
    blocks = ceil_div(subwarps * policy.lanes, policy.threads)
    schedule = (
        f"{kind}: the recurrence in {layer.real}, {policy.lanes} lanes for every {policy.rows} "
        f"channels, {blocks:,} blocks"
    )
    return LayerLaunch(layer, [Pass(kernel, blocks)], schedule)

"""The kernels that keep the state in registers: the forward pass, and the backward pass."""

import struct

from xscan.contract.rounding import ceil_div
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.layers.launch import LayerLaunch, Pass
from xscan_cuda.layers.selective_scan import tiling
from xscan_cuda.layers.selective_scan.layer import Layer
from xscan_cuda.layers.selective_scan.tiling import Policy
from xscan_cuda.runtime import Device


def forward(layer: Layer, device: Device, policy: Policy) -> LayerLaunch:
    """Schedule the layer: after a pass that summarises each span, if sequences are split."""
    grid = _Grid("forward", layer, device, policy)
    summaries = [grid.run("summaries", SPLIT=True)] if grid.split else []
    regions = grid.record_bytes(grid.spans * grid.split), 0, 0, 0, 0
    return LayerLaunch(layer, [*summaries, grid.run("forward")], f"tiled: {grid}", regions)


def backward(layer: Layer, device: Device, policy: Policy) -> LayerLaunch:
    """Schedule the checkpoints, the gradients, and the totals of those that blocks share."""
    grid, sizes = _Grid("backward", layer, device, policy), layer.axes
    group_sums = sizes["b"] * sizes["L"] * 2 * policy.states
    totals = grid.record_bytes(1) // grid.itemsize + group_sums * sizes["G"]
    passes = (
        grid.run("summaries", SPLIT=grid.split),
        grid.run("backward", SPLIT=grid.split),
        grid.run("totals")._replace(blocks=ceil_div(totals, policy.threads)),
    )
    summaries = grid.spans * grid.split
    records = summaries, summaries, layer.pieces(policy.tokens), grid.spans
    regions = *map(grid.record_bytes, records), group_sums * grid.columns * grid.itemsize
    return LayerLaunch(layer, passes, f"from checkpoints: {grid}", regions)


class _Grid:
    """A block for each span of each sequence, and each block of channels."""

    def __init__(self, kind: str, layer: Layer, device: Device, policy: Policy) -> None:
        self.layer, self.device, self.policy = layer, device, policy
        self.itemsize = ITEMSIZE[layer.real]
        self.columns = layer.axes["G"] * ceil_div(layer.channels, policy.channels)
        self.span = tiling.span(kind, layer, device, policy, self.columns)
        self.split, self.spans = self.span < layer.axes["L"], layer.pieces(self.span)

    def record_bytes(self, count: int) -> int:
        """Return the size of so many `Record`s for each block of channels."""
        numbers = (self.policy.states + 2) * self.policy.channels
        return count * self.columns * numbers * self.itemsize

    def run(self, name: str, **constants: int) -> Pass:
        """Return a pass of one of the kernels."""
        kernel = self.layer.kernel(
            f"selective_scan_{name}",
            f"selective_scan/{name}.cu",
            self.device,
            self.policy.sized_for(name, self.itemsize),
            self.layer.layouts(),
            DIRECTION=-1 if name == "backward" else 1,
            **constants,
        )
        return Pass(kernel, self.spans * self.columns, struct.pack("2q", self.span, self.spans))

    def __str__(self) -> str:
        spans = f"split in spans of {self.span:,}, " if self.split else ""
        return (
            f"the recurrence in {self.layer.real}, {spans}{self.spans * self.columns:,} blocks of "
            f"{self.policy.channels} channels, {self.policy.tokens} tokens at a time"
        )

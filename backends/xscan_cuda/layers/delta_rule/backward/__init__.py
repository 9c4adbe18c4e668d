"""The backward pass on tensor cores: two passes over the states, and then the tokens' gradients."""

from math import prod
from struct import pack

from xscan.contract.rounding import ceil_div
from xscan_cuda.layers.delta_rule import chunked
from xscan_cuda.layers.delta_rule.backward import gradients
from xscan_cuda.layers.delta_rule.layer import Layer
from xscan_cuda.layers.launch import TILE, LayerLaunch, Pass
from xscan_cuda.runtime import Device

_MODES = chunked.Mode(records=True), chunked.Mode(records=True, reverse=True)
_RECORD_BUDGET = 3 << 29
_RECORDS_PER_VALUE = 4
"""A round's records may take `_RECORD_BUDGET` bytes, or this many times the size of `v`."""


def fits(layer: Layer, device: Device) -> bool:
    """Return whether a layer's types and sizes are for these kernels, on this GPU."""
    return chunked.fits(layer, device, _MODES)


def launch(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule the three kernels for each round of groups."""
    groups, most = layer.axes["G"], _groups_per_round(layer)
    walk = chunked.Walk(layer, device, most)
    kernel = gradients.kernel(layer, device, walk.head)
    passes = []
    for first in range(0, groups, most):
        count = min(most, groups - first)
        passes += [each for mode in _MODES for each in walk.passes(mode, first, count)]
        passes.append(
            Pass(kernel, gradients.blocks(layer, device, count), pack("2q", first, count))
        )
    schedule = f"{walk.schedule}; forward and in reverse, and then each chunk's gradients"
    if most < groups:
        schedule += f", in {ceil_div(groups, most)} rounds of groups"
    regions = most * _group_bytes(layer), walk.summary_bytes
    return LayerLaunch(layer, passes, schedule, regions, walk.maps)


def _group_bytes(layer: Layer) -> int:
    """Return the size of one group's records."""
    units = layer.axes["H"] // layer.axes["G"] * layer.units
    return layer.pieces(TILE) * units * gradients.record_bytes(layer)


def _groups_per_round(layer: Layer) -> int:
    """Share the groups evenly among as few rounds as the budget allows."""
    budget = max(_RECORD_BUDGET, _RECORDS_PER_VALUE * 2 * prod(layer.specs["v"].shape))
    groups = layer.axes["G"]
    return ceil_div(groups, ceil_div(groups, max(budget // _group_bytes(layer), 1)))

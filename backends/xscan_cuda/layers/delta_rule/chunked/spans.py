"""How the chunks are shared among blocks. work.cuh explains the terms."""

from collections.abc import Iterator
from typing import NamedTuple

from xscan.contract.rounding import ceil_div, round_up
from xscan_cuda.layers.delta_rule.layer import Layer
from xscan_cuda.layers.launch import TILE
from xscan_cuda.runtime import Device

_NEVER_CUT = 1 << 62

# Rough costs in microseconds on an H100. The first is by (decay by channel, units of a block).
_CHUNK_COST = {(False, 1): 1.8, (False, 2): 2.9, (True, 1): 4.0, (True, 2): 5.3}
_SUMMARY_SHARE = 0.72
_BLOCK_COST = 8.0
_CARRY_COST = 5.0
_LAUNCH_COST = 7.0


class Partition(NamedTuple):
    """How a pass is divided among blocks."""

    units: int
    """Of each block."""
    spans: int
    share: int
    """The chunk numbers of each span."""
    longest_whole: int
    """The tokens of the longest sequence that is not cut."""
    pieces: int = 1
    """Into which the summary pass cuts each span but the last."""

    def cuts(self, layer: Layer) -> bool:
        """Return whether a sequence may be cut, so that summaries are needed."""
        return self.spans > 1 and layer.axes["L"] > self.longest_whole

    def of_summaries(self) -> "Partition":
        """Return that of the summary pass. Its pieces take larger blocks, to fit in one wave."""
        units, spans, share, longest_whole, pieces = self
        return Partition(units * pieces, (spans - 1) * pieces + 1, share // pieces, longest_whole)


def blocks_per_head(layer: Layer, units: int, *, summary: bool = False) -> int:
    """Return how many blocks take one head through one span."""
    return ceil_div(layer.units + summary * layer.panels, units)


def partition(layer: Layer, device: Device, heads: int, choices: list[int]) -> Partition:
    """Return the cheapest partition for so many heads, given the units that a block can have."""
    candidates = [each for units in choices for each in _candidates(layer, device, heads, units)]
    # A pass in reverse needs the transitions of whole spans.
    if 2 in choices and not (layer.packed or "dy" in layer.specs):
        chunks, cut = layer.pieces(TILE), [x for x in candidates if x.units == 1 and x.cuts(layer)]
        shares = (round_up(each.share, 2) for each in cut)
        candidates += [Partition(1, ceil_div(chunks, share), share, 0, 2) for share in shares]
    return min(candidates, key=lambda each: _cost(layer, device, heads, each))


def _candidates(layer: Layer, device: Device, heads: int, units: int) -> Iterator[Partition]:
    chunks, per_span = layer.pieces(TILE), heads * blocks_per_head(layer, units)
    each = chunks // layer.sequences
    counts = range(1, min(chunks, ceil_div(4 * device.multiprocessors, per_span)) + 1)
    for share in dict.fromkeys(ceil_div(chunks, spans) for spans in counts):
        if layer.packed:  # Only the device knows the lengths, so it may always have to cut.
            yield Partition(units, ceil_div(chunks, share), share, 2 * share * TILE)
        else:
            whole = ceil_div(share, each) * each
            yield Partition(units, ceil_div(chunks, whole), whole, _NEVER_CUT)
            yield Partition(units, ceil_div(chunks, share), share, 0)


def _cost(layer: Layer, device: Device, heads: int, partition: Partition) -> float:
    """Estimate the time of a pass. A multiprocessor runs one block at a time."""
    units, spans, share, longest_whole, _ = partition
    each = layer.pieces(TILE) / layer.sequences

    def waves(units: int, blocks: int, chunks: float) -> float:
        one = chunks * _CHUNK_COST[layer.by_channel, units] + _BLOCK_COST
        return ceil_div(blocks, device.multiprocessors) * one

    full = waves(units, spans * heads * blocks_per_head(layer, units), share)
    if spans == 1 or layer.axes["L"] / layer.sequences * layer.axes["b"] <= longest_whole:
        # Whole packed sequences make the spans uneven, by about the length of one.
        return full + (layer.packed and spans > 1) * each * _CHUNK_COST[layer.by_channel, units]
    units, spans, share, *_ = partition.of_summaries()
    blocks, continuing = heads * blocks_per_head(layer, units), max(spans - 2 * layer.sequences, 0)
    transitions = heads * blocks_per_head(layer, units, summary=True) - blocks
    summaries = (spans - 1) * blocks + continuing * transitions
    return (
        full
        + waves(units, summaries, min(share, each) * _SUMMARY_SHARE)
        + continuing * _CARRY_COST
        + 2 * _LAUNCH_COST
    )

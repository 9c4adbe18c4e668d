"""Plans for the fused tensor-core kernel. work.cuh explains the terms."""

from struct import pack
from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARPGROUP, LayerLaunch, Pass
from xscan_cuda.layers.ssd.layer import Layer
from xscan_cuda.runtime import Device, Kernel

_SMALLEST_SIZE, _LARGEST_STATE = 16, 256
_LARGEST_COUNT = 1 << 30
_MOST_STAGES = 4

# Rough costs, in units of the time that a block of two units takes for one chunk.
_CHUNK_COST = {1: 0.62, 2: 1.0}
_SUMMARY_COST = {1: 0.3, 2: 0.4}
_BLOCK_COST = 2.0
_CARRY_COST = 0.4
_LAUNCH_COST = 3.0

_SEQUENCE_WORK = 96
"""The tokens that take as long as a sequence's partial last chunk and the store of its state."""


class Partition(NamedTuple):
    """How a layer is divided among blocks."""

    units: int
    """Of each block."""
    spans: int
    span_work: int
    """In tokens, with `_SEQUENCE_WORK` more for each packed sequence."""


class Policy(NamedTuple):
    """The tuning constants of `ssd_fused`."""

    units: int
    stages: int
    shared_bytes: int
    threads: int
    state_registers: int
    """Of a thread that holds a state. Hopper lets the other warpgroups hand theirs over."""
    other_registers: int
    sequence_work: int = _SEQUENCE_WORK


def launch(layer: Layer, device: Device, partition: Partition) -> LayerLaunch:
    """Schedule the full pass, after a summary pass if the length is split."""
    sizes, (units, spans, span_work) = layer.sizes, partition
    per_group = _blocks_per_group(layer, units)
    per_span = sizes.batch * sizes.groups * per_group
    halved = _halved(per_span * spans, units, device)
    blocks = per_span * spans + halved
    panels = _panels(layer, device)
    rounds = ceil_div(sizes.state_size, panels * TILE)
    members = spans, span_work, per_group, blocks - 2 * halved
    each_round = [
        (_kernel(layer, device, units, summary=True), per_span * (spans - 1)),
        (_kernel(layer, device, units, summary=False), blocks),
    ]
    passes = [Pass(*each, pack("4qi", *members, n)) for n in range(rounds) for each in each_round]
    summaries = sizes.batch * (spans - 1) * sizes.heads * ceil_div(sizes.head_size, TILE)
    summary_bytes = 4 * TILE * TILE * panels + 4 * WARPGROUP + 16
    half, parts = layer.operand_type("x", "B", "C")
    schedule = (
        f"fused: chunks of {TILE} on tensor cores "
        f"({'wgmma' if device.architecture == 90 else 'mma.sync'}, "
        f"{half if parts == 1 else f'float32 as {parts} {half} parts'}), "
        f"{blocks:,} blocks of {units} x {TILE} state rows"
        + (f" (the last {2 * halved} of half that)" if halved else "")
        + (f", length split in {spans}" if spans > 1 else "")
        + (f", in {rounds} rounds" if rounds > 1 else "")
    )
    return LayerLaunch(layer, passes, schedule, [summaries * summary_bytes])


def partition(layer: Layer, device: Device) -> Partition | None:
    """Return the cheapest partition, or `None` if the layer is not one for this kernel."""
    sizes = layer.sizes
    if (
        device.architecture < 80
        or any(layer.specs[name].dtype == "float64" for name in ("x", "B", "C"))
        or min(sizes.head_size, sizes.state_size) < _SMALLEST_SIZE
        or sizes.state_size > _LARGEST_STATE
        or not all(0 < size < _LARGEST_COUNT for size in sizes)
        or not (panels := _panels(layer, device))
    ):
        return None
    # Two states have registers enough only if they can take those of the other warpgroups.
    paired = device.architecture == 90 and panels <= 2
    packed = sizes.states if "indices" in layer.specs else 0
    chunks = ceil_div(sizes.length + packed * _SEQUENCE_WORK, TILE)
    candidates = []
    for units in (1, 2) if paired else (1,):
        per_span = sizes.batch * sizes.groups * _blocks_per_group(layer, units)
        for wanted in range(1, min(chunks, ceil_div(2 * device.multiprocessors, per_span)) + 1):
            span_chunks = ceil_div(chunks, wanted)
            candidates.append(Partition(units, ceil_div(chunks, span_chunks), span_chunks * TILE))
    return min(candidates, key=lambda partition: _cost(layer, device, partition))


def _cost(layer: Layer, device: Device, partition: Partition) -> float:
    """Estimate the time of a call. A multiprocessor runs one block at a time."""
    sizes, (units, spans, span_work) = layer.sizes, partition
    per_span = sizes.batch * sizes.groups * _blocks_per_group(layer, units)
    chunks, sequences = span_work / TILE, sizes.states / sizes.batch / spans

    def full(units: int) -> float:
        return (chunks + 1 / spans) * _CHUNK_COST[units] + (spans - 1) * _CARRY_COST + _BLOCK_COST

    def waves(blocks: int) -> int:
        return ceil_div(blocks, device.multiprocessors)

    summary = chunks / max(sequences, 1) * _SUMMARY_COST[units] + _BLOCK_COST
    last_wave = full(1 if _halved(per_span * spans, units, device) else units)
    return (
        waves(per_span * (spans - 1)) * summary
        + (waves(per_span * spans) - 1) * full(units)
        + last_wave
        + (spans > 1) * _LAUNCH_COST
    )


def _halved(blocks: int, units: int, device: Device) -> int:
    """Return how many blocks to cut in two, because their wave would leave half the GPU idle."""
    last_wave = blocks % device.multiprocessors
    return last_wave if units == 2 and 2 * last_wave <= device.multiprocessors else 0


def _kernel(layer: Layer, device: Device, units: int, *, summary: bool) -> Kernel:
    sizes = layer.sizes
    half, parts = layer.operand_type("x", "B", "C")
    panels = _panels(layer, device)
    stage_bytes = _stage_bytes(layer, panels, units, summary=summary)
    stages = min(device.shared_bytes // stage_bytes, _MOST_STAGES)
    layouts = "".join(layer.describe(name) for name in ("x", "B", "C", "z", "y"))
    layouts += layer.describe("state", may_transpose=False)
    head = (
        f"#define SUMMARY {summary:d}\n"
        f"#define STAGED_GATE {_stages_gate(layer) and not summary:d}\n"
        f"typedef {half} Half;\nstruct Layouts {{\n{layouts}}};\n"
    )
    registers = (248, 128) if units == 1 else (176, 80)
    policy = Policy(units, stages, stages * stage_bytes, (2 + units) * WARPGROUP, *registers)
    constants = {"HEAD_SIZE": sizes.head_size, "STATE_SIZE": sizes.state_size, "PARTS": parts}
    constants["PANELS"] = panels
    return layer.kernel("ssd_fused", "ssd/forward/fused.cu", device, policy, head, **constants)


def _stages_gate(layer: Layer) -> bool:
    """Return whether z passes through shared memory."""
    return "z" in layer.specs and layer.operand_type("x", "B", "C") == (layer.specs["z"].dtype, 1)


def _panels(layer: Layer, device: Device) -> int:
    """Return the panels of one round, or zero if none fit. Only a float32 `y` can sum rounds."""
    every = ceil_div(layer.sizes.state_size, TILE)
    rounds = range(1, every + 1 if layer.specs["y"].dtype == "float32" else 2)
    choices = (ceil_div(every, count) for count in rounds)
    fits = (n for n in choices if _stage_bytes(layer, n, 1, summary=False) <= device.shared_bytes)
    return next(fits, 0)


def _blocks_per_group(layer: Layer, units: int) -> int:
    sizes = layer.sizes
    return ceil_div(sizes.heads // sizes.groups * ceil_div(sizes.head_size, TILE), units)


def _stage_bytes(layer: Layer, panels: int, units: int, *, summary: bool) -> int:
    """Return a bound on `sizeof(Stage)`, which the kernel checks."""
    matrices = panels + units
    if not summary:
        matrices += panels + units * (1 + _stages_gate(layer))
    return matrices * layer.operand_type("x", "B", "C")[1] * TILE_BYTES + 3072 * units

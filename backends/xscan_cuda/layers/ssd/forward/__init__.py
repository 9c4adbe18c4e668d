"""Plans for the fused tensor-core kernel. work.cuh explains the terms."""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators.dtypes import HALVES
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARPGROUP, LayerLaunch, Pass
from xscan_cuda.layers.ssd.layer import Layer
from xscan_cuda.runtime import Device, Kernel

_SMALLEST_SIZE, _LARGEST_STATE = 16, 256
_LARGEST_COUNT = 1 << 30
_MOST_STAGES = 4
_FLOAT32_PARTS = 3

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
    layer.layout += "P4q"
    members = spans, span_work, per_group, blocks - 2 * halved
    passes = [
        Pass(_kernel(layer, device, units, summary=True), per_span * (spans - 1), members),
        Pass(_kernel(layer, device, units, summary=False), blocks, members),
    ]
    summaries = sizes.batch * (spans - 1) * sizes.heads * ceil_div(sizes.head_size, TILE)
    summary_bytes = 4 * TILE * TILE * _panels(layer) + 4 * WARPGROUP + 16
    half, parts = _operand_type(layer)
    schedule = (
        f"fused: chunks of {TILE} on tensor cores "
        f"({'wgmma' if device.architecture == 90 else 'mma.sync'}, "
        f"{half if parts == 1 else f'float32 as {parts} {half} parts'}), "
        f"{blocks:,} blocks of {units} x {TILE} state rows"
        + (f" (the last {2 * halved} of half that)" if halved else "")
        + (f", length split in {spans}" if spans > 1 else "")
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
        or not _stages(layer, device, 1, summary=False)
    ):
        return None
    # Two states have registers enough only if they can take those of the other warpgroups.
    paired = device.architecture == 90 and _panels(layer) <= 2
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
    half, parts = _operand_type(layer)
    stages = _stages(layer, device, units, summary=summary)
    shared_bytes = stages * _stage_bytes(layer, units, summary=summary)
    layouts = "".join(layer.describe(name) for name in ("x", "B", "C", "z", "y"))
    layouts += layer.describe("state", may_transpose=False)
    head = (
        f"#define SUMMARY {summary:d}\n"
        f"#define STAGED_GATE {_stages_gate(layer) and not summary:d}\n"
        f"typedef {half} Half;\nstruct Layouts {{\n{layouts}}};\n"
    )
    registers = (248, 128) if units == 1 else (176, 80)
    policy = Policy(units, stages, shared_bytes, (2 + units) * WARPGROUP, *registers)
    constants = {"HEAD_SIZE": sizes.head_size, "STATE_SIZE": sizes.state_size, "PARTS": parts}
    return layer.kernel("ssd_fused", "ssd/forward/fused.cu", device, policy, head, **constants)


def _operand_type(layer: Layer) -> tuple[str, int]:
    """Return the type that the tensor cores are given, and how many of it make up one number."""
    dtype, *others = {layer.specs[name].dtype for name in ("x", "B", "C")}
    return (dtype, 1) if dtype in HALVES and not others else ("bfloat16", _FLOAT32_PARTS)


def _stages_gate(layer: Layer) -> bool:
    """Return whether z passes through shared memory."""
    return "z" in layer.specs and _operand_type(layer) == (layer.specs["z"].dtype, 1)


def _panels(layer: Layer) -> int:
    return ceil_div(layer.sizes.state_size, TILE)


def _blocks_per_group(layer: Layer, units: int) -> int:
    sizes = layer.sizes
    return ceil_div(sizes.heads // sizes.groups * ceil_div(sizes.head_size, TILE), units)


def _stage_bytes(layer: Layer, units: int, *, summary: bool) -> int:
    """Return a bound on `sizeof(Stage)`, which the kernel checks."""
    matrices = _panels(layer) + units
    if not summary:
        matrices += _panels(layer) + units * (1 + _stages_gate(layer))
    return matrices * _operand_type(layer)[1] * TILE_BYTES + 3072 * units


def _stages(layer: Layer, device: Device, units: int, *, summary: bool) -> int:
    return min(device.shared_bytes // _stage_bytes(layer, units, summary=summary), _MOST_STAGES)

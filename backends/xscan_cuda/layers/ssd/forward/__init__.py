"""Plans for the fused tensor-core kernel. work.cuh explains the terms."""

from struct import pack
from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan_cuda.layers import tile_maps
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARPGROUP, LayerLaunch, Pass
from xscan_cuda.layers.ssd.layer import Layer
from xscan_cuda.runtime import Device, Kernel

_SMALLEST_SIZE, _LARGEST_STATE = 16, 256
_LARGEST_COUNT = 1 << 30
_MOST_PANELS = 4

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
    per_group = _shares_per_group(layer, units)
    per_span = sizes.batch * sizes.groups * per_group
    panels, maps = _panels(layer, device), _maps(layer, device)
    halved = _halved(per_span * spans, units, device)
    shares = per_span * spans + halved
    rounds = ceil_div(sizes.state_size, panels * TILE)
    each_round = [
        (_kernel(layer, device, units, maps, summary=True), per_span * (spans - 1)),
        (_kernel(layer, device, units, maps, summary=False), shares),
    ]
    passes = [
        Pass(
            kernel,
            min(count, device.multiprocessors) if maps else count,
            pack("5qi", spans, span_work, per_group, count, shares - 2 * halved, number),
        )
        for number in range(rounds)
        for kernel, count in each_round
    ]
    summaries = sizes.batch * (spans - 1) * sizes.heads * ceil_div(sizes.head_size, TILE)
    summary_bytes = 4 * TILE * TILE * panels + 4 * WARPGROUP + 16
    half, parts = layer.operand_type("x", "B", "C")
    schedule = (
        f"fused: chunks of {TILE} on tensor cores "
        f"({'wgmma' if device.architecture == 90 else 'mma.sync'}, "
        f"{half if parts == 1 else f'float32 as {parts} {half} parts'}), "
        f"{shares:,} shares of {units} x {TILE} state rows"
        + (f" (the last {2 * halved} of half that)" if halved else "")
        + (f", length split in {spans}" if spans > 1 else "")
        + (f", in {rounds} rounds" if rounds > 1 else "")
        + (", with the copy engine" if maps else "")
    )
    made = [(name, each.at) for name, each in maps.items()]
    return LayerLaunch(layer, passes, schedule, [summaries * summary_bytes], made)


def partition(layer: Layer, device: Device) -> Partition | None:
    """Return the cheapest partition, or `None` if the layer is not one for this kernel."""
    sizes = layer.sizes
    if (
        device.architecture < 80
        or any(layer.specs[name].dtype == "float64" for name in ("x", "B", "C"))
        or min(sizes.head_size, sizes.state_size) < _SMALLEST_SIZE
        or (sizes.state_size > _LARGEST_STATE and "dy" not in layer.specs)
        or not all(0 < size < _LARGEST_COUNT for size in sizes)
        or not (panels := _panels(layer, device))
    ):
        return None
    # Two states have registers enough only if they can take those of the other warpgroups.
    paired = device.architecture == 90 and panels <= 2
    packed = sizes.states if layer.packed else 0
    chunks = ceil_div(sizes.length + packed * _SEQUENCE_WORK, TILE)
    candidates = []
    for units in (1, 2) if paired else (1,):
        per_span = sizes.batch * sizes.groups * _shares_per_group(layer, units)
        for wanted in range(1, min(chunks, ceil_div(2 * device.multiprocessors, per_span)) + 1):
            span_chunks = ceil_div(chunks, wanted)
            candidates.append(Partition(units, ceil_div(chunks, span_chunks), span_chunks * TILE))
    return min(candidates, key=lambda partition: _cost(layer, device, partition))


def _cost(layer: Layer, device: Device, partition: Partition) -> float:
    """Estimate the time of a call. A multiprocessor runs one block at a time."""
    sizes, (units, spans, span_work) = layer.sizes, partition
    per_span = sizes.batch * sizes.groups * _shares_per_group(layer, units)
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


def _maps(layer: Layer, device: Device) -> dict[str, tile_maps.TileMap]:
    """Return the maps of the arrays that pass through stages, if all of them can have one."""
    names = ["x", "B", "C", *"y" * ("y" in layer.specs), *"z" * _stages_gate(layer)]
    if layer.operand_type("x", "B", "C")[1] > 1 or not tile_maps.can_map(layer, device, *names):
        return {}
    return {name: tile_maps.map_of(layer, name) for name in names}


def _kernel(
    layer: Layer, device: Device, units: int, maps: dict[str, tile_maps.TileMap], *, summary: bool
) -> Kernel:
    sizes = layer.sizes
    half, parts = layer.operand_type("x", "B", "C")
    panels = _panels(layer, device)
    stage_bytes = _stage_bytes(layer, panels, units, summary=summary)
    # The copy engine keeps memory busy with three stages of two units, and is slower with more.
    most = 4 if not maps else 6 if summary else 3 if units == 2 else 4
    stages = min(device.shared_bytes // stage_bytes, most)
    turned = ("x", "B", "C", *"z" * _stages_gate(layer))
    layouts = "".join(
        layer.describe(name, may_transpose=name in turned)
        for name in ("x", "B", "C", "z", "y", "state", "dy", "dx", "dz")
    )
    head = (
        f"#define SUMMARY {summary:d}\n"
        f"#define GATE_PASS {'dy' in layer.specs:d}\n"
        f"#define MAPPED {bool(maps):d}\n{tile_maps.declared(maps)}"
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
    gates = "z" in layer.specs and "y" in layer.specs
    return gates and layer.operand_type("x", "B", "C") == (layer.specs["z"].dtype, 1)


def _panels(layer: Layer, device: Device) -> int:
    """Return the panels of one round, or zero if none fit. A half `y` cannot sum rounds."""
    every = ceil_div(layer.sizes.state_size, TILE)
    sums = "y" not in layer.specs or layer.specs["y"].dtype == "float32"
    rounds = range(ceil_div(every, _MOST_PANELS), every + 1 if sums else 2)
    choices = (ceil_div(every, count) for count in rounds)
    fits = (n for n in choices if _stage_bytes(layer, n, 1, summary=False) <= device.shared_bytes)
    return next(fits, 0)


def _shares_per_group(layer: Layer, units: int) -> int:
    sizes = layer.sizes
    return ceil_div(sizes.heads // sizes.groups * ceil_div(sizes.head_size, TILE), units)


def _stage_bytes(layer: Layer, panels: int, units: int, *, summary: bool) -> int:
    """Return a bound on `sizeof(Stage)`, which the kernel checks."""
    matrices = panels + units
    if not summary:
        matrices += panels + units * (1 + _stages_gate(layer))
    return matrices * layer.operand_type("x", "B", "C")[1] * TILE_BYTES + 3072 * units

"""Plans for the fused backward pass. pass.cuh explains the terms."""

from struct import pack
from typing import NamedTuple

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div
from xscan_cuda.layers import tile_maps
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARP, WARPGROUP, LayerLaunch, Pass
from xscan_cuda.layers.ssd.layer import Layer
from xscan_cuda.layers.tile_maps import TileMap
from xscan_cuda.runtime import Device, Kernel

_INTERVAL = 2 * TILE
_SMALLEST_SIZE, _LARGEST_COUNT = 16, 1 << 30
_OPERANDS = ("x", "B", "C", "dy")
_SHORT_LENGTH = 1024
_WEIGHTS_BYTES = 4 * TILE + 16

# Rough costs, in units of the time that a block takes for one head.
_BLOCK_COST = 2.5
_SPLIT_COST = 2.5


class RecordsPolicy(NamedTuple):
    """The tuning constants of `ssd_decays` and `ssd_totals`."""

    threads: int = 256


class CheckpointsPolicy(NamedTuple):
    """The tuning constants of `ssd_checkpoints`."""

    units: int
    panels: int
    stages: int
    resident: int
    """How many blocks share a multiprocessor."""
    shared_bytes: int
    threads: int


class GradientsPolicy(NamedTuple):
    """The tuning constants of `ssd_gradients`. Hopper lets warpgroups hand registers over."""

    panels: int
    stages: int
    shared_bytes: int
    producer_registers: int = 112
    input_registers: int = 192
    group_registers: int = 200
    neighbour_registers: int = 0
    threads: int = 3 * WARPGROUP


def launch(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule the decays, rounds of checkpoints and gradients, and the totals."""
    sizes, (half, parts) = layer.sizes, layer.operand_type(*_OPERANDS)
    _require_fit(layer, device, parts)
    mapped = parts == 1 and tile_maps.can_map(layer, device, *_OPERANDS, "dx")
    gradients = _gradients_policy(layer, device, parts, mapped)
    checkpoints = _checkpoints_policy(layer, device, parts, mapped, gradients)
    panels, splits, intervals = gradients.panels, _splits(layer, device), layer.pieces(_INTERVAL)
    maps = _maps(layer, panels) if mapped else {}
    layouts = "".join(layer.describe(name) for name in _OPERANDS)
    layouts += "".join(layer.describe(name, may_transpose=False) for name in ("dx", "dB", "dC"))
    head = (
        f"#define MAPPED {mapped:d}\n{tile_maps.declared(maps)}"
        f"typedef {half} Half;\nstruct Layouts {{\n{layouts}}};\n"
    )
    rounds = ceil_div(sizes.state_size, panels * TILE)
    record_bytes = _record_bytes(layer, parts, rounds)
    constants = {"HEAD_SIZE": sizes.head_size, "STATE_SIZE": sizes.state_size, "PARTS": parts}
    constants |= {"PANELS": panels, "SKIP_ROWS": _skip_rows(layer), "RECORD_BYTES": record_bytes}

    def kernel(name: str, file: str, policy: NamedTuple) -> Kernel:
        return layer.kernel(name, f"ssd/backward/{file}", device, policy, head, **constants)

    tiles = 2 * intervals * ceil_div(sizes.heads, WARP)
    scans = _scans(layer, checkpoints.units) * panels // checkpoints.panels
    blocks = 2 * intervals * sizes.groups * splits
    summed = sizes.batch * sizes.length * sizes.groups * sizes.state_size if splits > 1 else 0
    counts, records = (*sizes[:3], sizes.groups, sizes.states, intervals, splits), RecordsPolicy()
    walkers = _walkers(layer, device, checkpoints, scans) if mapped else scans
    members = [pack("9i", *counts, scans, number) for number in range(rounds)]
    each_round = [
        (kernel("ssd_checkpoints", "checkpoints.cu", checkpoints), walkers),
        (kernel("ssd_gradients", "gradients.cu", gradients), blocks),
    ]
    totals = sizes.heads * (2 + _skip_rows(layer)) + ceil_div(summed, records.threads)
    passes = [
        Pass(kernel("ssd_decays", "records.cu", records), tiles, members[0]),
        *(Pass(*each, own) for own in members for each in each_round),
        Pass(kernel("ssd_totals", "records.cu", records), totals, members[0]),
    ]
    schedule = (
        f"fused backward: checkpoints every {_INTERVAL} tokens, then {blocks:,} blocks of "
        f"{TILE} tokens on tensor cores"
        + (f", heads split in {splits}" if splits > 1 else "")
        + (f", in {rounds} rounds" if rounds > 1 else "")
        + (", with the copy engine" if mapped else "")
    )
    rows = sizes.heads * sizes.head_size if mapped else _units(layer) * TILE
    checkpoint_bytes = 2 * intervals * rows * panels * parts * 2 * _width(layer, mapped)
    regions = checkpoint_bytes, 2 * intervals * sizes.heads * record_bytes, 4 * 2 * splits * summed
    made = [(name if name in layer.specs else 0, each.at) for name, each in maps.items()]
    return LayerLaunch(layer, passes, schedule, regions, made)


def _require_fit(layer: Layer, device: Device, parts: int) -> None:
    sizes = layer.sizes
    if (
        device.architecture < 80
        or any(layer.specs[name].dtype == "float64" for name in _OPERANDS)
        or _gradients_bytes(1, 1, parts) > device.shared_bytes
    ):
        raise UnsupportedError("the fused backward pass does not take these types on this GPU")
    if min(sizes.head_size, sizes.state_size) < _SMALLEST_SIZE or not all(
        0 < count < _LARGEST_COUNT
        for count in (*sizes, 2 * layer.pieces(_INTERVAL) * _units(layer))
    ):
        raise UnsupportedError(f"the fused backward pass does not take {sizes}")


def _maps(layer: Layer, panels: int) -> dict[str, TileMap]:
    """Return the maps of the arrays, and the two of the checkpoints: see engine_copies.cuh."""
    sizes, width = layer.sizes, _width(layer, True)
    panel = sizes.head_size * width
    shape = 2 * layer.pieces(_INTERVAL), sizes.head_size, sizes.heads * panels, width
    checkpoints = layer.specs["x"].dtype, shape, (shape[2] * panel, width, panel, 1)
    maps = {name: tile_maps.map_of(layer, name) for name in (*_OPERANDS, "dx")}
    return maps | {"saved": TileMap(*checkpoints), "saving": TileMap(*checkpoints, lines=16)}


def _width(layer: Layer, mapped: bool) -> int:
    """Return how many columns of a panel are saved."""
    return min(16 * ceil_div(layer.sizes.state_size, 16), TILE) if mapped else TILE


def _gradients_policy(layer: Layer, device: Device, parts: int, mapped: bool) -> GradientsPolicy:
    """Return the fastest that fits."""
    if parts > 1:
        return GradientsPolicy(1, 1, _gradients_bytes(1, 1, parts), 152, 168, 184)
    # There are registers for two panels of dB and dC only where the producer can give its own.
    most = 2 if device.architecture == 90 and layer.sizes.state_size > TILE else 1
    panels, stages = next(
        shape
        for shape in ((most, 3), (1, 3), (1, 1))
        if _gradients_bytes(*shape) <= device.shared_bytes
    )
    shape = panels, stages, _gradients_bytes(panels, stages)
    if not mapped:
        return GradientsPolicy(*shape)
    registers = (40, 184, 192, 96) if panels == 2 else (40, 184, 184, 104)
    return GradientsPolicy(*shape, *registers, threads=4 * WARPGROUP)


def _checkpoints_policy(
    layer: Layer, device: Device, parts: int, mapped: bool, gradients: GradientsPolicy
) -> CheckpointsPolicy:
    """Scans that are few are made more and lighter, and each reads further ahead."""

    def fills(units: int) -> bool:
        spare = -(_units(layer) // layer.sizes.groups) % units
        enough = _scans(layer, units) >= 0.9 * device.multiprocessors
        return enough and 8 * spare * layer.sizes.groups <= _units(layer)

    crowded = _scans(layer, 1) >= device.multiprocessors
    panels = gradients.panels if crowded else 1
    if parts > 1:
        shape = 1, 1, 1, 3
    elif not mapped:
        shape = 1, panels, 4 if crowded else 6 if gradients.stages > 1 else 5, 2
    elif panels == 1 and fills(4):
        shape = 4, 1, 4, 1
    elif fills(2):
        shape = 2, panels, 5, 1
    else:
        shape = (1, panels, 3, 2) if crowded else (1, 1, 10, 1)
    units, panels, stages, resident = shape
    tiles = stages * (units + panels) + units * (panels if mapped else 1)
    shared_bytes = tiles * parts * TILE_BYTES + stages * 1024 * ceil_div(units, 3)
    threads = units * WARPGROUP + mapped * WARP
    return CheckpointsPolicy(units, panels, stages, resident, shared_bytes, threads)


def _walkers(layer: Layer, device: Device, policy: CheckpointsPolicy, scans: int) -> int:
    """Return the blocks of `ssd_checkpoints`, each of which takes several scans if they are short.

    Over long ones, blocks that read neighbouring heads would drift apart.
    """
    if layer.sizes.length > _SHORT_LENGTH:
        return scans
    return min(scans, policy.resident * device.multiprocessors)


def _scans(layer: Layer, units: int) -> int:
    """Return how many blocks of this many units walk all the panels of a round, either way."""
    sizes = layer.sizes
    return 2 * sizes.states * sizes.groups * ceil_div(_units(layer) // sizes.groups, units)


def _splits(layer: Layer, device: Device) -> int:
    """Return how many blocks of `ssd_gradients` should share a group's heads."""
    groups, heads = layer.sizes.groups, layer.sizes.heads // layer.sizes.groups

    def cost(splits: int) -> float:
        waves = ceil_div(2 * layer.pieces(_INTERVAL) * groups * splits, device.multiprocessors)
        return waves * (ceil_div(heads, splits) + _BLOCK_COST + _SPLIT_COST * (splits > 1))

    return min(range(1, heads + 1), key=cost)


def _units(layer: Layer) -> int:
    return layer.sizes.heads * ceil_div(layer.sizes.head_size, TILE)


def _skip_rows(layer: Layer) -> int:
    """Return how many elements of `D` a head has."""
    D = layer.specs.get("D")
    return layer.sizes.head_size if D is not None and len(D.shape) == 2 else 1


# The kernels check these two sizes.


def _record_bytes(layer: Layer, parts: int, rounds: int) -> int:
    """Return `sizeof(Record)`."""
    steps, sums = (3 + (parts > 1)) * 4 * TILE, 16 * ceil_div(2 + _skip_rows(layer), 4)
    unfinished = 8 * TILE if layer.sizes.head_size > TILE or rounds > 1 else 16
    return steps + 2 * _WEIGHTS_BYTES + unfinished + sums


def _gradients_bytes(panels: int, stages: int, parts: int = 1) -> int:
    """Return `sizeof(Shared)` in `ssd_gradients`."""
    tiles, scores = stages * (3 + 2 * panels) + 3 * panels, 4 * TILE * TILE * (parts > 1)
    return tiles * parts * TILE_BYTES + stages * (4096 if panels == 1 else 3072) + scores + 1024

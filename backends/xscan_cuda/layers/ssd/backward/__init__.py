"""Plans for the fused backward pass. pass.cuh explains the terms."""

from struct import pack
from typing import NamedTuple

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div
from xscan.layers.ssd.problem import BackwardProblem
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARP, WARPGROUP, Arrays, LayerLaunch, Pass
from xscan_cuda.runtime import Device, Kernel

_INTERVAL = 2 * TILE
_SMALLEST_SIZE, _LARGEST_COUNT = 16, 1 << 30

# Rough costs, in units of the time that a block takes for one head.
_BLOCK_COST = 2.5
_SPLIT_COST = 2.5


class RecordsPolicy(NamedTuple):
    """The tuning constants of `ssd_decays` and `ssd_totals`."""

    threads: int = 256


class CheckpointsPolicy(NamedTuple):
    """The tuning constants of `ssd_checkpoints`."""

    panels: int
    stages: int
    shared_bytes: int
    resident: int = 2
    """How many blocks share a multiprocessor."""
    threads: int = WARPGROUP


class GradientsPolicy(NamedTuple):
    """The tuning constants of `ssd_gradients`. Hopper lets the producer hand registers over."""

    panels: int
    stages: int
    shared_bytes: int
    producer_registers: int = 112
    input_registers: int = 192
    group_registers: int = 200
    threads: int = 3 * WARPGROUP


def _arrays(problem: BackwardProblem) -> Arrays:
    """Return the arrays of `Backward` in pass.cuh."""
    specs, results = problem.specs, iter(problem.results)
    gradients = {name: next(results) for name in ("dx", "dstep", "dlog_decay", "dB", "dC")}
    optional = {"dD": specs.D and next(results), "dinitial": specs.state and next(results)}
    return Arrays(specs._asdict(), {**gradients, **optional})


def launch(problem: BackwardProblem, device: Device) -> LayerLaunch:
    """Schedule the decays, rounds of checkpoints and gradients, and the totals."""
    sizes, arrays = problem.sizes, _arrays(problem)
    half, parts = arrays.operand_type("x", "B", "C", "dy")
    checkpoints, gradients = _policies(problem, device, parts)
    panels, splits = gradients.panels, _splits(problem, device)
    intervals, units = _intervals(problem), _units(problem)
    layouts = "".join(arrays.describe(name) for name in ("x", "B", "C", "dy"))
    layouts += "".join(arrays.describe(name, may_transpose=False) for name in ("dx", "dB", "dC"))
    head = f"typedef {half} Half;\nstruct Layouts {{\n{layouts}}};\n"
    constants = {"HEAD_SIZE": sizes.head_size, "STATE_SIZE": sizes.state_size, "PARTS": parts}
    constants["PANELS"] = panels
    constants |= {"SKIP_ROWS": _skip_rows(problem), "RECORD_BYTES": _record_bytes(problem, parts)}

    def kernel(name: str, file: str, policy: NamedTuple) -> Kernel:
        return arrays.kernel(name, f"ssd/backward/{file}", device, policy, head, **constants)

    tiles = 2 * intervals * ceil_div(sizes.heads, WARP)
    scans = 2 * sizes.states * units * panels // checkpoints.panels
    blocks = 2 * intervals * sizes.groups * splits
    skips = 0 if problem.specs.D is None else sizes.heads * _skip_rows(problem)
    summed = sizes.batch * sizes.length * sizes.groups * sizes.state_size if splits > 1 else 0
    rounds = ceil_div(sizes.state_size, panels * TILE)
    counts, records = (*sizes[:3], sizes.groups, sizes.states, intervals, splits), RecordsPolicy()
    members = [pack("8i", *counts, number) for number in range(rounds)]
    each_round = [
        (kernel("ssd_checkpoints", "checkpoints.cu", checkpoints), scans),
        (kernel("ssd_gradients", "gradients.cu", gradients), blocks),
    ]
    totals = tiles + skips + ceil_div(summed, records.threads)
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
    )
    checkpoint_bytes = 2 * intervals * units * panels * parts * TILE_BYTES
    record_bytes = 2 * intervals * sizes.heads * _record_bytes(problem, parts)
    regions = checkpoint_bytes, record_bytes, 4 * 2 * splits * summed
    return LayerLaunch(arrays, passes, schedule, regions)


def _policies(
    problem: BackwardProblem, device: Device, parts: int
) -> tuple[CheckpointsPolicy, GradientsPolicy]:
    """Return the fastest that fit, or raise `UnsupportedError`."""
    sizes, specs = problem.sizes, problem.specs
    if (
        device.architecture < 80
        or any(spec and spec.dtype == "float64" for spec in (specs.x, specs.B, specs.C, specs.dy))
        or _gradients_bytes(1, 1, parts) > device.shared_bytes
    ):
        raise UnsupportedError("the fused backward pass does not take these types on this GPU")
    if min(sizes.head_size, sizes.state_size) < _SMALLEST_SIZE or not all(
        0 < count < _LARGEST_COUNT for count in (*sizes, 2 * _intervals(problem) * _units(problem))
    ):
        raise UnsupportedError(f"the fused backward pass does not take {sizes}")

    if parts > 1:
        gradients = GradientsPolicy(1, 1, _gradients_bytes(1, 1, parts), 136, 200, 168)
        return CheckpointsPolicy(1, 1, 3 * parts * TILE_BYTES + 1024, resident=3), gradients

    # There are registers for two panels of dB and dC only where the producer can give its own.
    most = 2 if device.architecture == 90 and sizes.state_size > TILE else 1
    gradients = next(
        GradientsPolicy(*shape, _gradients_bytes(*shape))
        for shape in ((most, 3), (1, 3), (1, 1))
        if _gradients_bytes(*shape) <= device.shared_bytes
    )
    # Scans that are few are made more and lighter, and each reads further ahead.
    crowded = 2 * sizes.states * _units(problem) >= device.multiprocessors
    panels, stages = (gradients.panels, 4) if crowded else (1, 6 if gradients.stages > 1 else 5)
    shared_bytes = (stages * (1 + panels) + 1) * TILE_BYTES + 2048
    return CheckpointsPolicy(panels, stages, shared_bytes), gradients


def _splits(problem: BackwardProblem, device: Device) -> int:
    """Return how many blocks of `ssd_gradients` should share a group's heads."""
    groups, heads = problem.sizes.groups, problem.sizes.heads // problem.sizes.groups

    def cost(splits: int) -> float:
        waves = ceil_div(2 * _intervals(problem) * groups * splits, device.multiprocessors)
        return waves * (ceil_div(heads, splits) + _BLOCK_COST + _SPLIT_COST * (splits > 1))

    return min(range(1, heads + 1), key=cost)


def _intervals(problem: BackwardProblem) -> int:
    sizes = problem.sizes
    if problem.specs.indices is not None:
        return sizes.length // _INTERVAL + sizes.states
    return sizes.batch * ceil_div(sizes.length, _INTERVAL)


def _units(problem: BackwardProblem) -> int:
    return problem.sizes.heads * ceil_div(problem.sizes.head_size, TILE)


def _skip_rows(problem: BackwardProblem) -> int:
    """Return how many elements of `D` a head has."""
    D = problem.specs.D
    return problem.sizes.head_size if D is not None and len(D.shape) == 2 else 1


# The kernels check these two sizes.


def _record_bytes(problem: BackwardProblem, parts: int) -> int:
    """Return `sizeof(Record)`."""
    return (6 + (parts > 1)) * 4 * TILE + 32 + 16 * ceil_div(1 + _skip_rows(problem), 4)


def _gradients_bytes(panels: int, stages: int, parts: int = 1) -> int:
    """Return `sizeof(Shared)` in `ssd_gradients`."""
    tiles = stages * (3 + 2 * panels) + 3 * panels
    return tiles * parts * TILE_BYTES + stages * 3072 + 1024

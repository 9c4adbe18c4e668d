"""Plans for the fused backward pass. ssd_backward.cuh explains the terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div
from xscan.layers.ssd.problem import BackwardProblem
from xscan.operators.dtypes import HALVES
from xscan_cuda import compiler
from xscan_cuda.runtime import Device, Kernel
from xscan_cuda.ssd.layer import Arrays, constants

_WARP, _TEAM, _SHEET_THREADS = 32, 128, 256
_TILE, _SLOT = 64, 128
_TILE_BYTES = 2 * _TILE * _TILE
_SMALLEST_SIZE, _LARGEST_COUNT = 16, 1 << 30
_HEADERS = (
    "ssd_packing.cuh",
    "ssd_chunks.cuh",
    "ssd_window.cuh",
    "ssd_backward.cuh",
)
_TEAMS = ("ssd_gradients.cuh", "ssd_supplier.cuh", "ssd_pairer.cuh", "ssd_gatherer.cuh")

# (panels, stages) of `ssd_gradients`, the fastest first.
_SHAPES = ((2, 3), (1, 3), (1, 1))

# Rough costs, in units of the time that a block takes for one head.
_BLOCK_COST = 2.5
_SHARE_COST = 2.5


class Division(NamedTuple):
    """How a backward pass is divided among blocks."""

    panels: int
    """Of a round."""
    stages: int
    splits: int
    """How many blocks of `ssd_gradients` share a group's heads."""
    walked: int
    """The panels of one block of `ssd_checkpoints`."""
    walker_stages: int


class BackwardLaunch:
    """The decays, rounds of checkpoints and gradients, and the totals."""

    def __init__(self, problem: BackwardProblem, device: Device, division: Division) -> None:
        sizes, specs, (panels, _, splits, walked, _) = problem.sizes, problem.specs, division
        results = iter(problem.results)
        gradients = {name: next(results) for name in ("dx", "dstep", "dlog_decay", "dB", "dC")}
        optional = {"dD": specs.D and next(results), "dinitial": specs.state and next(results)}
        self._arrays = Arrays({**specs._asdict(), **gradients, **optional})
        self.kernels = _kernels(problem, self._arrays, device, division)
        decays, checkpoints, finder, totals = self.kernels

        slots, units = _slots(problem), _units(problem)
        sheets, finders = (
            2 * slots * ceil_div(sizes.heads, _WARP),
            2 * slots * sizes.groups * splits,
        )
        skips = 0 if specs.D is None else sizes.heads * _skip_rows(problem)
        shared = sizes.batch * sizes.length * sizes.groups * sizes.state_size if splits > 1 else 0
        rounds = ceil_div(sizes.state_size, panels * _TILE)
        self._passes = [(decays, sheets, 0)]
        for number in range(rounds):
            self._passes.append((checkpoints, 2 * sizes.states * units * panels // walked, number))
            self._passes.append((finder, finders, number))
        self._passes.append((totals, sheets + skips + ceil_div(shared, _SHEET_THREADS), 0))
        self._counts = (*sizes[:3], sizes.groups, sizes.states, slots, splits)

        # The scratch holds the checkpoints, the records, and any shares of dB and dC.
        self._records = 2 * slots * units * panels * _TILE_BYTES
        self._shares = self._records + 2 * slots * sizes.heads * _record_bytes(problem)
        self.scratch_bytes = self._shares + 4 * 2 * splits * shared
        self.source = compiler.listing(*(kernel.source for kernel in self.kernels))
        self.schedule = (
            f"fused backward: checkpoints every {_SLOT} tokens, then {finders:,} blocks of "
            f"{_TILE} tokens on tensor cores"
            + (f", heads split in {splits}" if splits > 1 else "")
            + (f", in {rounds} rounds" if rounds > 1 else "")
        )

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the kernels."""
        assert scratch is not None
        addresses = list(buffers)
        if "dD" not in self._arrays.specs and "dinitial" in self._arrays.specs:
            addresses.insert(-1, None)
        members = self._arrays.members(addresses)
        members += (scratch, scratch + self._records, scratch + self._shares, *self._counts)
        for kernel, blocks, number in self._passes:
            kernel.launch(blocks, stream, *members, number)


def divide(problem: BackwardProblem, device: Device) -> Division:
    """Return the cheapest division, or raise `UnsupportedError`."""
    sizes, specs = problem.sizes, problem.specs
    dtype, *others = {spec.dtype for spec in (specs.x, specs.B, specs.C, specs.dy) if spec}
    if device.architecture < 80 or dtype not in HALVES or others:
        raise UnsupportedError("the fused backward pass takes one half type, on sm_80 or later")
    slots, units = _slots(problem), _units(problem)
    if min(sizes.head_size, sizes.state_size) < _SMALLEST_SIZE or not all(
        0 < count < _LARGEST_COUNT for count in (*sizes, 2 * slots * units)
    ):
        raise UnsupportedError(f"the fused backward pass does not take {sizes}")

    # The gatherer has registers for two panels only if it can take the supplier's.
    most = 2 if device.architecture == 90 and sizes.state_size > _TILE else 1
    panels, stages = next(
        shape
        for shape in _SHAPES
        if shape[0] <= most and _finder_bytes(*shape) <= device.shared_bytes
    )
    heads = sizes.heads // sizes.groups

    def cost(splits: int) -> float:
        waves = ceil_div(2 * slots * sizes.groups * splits, device.multiprocessors)
        return waves * (ceil_div(heads, splits) + _BLOCK_COST + _SHARE_COST * (splits > 1))

    # Walkers that are few are made more and lighter, and each reads further ahead.
    crowded = 2 * sizes.states * units >= device.multiprocessors
    walker = (panels, 4) if crowded else (1, 6 if stages > 1 else 5)
    return Division(panels, stages, min(range(1, heads + 1), key=cost), *walker)


def _kernels(
    problem: BackwardProblem, arrays: Arrays, device: Device, division: Division
) -> list[Kernel]:
    """Return the four kernels, in the order that they first run."""
    panels, stages, _, walked, walker_stages = division
    layouts = "".join(arrays.describe(name) for name in ("x", "B", "C", "dy"))
    layouts += "".join(arrays.describe(name, may_transpose=False) for name in ("dx", "dB"))
    definitions = f"typedef Types::x Half;\nstruct Layouts {{\n{layouts}}};\n" + constants(
        HEAD_SIZE=problem.sizes.head_size,
        STATE_SIZE=problem.sizes.state_size,
        PARTS=1,
        PANELS=panels,
        SKIP_ROWS=_skip_rows(problem),
        RECORD_BYTES=_record_bytes(problem),
    )

    def kernel(name: str, threads: int, shared_bytes: int, *files: str, **more: int) -> Kernel:
        own = constants(THREADS=threads, SHARED_BYTES=shared_bytes, **more)
        parts = (
            '#include "include/arrays.cuh"',
            arrays.types + definitions + own,
            compiler.read(*_HEADERS, *files),
        )
        source, layout = "\n".join(parts), arrays.layout + "3P8i"
        return Kernel(
            source, name, device, layout=layout, threads=threads, shared_bytes=shared_bytes
        )

    walker_bytes = (walker_stages * (1 + walked) + 1) * _TILE_BYTES + 2048
    finder_bytes = _finder_bytes(panels, stages)
    return [
        kernel("ssd_decays", _SHEET_THREADS, 0, "ssd_records.cu"),
        kernel(
            "ssd_checkpoints",
            _TEAM,
            walker_bytes,
            "ssd_checkpoints.cu",
            WALKED=walked,
            STAGES=walker_stages,
        ),
        kernel(
            "ssd_gradients", 3 * _TEAM, finder_bytes, *_TEAMS, "ssd_gradients.cu", STAGES=stages
        ),
        kernel("ssd_totals", _SHEET_THREADS, 0, "ssd_records.cu"),
    ]


def _slots(problem: BackwardProblem) -> int:
    sizes = problem.sizes
    if problem.specs.indices is not None:
        return sizes.length // _SLOT + sizes.states
    return sizes.batch * ceil_div(sizes.length, _SLOT)


def _units(problem: BackwardProblem) -> int:
    return problem.sizes.heads * ceil_div(problem.sizes.head_size, _TILE)


def _skip_rows(problem: BackwardProblem) -> int:
    """Return how many elements of `D` a head has."""
    D = problem.specs.D
    return problem.sizes.head_size if D is not None and len(D.shape) == 2 else 1


# The kernels check these two sizes.


def _record_bytes(problem: BackwardProblem) -> int:
    """Return `sizeof(Record)`."""
    return 6 * 4 * _TILE + 32 + 16 * ceil_div(1 + _skip_rows(problem), 4)


def _finder_bytes(panels: int, stages: int) -> int:
    """Return `sizeof(Shared)` in `ssd_gradients`."""
    return (3 * panels + stages * (3 + 2 * panels)) * _TILE_BYTES + 1024 * ceil_div(8 * stages, 3)

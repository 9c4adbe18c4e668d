"""Plans for the fused backward pass. ssd_backward.cuh explains the terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xscan.contract import BackwardProblem, SSDSizes, UnsupportedError
from xscan.operators.dtypes import HALVES
from xscan_cuda import compiler
from xscan_cuda.runtime import Device, Kernel
from xscan_cuda.ssd.layer import Arrays, ceil_div, constants

_TILE = 64
_SLOT = 2 * _TILE
_TILE_BYTES = 2 * _TILE * _TILE
_TEAM = 128
_TOTAL_THREADS = 256
_WALKER_STAGES = 3
_NOTES_BYTES = 3624
_SMALLEST_SIZE, _LARGEST_COUNT = 16, 1 << 30
_HEADERS = ("ptx.cuh", "tiles.cuh", "ssd_window.cuh", "ssd_decays.cuh", "ssd_backward.cuh")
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
    walked: int
    """The panels of one block of `ssd_checkpoints`."""
    splits: int
    """How many blocks of `ssd_gradients` share a group's heads."""


class BackwardLaunch:
    """Rounds of checkpoints and gradients, and then the totals."""

    def __init__(self, problem: BackwardProblem, device: Device, division: Division) -> None:
        sizes, specs, (panels, _, walked, splits) = problem.sizes, problem.specs, division
        results = iter(problem.results)
        gradients = {name: next(results) for name in ("dx", "dstep", "dlog_decay", "dB", "dC")}
        optional = {"dD": specs.D and next(results), "dinitial": specs.state and next(results)}
        self._arrays = Arrays({**specs._asdict(), **gradients, **optional})
        by_row = specs.D is not None and len(specs.D.shape) == 2
        self.kernels = _kernels(self._arrays, sizes, by_row, device, division)

        slots, units = _slots(problem), sizes.heads * ceil_div(sizes.head_size, _TILE)
        skips = 0 if specs.D is None else sizes.heads * (sizes.head_size if by_row else 1)
        shared = sizes.batch * sizes.length * sizes.groups * sizes.state_size if splits > 1 else 0
        self._walkers = 2 * sizes.states * units * (panels // walked)
        self._finders = 2 * slots * sizes.groups * splits
        self._totallers = skips + ceil_div(shared, _TOTAL_THREADS)
        self._columns = range(0, sizes.state_size, panels * _TILE)
        self._counts = (*sizes[:3], sizes.groups, sizes.states, slots, splits)

        # The scratch holds the checkpoints, the shares of dB and dC, and those of dD.
        self._group_shares = 2 * slots * units * panels * _TILE_BYTES
        self._skip_shares = self._group_shares + 4 * 2 * splits * shared
        skip_bytes = 4 * 2 * slots * (skips if by_row or not skips else 4 * units)
        self.scratch_bytes = self._skip_shares + skip_bytes
        self.source = "\n".join(each.source for each in self.kernels)
        self.schedule = (
            f"fused backward: checkpoints every {_SLOT} tokens, then {self._finders:,} blocks of "
            f"{_TILE} tokens on tensor cores"
            + (f", heads split in {splits}" if splits > 1 else "")
            + (f", in {len(self._columns)} rounds" if len(self._columns) > 1 else "")
        )

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the kernels."""
        assert scratch is not None
        walk, find, total = self.kernels
        addresses = list(buffers)
        if "dD" not in self._arrays.specs and "dinitial" in self._arrays.specs:
            addresses.insert(-1, None)
        skip_shares = scratch + self._skip_shares
        members = self._arrays.members(addresses)
        members += (scratch, scratch + self._group_shares, skip_shares, *self._counts)
        for column in self._columns:
            # Empty chunks leave no share of dD.
            zero = (skip_shares, 0 if column else self.scratch_bytes - self._skip_shares)
            walk.launch(self._walkers, stream, *members, column, zero=zero)
            find.launch(self._finders, stream, *members, column)
        if self._totallers:
            total.launch(self._totallers, stream, *members, 0)


def divide(problem: BackwardProblem, device: Device) -> Division:
    """Return the cheapest division, or raise `UnsupportedError`."""
    sizes, specs = problem.sizes, problem.specs
    dtype, *others = {spec.dtype for spec in (specs.x, specs.B, specs.C, specs.dy) if spec}
    if device.architecture < 80 or dtype not in HALVES or others:
        raise UnsupportedError("the fused backward pass takes one half type, on sm_80 or later")
    slots, units = _slots(problem), sizes.heads * ceil_div(sizes.head_size, _TILE)
    if min(sizes.head_size, sizes.state_size) < _SMALLEST_SIZE or not all(
        0 < count < _LARGEST_COUNT for count in (*sizes, 2 * slots * units)
    ):
        raise UnsupportedError(f"the fused backward pass does not take {sizes}")

    # The gatherer has registers for two panels only if it can take the supplier's.
    most = 2 if device.architecture == 90 and sizes.state_size > _TILE else 1
    panels, stages = next(
        shape
        for shape in _SHAPES
        if shape[0] <= most and _shared_bytes(*shape) <= device.shared_bytes
    )
    walked = panels if 2 * sizes.states * units >= device.multiprocessors else 1
    heads = sizes.heads // sizes.groups

    def cost(splits: int) -> float:
        waves = ceil_div(2 * slots * sizes.groups * splits, device.multiprocessors)
        return waves * (ceil_div(heads, splits) + _BLOCK_COST + _SHARE_COST * (splits > 1))

    return Division(panels, stages, walked, min(range(1, heads + 1), key=cost))


def _kernels(
    arrays: Arrays, sizes: SSDSizes, by_row: bool, device: Device, division: Division
) -> tuple[Kernel, Kernel, Kernel]:
    panels, stages, walked, _ = division
    layouts = "".join(arrays.describe(name) for name in ("x", "B", "C", "dy", "dx"))
    definitions = f"typedef Types::x Half;\nstruct Layouts {{\n{layouts}}};\n" + constants(
        HEAD_SIZE=sizes.head_size,
        STATE_SIZE=sizes.state_size,
        PARTS=1,
        PANELS=panels,
        SKIP_BY_ROW=by_row,
    )

    def kernel(name: str, threads: int, *files: str, **more: int) -> Kernel:
        parts = (
            compiler.read("common.cuh", "arrays.cuh"),
            arrays.types + definitions + constants(**more),
            compiler.read(*_HEADERS, *files, f"{name}.cu"),
        )
        layout, shared_bytes = arrays.layout + "3P8i", more.get("SHARED_BYTES", 0)
        return Kernel(
            "\n".join(parts),
            name,
            device,
            layout=layout,
            threads=threads,
            shared_bytes=shared_bytes,
        )

    walker_bytes = _WALKER_STAGES * (1 + walked) * _TILE_BYTES + 1024
    finder_bytes = _shared_bytes(panels, stages)
    return (
        kernel(
            "ssd_checkpoints",
            _TEAM,
            WALKED=walked,
            STAGES=_WALKER_STAGES,
            SHARED_BYTES=walker_bytes,
        ),
        kernel("ssd_gradients", 3 * _TEAM, *_TEAMS, STAGES=stages, SHARED_BYTES=finder_bytes),
        kernel("ssd_totals", _TOTAL_THREADS, TOTAL_THREADS=_TOTAL_THREADS),
    )


def _slots(problem: BackwardProblem) -> int:
    sizes = problem.sizes
    if problem.specs.indices is not None:
        return sizes.length // _SLOT + sizes.states
    return sizes.batch * ceil_div(sizes.length, _SLOT)


def _shared_bytes(panels: int, stages: int) -> int:
    """Return `sizeof(Shared)` in `ssd_gradients`, which the kernel checks."""
    matrices = 3 * panels + stages * (3 + 2 * panels)
    return matrices * _TILE_BYTES + 1024 * ceil_div(stages * _NOTES_BYTES, 1024)

"""The scan and reduce engines: from a geometry to kernel source and launches."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from xscan.contract import ReduceGeometry, ScanGeometry
from xscan.operators import c
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import compiler, passes
from xscan_cuda.boxes import Box, Lines, choose_box
from xscan_cuda.runtime import Device, Kernel
from xscan_cuda.staging import Staging, stage

_COUNTER_BYTES = 128
_REGISTERS = 65536
_PREFETCHED_PART = 8
"""Of the L2 cache. Much more, and data is evicted before its block starts."""
_MOST_INLINED = 256
"""Operations in a `combine` that is copied into each of its callers. A slow one counts as 64."""
_OUT_OF_LINE = replace(c.CUDA, function="__device__ __noinline__")
_FILES = ("fold_memory.cuh", "fold_box.cuh", "fold_tile.cuh", "fold_runs.cuh")
_OPTIONS = ("--fmad=false", "--device-as-default-execution-space")


def scan(geometry: ScanGeometry, device: Device) -> "Fold":
    """Schedule a scan: always one launch."""
    lines = Lines(
        geometry.operator,
        geometry.accessors,
        geometry.axis,
        geometry.batch,
        geometry.readable,
        exclusive=geometry.exclusive,
    )
    box = choose_box(lines, device.shared_bytes)
    nodes = box.blocks // box.steps.boxes * (box.steps.boxes - 1) * box.lanes
    tree_bytes = nodes and _COUNTER_BYTES + nodes * lines.handed_on
    return Fold([_Pass(lines, box, device, tree_bytes)], geometry.parameters, tree_bytes)


def reduce(geometry: ReduceGeometry, device: Device) -> "Fold":
    """Schedule a reduction."""
    planned, scratch_bytes = passes.split(geometry)
    launches = [_Pass(lines, box, device, 0) for lines, box in planned]
    return Fold(launches, geometry.parameters, scratch_bytes)


class Fold:
    """The `Launch` of a scan or a reduction."""

    def __init__(
        self, passes: Sequence["_Pass"], parameters: Sequence[int], scratch_bytes: int
    ) -> None:
        self._passes, self._parameters, self.scratch_bytes = passes, parameters, scratch_bytes

    @property
    def source(self) -> str:
        """The source of each distinct kernel."""
        return compiler.listing(*(each.kernel.source for each in self._passes))

    @property
    def schedule(self) -> str:
        """The boxes of each pass."""
        return "; then ".join(map(str, self._passes))

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the passes."""
        slots = self._parameters
        parameters = c.pack_parameters([buffers[slot] for slot in slots]) if slots else b""
        addresses = (*buffers, scratch or 0)
        for each in self._passes:
            each.launch(addresses, parameters, stream)


class _Pass:
    """One launch, with all of its `Arguments` packed but the addresses and the parameters."""

    def __init__(self, lines: Lines, box: Box, device: Device, tree_bytes: int) -> None:
        stagings, shared_bytes = stage(lines, box)
        self._box, self._blocks, self._tree_bytes = box, box.blocks, tree_bytes
        # A position has no buffer, so any address will do.
        slots = [passes.SCRATCH if track.slot is None else track.slot for track in lines.tracks]
        self._addresses = itemgetter(*slots, passes.SCRATCH)
        self._shape = _pack_shape(lines, box)
        prefetches = (tree_bytes or lines.reduces) and not box.general
        tuning = {
            "RESIDENT": _resident(lines, box, stagings, shared_bytes, device),
            "AHEAD": device.cache_bytes // _PREFETCHED_PART // shared_bytes if prefetches else 0,
        }
        self.kernel = Kernel(
            _source(lines, box, stagings, tuning),
            "reduce" if lines.reduces else "scan",
            device,
            layout=f"{len(slots) + 1}Q{c.parameter_bytes(lines.operator)}s{len(self._shape)}s",
            threads=box.threads,
            shared_bytes=shared_bytes,
            options=_OPTIONS,
        )

    def __str__(self) -> str:
        outer, steps, inner = self._box[:3]
        text = f"{self._blocks:,} boxes of {outer.size} x {steps.size} steps x {inner.size}"
        return f"{text}, joined by a tree in one pass" if self._tree_bytes else text

    def launch(self, addresses: Sequence[Any], parameters: bytes, stream: int) -> None:
        members = self._addresses(addresses)
        zero = addresses[passes.SCRATCH], self._tree_bytes
        self.kernel.launch(self._blocks, stream, *members, parameters, self._shape, zero=zero)


def _pack_shape(lines: Lines, box: Box) -> bytes:
    """Return the `Arguments` from `strides` on. Each `rest` has a spare member at its end."""
    loops = (box.outer.loop, lines.axis, box.inner.loop, *box.rest)
    wide: list[int] = []
    for number, track in enumerate(lines.tracks):
        wide += track.offset, *(loop.strides[number] for loop in loops), 0
    wide += box.outer.loop.size, lines.axis.size, lines.readable, box.inner.loop.size
    counts = box.inner.boxes, box.steps.boxes, box.outer.boxes, *(loop.size for loop in box.rest), 0
    return struct.pack(f"{len(wide)}q{len(counts)}I0q", *wide, *counts)


def _resident(
    lines: Lines, box: Box, stagings: Sequence[Staging], shared_bytes: int, device: Device
) -> int:
    """Return how many blocks should share a multiprocessor, which caps their registers."""
    registers = 28 + (4 if lines.reduces else 12) * lines.state_words
    for number in lines.inputs:
        stride, width = stagings[number].stride, stagings[number].width
        size = width * ITEMSIZE[lines.tracks[number].dtype]
        if size < 4 or (stride < 0 and width > 1):  # Such a tile passes through registers.
            registers = max(registers, 16 + box.items // width * max(size // 4, 1))
    fitting = _REGISTERS // (registers * box.threads), device.shared_bytes // (shared_bytes + 1024)
    return max(min(*fitting, 6), 1)


def _source(lines: Lines, box: Box, stagings: Sequence[Staging], tuning: dict[str, int]) -> str:
    operator = lines.operator
    narrowest = min(ITEMSIZE[dtype] for dtype in (*operator.inputs, *operator.outputs))
    constants = {
        "OUTER": box.outer.size,
        "STEPS": box.steps.size,
        "INNER": box.inner.size,
        "SPLIT": box.steps.boxes > 1,
        "RANK": len(box.rest),
        "THREADS": box.threads,
        "ITEMS": box.items,
        "GROUP": min(box.items, 8, max(16 // narrowest, 2)),
        "TRACKS": len(lines.tracks),
        "FIRST_OUTPUT": lines.outputs.start,
        "FIRST_SEED": lines.outputs.stop,
        "EXCLUSIVE": lines.exclusive,
        # A thread reads up to four nodes of a level, or seven where it has a lane to itself.
        "RADIX_BITS": 5 if box.lanes <= 4 else 4 if box.lanes == 8 else 3,
        **tuning,
    }
    rows = ", ".join(f"{{{', '.join(map(str, staging))}}}" for staging in stagings)
    size = len(operator.combine.nodes) + 64 * lines.slow_operations
    dialect = c.CUDA if size <= _MOST_INLINED else _OUT_OF_LINE
    engine = ("reduce.cu",) if lines.reduces else ("fold_tree.cuh", "scan.cu")
    return "\n".join(
        [
            '#include "include/common.cuh"',
            c.print_operator(operator, dialect),
            *(f"constexpr int {name} = {int(value)};" for name, value in constants.items()),
            f"struct Staging {{ int {', '.join(Staging._fields)}; }};",
            f"constexpr Staging STAGING[] = {{{rows}}};\n",
            compiler.read(*_FILES, *engine),
        ]
    )

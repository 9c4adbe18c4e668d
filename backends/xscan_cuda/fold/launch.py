"""From a tiling to kernel source and launches."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from xscan.operators import c
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import compiler
from xscan_cuda.fold.staging import Staging, stage
from xscan_cuda.fold.tiling import Lines, Tiling
from xscan_cuda.runtime import Device, Kernel

SCRATCH = -1
"""The slot of the scratch memory, which follows the other buffers."""
_REGISTERS = 65536
_PREFETCHED_PART = 8
"""Of the L2 cache. Much more, and data is evicted before its block starts."""
_MOST_INLINED = 256
"""Operations in a `combine` that is copied into each of its callers. A slow one counts as 64."""
_OUT_OF_LINE = replace(c.CUDA, function="__device__ __noinline__")
_OPTIONS = ("--fmad=false", "--device-as-default-execution-space")


@dataclass(frozen=True)
class Fold:
    """The `Launch` of a scan or a reduction."""

    passes: Sequence["Pass"]
    parameters: Sequence[int]
    scratch_bytes: int

    @property
    def source(self) -> str:
        """The source of each distinct kernel."""
        return compiler.listing(*(each.kernel.source for each in self.passes))

    @property
    def schedule(self) -> str:
        """The tiles of each pass."""
        return "; then ".join(map(str, self.passes))

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the passes."""
        slots = self.parameters
        parameters = c.pack_parameters([buffers[slot] for slot in slots]) if slots else b""
        addresses = (*buffers, scratch or 0)
        for each in self.passes:
            each.launch(addresses, parameters, stream)


class Pass:
    """One launch, with all of its `Arguments` packed but the addresses and the parameters."""

    def __init__(self, lines: Lines, tiling: Tiling, device: Device, tree_bytes: int = 0) -> None:
        stagings, shared_bytes = stage(lines, tiling)
        self._tiling, self._blocks, self._tree_bytes = tiling, tiling.blocks, tree_bytes
        # A position has no buffer, so any address will do.
        slots = [SCRATCH if each.slot is None else each.slot for each in lines.accessors]
        self._addresses, self._shape = itemgetter(*slots, SCRATCH), _pack_shape(lines, tiling)
        name = "reduce" if lines.reduces else "scan"
        size = len(lines.operator.combine.nodes) + 64 * lines.slow_operations
        parts = (
            '#include "include/common.cuh"',
            c.print_operator(lines.operator, c.CUDA if size <= _MOST_INLINED else _OUT_OF_LINE),
            _policy(lines, tiling, stagings, shared_bytes, device),
            f'#include "{name}/{name}.cu"\n',
        )
        self.kernel = Kernel(
            "\n".join(parts),
            name,
            device,
            layout=f"{len(slots) + 1}Q{c.parameter_bytes(lines.operator)}s{len(self._shape)}s",
            threads=tiling.threads,
            shared_bytes=shared_bytes,
            options=_OPTIONS,
        )

    def __str__(self) -> str:
        outer, steps, inner = self._tiling[:3]
        text = f"{self._blocks:,} tiles of {outer.size} x {steps.size} steps x {inner.size}"
        return f"{text}, joined by a tree in one pass" if self._tree_bytes else text

    def launch(self, addresses: Sequence[Any], parameters: bytes, stream: int) -> None:
        """Enqueue the kernel."""
        members, zero = self._addresses(addresses), (addresses[SCRATCH], self._tree_bytes)
        self.kernel.launch(self._blocks, stream, *members, parameters, self._shape, zero=zero)


def _pack_shape(lines: Lines, tiling: Tiling) -> bytes:
    """Return the `Arguments` from `strides` on. Each `rest` has a spare member at its end."""
    outer, steps, inner, rest, _ = tiling
    loops = (outer.loop, lines.axis, inner.loop, *rest)
    wide: list[int] = []
    for number, accessor in enumerate(lines.accessors):
        wide += accessor.offset, *(loop.strides[number] for loop in loops), 0
    wide += outer.loop.size, lines.axis.size, lines.readable, inner.loop.size
    counts = inner.tiles, steps.tiles, outer.tiles, *(loop.size for loop in rest), 0
    return struct.pack(f"{len(wide)}q{len(counts)}I0q", *wide, *counts)


def _policy(
    lines: Lines, tiling: Tiling, stagings: Sequence[Staging], shared_bytes: int, device: Device
) -> str:
    """Return the struct of the kernel's constants, which `tiling.cuh` explains."""
    registers = 28 + (4 if lines.reduces else 12) * lines.state_words
    for number in lines.inputs:
        *_, stride, width = stagings[number]
        size = width * ITEMSIZE[lines.accessors[number].dtype]
        if size < 4 or (stride < 0 and width > 1):  # Such a tile passes through registers.
            registers = max(registers, 16 + tiling.items // width * max(size // 4, 1))
    fit = _REGISTERS // (registers * tiling.threads), device.shared_bytes // (shared_bytes + 1024)
    narrowest = min(ITEMSIZE[dtype] for dtype in (*lines.operator.inputs, *lines.operator.outputs))
    prefetches = (tiling.steps.tiles > 1 or lines.reduces) and not tiling.general
    constants = {
        "OUTER": tiling.outer.size,
        "STEPS": tiling.steps.size,
        "INNER": tiling.inner.size,
        "SPLIT": tiling.steps.tiles > 1,
        "RANK": len(tiling.rest),
        "THREADS": tiling.threads,
        "GROUP": min(tiling.items, 8, max(16 // narrowest, 2)),
        "ACCESSORS": len(lines.accessors),
        "FIRST_OUTPUT": lines.outputs.start,
        "FIRST_SEED": lines.outputs.stop,
        "EXCLUSIVE": lines.exclusive,
        # A thread reads up to four nodes of a level, or seven where it has a lane to itself.
        "RADIX_BITS": 5 if tiling.lanes <= 4 else 4 if tiling.lanes == 8 else 3,
        "MIN_BLOCKS": max(min(*fit, 6), 1),
        "LOOKAHEAD": device.cache_bytes // _PREFETCHED_PART // shared_bytes if prefetches else 0,
    }
    members = "".join(f"  static constexpr int {k} = {int(v)};\n" for k, v in constants.items())
    rows = ", ".join(f"{{{', '.join(map(str, staging))}}}" for staging in stagings)
    table = f"constexpr struct {{ int {', '.join(Staging._fields)}; }} STAGING[] = {{{rows}}};"
    return f"struct Policy {{\n{members}}};\n{table}"

"""The launches that follow offsets or labels: see `index.cu` and `move.cu`."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators import DType, c
from xscan_cuda import compiler
from xscan_cuda.fold import direct
from xscan_cuda.fold.launch import Pass
from xscan_cuda.fold.operands import join
from xscan_cuda.groups.pipeline import Pipeline, Work
from xscan_cuda.runtime import Kernel

THREADS = 256
_LIGHT = 16
"""The most numbers in an element of which a thread moves several."""


class Entries(NamedTuple):
    """Offsets, labels or positions."""

    slot: int
    dtype: DType
    stride: int
    groups: int

    @property
    def preamble(self) -> str:
        """Names the type for `entries.cuh`."""
        return f"typedef {c.STORED[self.dtype]} Entry;"

    def shape(self, length: int) -> bytes:
        """Return the `Extent` of `entries.cuh`."""
        return struct.pack("3q", self.stride, self.groups, length)


class Route(IntEnum):
    """Which way `move.cu` takes elements."""

    GATHER, SCATTER, LAST_OF_GROUPS, EMPTY_GROUPS = range(4)


class IndexPolicy(NamedTuple):
    """The constants of `index.cu`."""

    threads: int = THREADS


class MovePolicy(NamedTuple):
    """The constants of `move.cu`."""

    threads: int
    items: int
    rank: int
    layouts: int
    wide: bool
    axis: int
    """Which of the loops it is."""
    route: Route
    optional: bool
    """Whether the last operand but one says if there is anything to do."""


def plain(
    pipeline: Pipeline, source: str, name: str, slots: Sequence[int], blocks: int, shape: bytes
) -> None:
    """Append a kernel that has no operator."""
    layout = f"{len(slots) + 1}Q8s{len(shape)}s"
    kernel = Kernel(source, name, pipeline.device, layout=layout, threads=THREADS)
    pipeline.add(Pass(kernel, slots, blocks, shape), parameters=False)


def source(file: str, preamble: str, policy: Any) -> str:
    """Return the source of such a kernel."""
    policy = compiler.policy(policy)
    return f'#include "include/common.cuh"\n{preamble}\n{policy}#include "{file}"\n'


def derive(
    pipeline: Pipeline,
    name: str,
    entries: Entries,
    length: int,
    written: Sequence[int],
    threads: int,
    option: int = 0,
) -> None:
    """Append a kernel of `index.cu`, which writes up to four arrays."""
    slots = entries.slot, *(list(written) * 4)[:4]
    shape = entries.shape(length) + struct.pack("2q", threads, option)
    text = source("groups/index.cu", entries.preamble, IndexPolicy())
    plain(pipeline, text, name, slots, ceil_div(threads, THREADS), shape)


def move(
    pipeline: Pipeline,
    work: Work,
    route: Route,
    entries: Entries,
    count: int,
    wanted: int | None = None,
) -> None:
    """Append a map between positions, with a route for each of `count` entries.

    It does nothing if there is a flag in the slot `wanted`, and that is not set.
    """
    flag = [] if wanted is None else [pipeline.line(wanted, "bool", 0)]
    arrays = [*work.inputs, *work.outputs, *flag, pipeline.line(entries.slot, entries.dtype, 0)]
    accessors, unordered = tuple(each.accessor for each in arrays), pipeline.loops(arrays, count)
    loops = [unordered[at] for at in pipeline.order]
    operands, axis = join(work.operator, accessors, loops), pipeline.order.index(0)
    # An entry may send a thread further than the loop itself reaches.
    furthest = unordered[0]._replace(size=max(count, work.length, entries.groups))
    wide = direct.is_wide([furthest, *unordered[1:]])
    program, layouts, wide, grid = direct.address(
        work.operator, operands, loops, pipeline.device, wide=wide
    )
    items, threads = 4 if len(arrays) <= _LIGHT else 1, prod(loop.size for loop in loops)
    policy = MovePolicy(THREADS, items, len(loops), layouts, wide, axis, route, bool(flag))
    shape = grid + entries.shape(work.length) + struct.pack("q", threads)
    program = program._replace(preamble=entries.preamble)
    kernel = program.kernel("groups/move.cu", "move", policy, len(shape))
    pipeline.add(Pass(kernel, program.slots, ceil_div(threads, THREADS * items), shape))

"""The map engine: see `map.cu`."""

import struct
from math import prod
from typing import NamedTuple

from xscan.contract import Geometry, Loop
from xscan.contract.rounding import ceil_div, power_below
from xscan_cuda.fold import cost, direct
from xscan_cuda.fold.launch import Fold, Pass
from xscan_cuda.fold.operands import Operands, join
from xscan_cuda.fold.tiling import SMALL
from xscan_cuda.runtime import Device

THREADS = 256
THREAD_BYTES = 32
"""Of its widest operand, that a thread asks for before it waits for any."""
MOST_ITEMS = 4


class Policy(NamedTuple):
    """The constants of `map.cu`."""

    threads: int
    rank: int
    layouts: int
    wide: bool
    vector: int
    """Neighbouring elements that move together."""
    items: int
    """Vectors for each thread."""


def plan(geometry: Geometry, device: Device) -> Fold:
    """Schedule an elementwise function."""
    operator = geometry.operator
    loops = geometry.batch[::-1] or (Loop(1, (0,) * len(geometry.accessors)),)
    operands = join(operator, geometry.accessors, loops)
    vector = items = 1
    if geometry.lines > SMALL:
        size = len(operator.lift.nodes) + len(operator.finish.nodes)
        most = power_below(cost.MOST_UNROLLED // size)
        vector = min(_vector(operands, loops), most)
        widest = max(each.size for each in operands.all if each.slot is not None)
        items = power_below(min(THREAD_BYTES // (vector * widest), MOST_ITEMS, most // vector))
    program, layouts, wide, grid = direct.address(operator, operands, loops, device, vector=vector)
    vectors = ceil_div(loops[0].size, vector) * prod(loop.size for loop in loops[1:])
    shape = grid + struct.pack("2q", vectors, loops[0].size)
    policy = Policy(THREADS, len(loops), layouts, wide, vector, items)
    blocks = ceil_div(vectors, THREADS * items)
    launch = Pass(
        program.kernel("map/map.cu", "map", policy, len(shape)), program.slots, blocks, shape
    )
    schedule = f"{blocks:,} blocks, with {items} x {vector} elements for a thread"
    return Fold([launch], schedule, geometry.parameters)


def _vector(operands: Operands, loops: tuple[Loop, ...]) -> int:
    """Return the length at which a dense operand's accesses reach 16 bytes, or else their limit."""
    stored = (each for each in operands.all if each.slot is not None)
    vector = min((each.unit for each in stored if each.stride(loops[0]) == each.numbers), default=1)
    # A vector that is written in pieces would fill each sector of memory in several steps.
    while vector > 1 and any(
        direct.access(each, loops, vector)[1] <= direct.access(each, loops, vector // 2)[1]
        for each in operands.outputs
    ):
        vector //= 2
    return vector

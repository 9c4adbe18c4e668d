"""The launch of a kernel whose threads go straight to their elements: see `direct.cuh`."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from xscan.contract import Geometry, Loop
from xscan.contract.rounding import ceil_div
from xscan_cuda.fold.launch import Program
from xscan_cuda.fold.operands import Operand, Operands
from xscan_cuda.runtime import Device

SPREAD, BROADCAST, DENSE = range(3)


class Access(NamedTuple):
    """How a thread reaches one operand."""

    layout: int
    """The number of its strides. Operands that have the same share them."""
    is_position: bool
    shift: int
    spacing: int
    """Of the elements in a vector: SPREAD, BROADCAST or DENSE."""
    width: int
    """Numbers in one access."""


class Direct(NamedTuple):
    """A program, and the part of its `Arguments` that is a `Grid`."""

    program: Program
    layouts: int
    grid: bytes


def address(
    geometry: Geometry, operands: Operands, loops: Sequence[Loop], device: Device, vector: int = 1
) -> Direct:
    """Describe loops, fastest first. A thread takes `vector` elements of the first at once."""
    layouts: dict[tuple[int, ...], int] = {}
    table = []
    for operand in operands.all:
        layout = layouts.setdefault(tuple(map(operand.stride, loops)), len(layouts))
        row = layout, operand.slot is None, operand.shift, *access(operand, loops, vector)
        table.append(Access(*row))
    sizes = [ceil_div(loops[0].size, vector), *(loop.size for loop in loops[1:])]
    signed = [each.offset for each in operands.all] + [n for each in layouts for n in each]
    unsigned = [n for size in sizes for n in _divisor(size)]
    grid = struct.pack(f"{len(signed)}q{len(unsigned)}Q", *signed, *unsigned)
    return Direct(Program(geometry.operator, operands, table, device), len(layouts), grid)


def access(operand: Operand, loops: Sequence[Loop], vector: int) -> tuple[int, int]:
    """Return an operand's `Access.spacing` and `Access.width`."""
    nearest, *others = map(operand.stride, loops)
    if vector > 1 and nearest == operand.numbers:
        return DENSE, operand.width(operand.offset, vector * nearest, *others)
    spacing = BROADCAST if vector > 1 and not nearest else SPREAD
    return spacing, operand.width(operand.offset, operand.numbers, nearest, *others)


def _divisor(size: int) -> tuple[int, int, int]:
    """Return a `Divisor`, which is exact for any dividend below 2^63."""
    shift = (size - 1).bit_length()
    return size, ceil_div(1 << 63 + shift, size), shift

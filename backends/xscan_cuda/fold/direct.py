"""The launch of a kernel whose threads go straight to their elements: see `direct.cuh`."""

import struct
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xscan.contract import Loop
from xscan.contract.rounding import ceil_div
from xscan.operators import Operator
from xscan_cuda.fold.launch import Program
from xscan_cuda.fold.operands import Operand, Operands
from xscan_cuda.runtime import Device

SPREAD, BROADCAST, DENSE = range(3)
_NARROW = 1 << 30
"""The most that 32 bits are used for. A last block counts a little past the end."""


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
    wide: bool
    grid: bytes


def is_wide(loops: Sequence[Loop]) -> bool:
    """Return whether positions or offsets in these loops need 64 bits."""
    reaches = zip(*([abs(n) * loop.size for n in loop.strides] for loop in loops), strict=True)
    return max(prod(loop.size for loop in loops), *map(sum, reaches)) > _NARROW


def address(
    operator: Operator,
    operands: Operands,
    loops: Sequence[Loop],
    device: Device,
    *,
    vector: int = 1,
    wide: bool = False,
) -> Direct:
    """Describe loops, fastest first. A thread takes `vector` elements of the first at once."""
    layouts: dict[tuple[int, ...], int] = {}
    table = []
    for operand in operands.all:
        layout = layouts.setdefault(tuple(map(operand.stride, loops)), len(layouts))
        row = layout, operand.slot is None, operand.shift, *access(operand, loops, vector)
        table.append(Access(*row))
    sizes = [ceil_div(loops[0].size, vector), *(loop.size for loop in loops[1:])]
    wide = wide or is_wide(loops)
    strides = [n for each in layouts for n in each]
    divisors = [n for size in sizes for n in _divisor(size, 64 if wide else 32)]
    signed = "q" if wide else "i"
    fields = f"{len(table)}q{len(strides)}{signed}{len(divisors)}{signed.upper()}0q"
    grid = struct.pack(fields, *(each.offset for each in operands.all), *strides, *divisors)
    return Direct(Program(operator, operands, table, device), len(layouts), wide, grid)


def access(operand: Operand, loops: Sequence[Loop], vector: int) -> tuple[int, int]:
    """Return an operand's `Access.spacing` and `Access.width`."""
    nearest, *others = map(operand.stride, loops)
    if vector > 1 and nearest == operand.numbers and operand.slot is not None:
        return DENSE, operand.width(operand.offset, vector * nearest, *others)
    spacing = BROADCAST if vector > 1 and not nearest else SPREAD
    return spacing, operand.width(operand.offset, operand.numbers, nearest, *others)


def _divisor(size: int, bits: int) -> tuple[int, int, int]:
    """Return a `Divisor`, which is exact for any dividend whose highest bit is clear."""
    shift = (size - 1).bit_length()
    return size, ceil_div(1 << bits - 1 + shift, size), shift

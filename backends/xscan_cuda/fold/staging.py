"""Lays a tile out in shared memory, and chooses how wide each accessor's accesses are."""

from math import gcd
from typing import NamedTuple

from xscan.contract.rounding import round_up
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.fold.tiling import Lines, Tiling


class Staging(NamedTuple):
    """How one accessor passes through shared memory: see `staging.cuh`."""

    offset: int = -1
    """Of its part, in bytes. Negative for a position, which has none."""
    lanes: int = 1
    padding: int = 0
    """Elements after each run."""
    stride: int = 0
    """Along the tile's fastest side, if that is 1 or -1."""
    width: int = 1
    """Elements in one access."""


def stage(lines: Lines, tiling: Tiling) -> tuple[list[Staging], int]:
    """Return the staging of each input and output, and the bytes of shared memory they take."""
    stagings: list[Staging] = []
    spare: list[tuple[int, Staging]] = []
    end = 0
    for number in (*lines.inputs, *lines.outputs):
        accessor, is_input = lines.accessors[number], number in lines.inputs
        if accessor.slot is None:
            stagings.append(Staging())
            continue
        size = ITEMSIZE[accessor.dtype]
        lanes = tiling.lanes if tiling.inner.loop.strides[number] or not is_input else 1
        slots = tiling.slots // tiling.lanes * lanes
        if lines.reduces and not is_input:
            staging, slots = Staging(end, lanes), slots // tiling.steps.size
        else:
            crowded = lanes * size < 128 and tiling.items * lanes * size >= 64
            padding = max(16 // size, lanes) if crowded else 0
            staging = Staging(end, lanes, padding, *_access(lines, tiling, number, lanes))
            slots += slots // (tiling.items * lanes) * padding
        twin = next((each for each in spare if each[0] == size), None)
        if twin and not is_input:
            spare.remove(twin)
            staging = staging._replace(offset=twin[1].offset)
        else:
            end += round_up(slots * size, 16)
        if is_input and not lines.reduces and lanes == tiling.lanes:
            spare.append((size, staging))
        stagings.append(staging)
    return stagings, end


def _access(lines: Lines, tiling: Tiling, number: int, lanes: int) -> tuple[int, int]:
    """Return an accessor's `Staging.stride` and `Staging.width`."""
    fastest = tiling.inner if lanes > 1 else tiling.steps
    accessor, stride = lines.accessors[number], fastest.loop.strides[number]
    if tiling.general or abs(stride) != 1:
        return 0, 1
    size = ITEMSIZE[accessor.dtype]
    others = [side.loop for side in tiling[:3] if side is not fastest]
    multiples = [accessor.alignment // size, accessor.offset + (stride < 0), 16 // size]
    multiples += [loop.strides[number] for loop in (*others, *tiling.rest)]
    if fastest.tiles == 1:  # Otherwise only the last tile has to fall back on single elements.
        is_read = fastest is tiling.steps and number in lines.inputs
        multiples.append(lines.readable if is_read else fastest.loop.size)
    return stride, gcd(fastest.size, *multiples)

"""Lays a box's tiles out in shared memory, and chooses how wide each track's accesses are."""

from math import gcd
from typing import NamedTuple

from xscan.contract.rounding import round_up
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.boxes import Box, Lines


class Staging(NamedTuple):
    """How one track passes through shared memory: see `kernels/fold_tile.cuh`."""

    offset: int = -1
    """Of its tile, in bytes. Negative for a track that has none."""
    lanes: int = 1
    padding: int = 0
    """Elements after each run."""
    stride: int = 0
    """Along the tile's fastest side, if that is 1 or -1."""
    width: int = 1
    """Elements in one access."""


def stage(lines: Lines, box: Box) -> tuple[list[Staging], int]:
    """Return the staging of each input and output, and the bytes of shared memory they take."""
    stagings: list[Staging] = []
    spare: list[tuple[int, Staging]] = []
    end = 0
    for number in (*lines.inputs, *lines.outputs):
        track, is_input = lines.tracks[number], number in lines.inputs
        if track.slot is None:
            stagings.append(Staging())
            continue
        size = ITEMSIZE[track.dtype]
        lanes = box.lanes if box.inner.loop.strides[number] or not is_input else 1
        slots = box.slots // box.lanes * lanes
        if lines.reduces and not is_input:
            staging, slots = Staging(end, lanes), slots // box.steps.size
        else:
            crowded = lanes * size < 128 and box.items * lanes * size >= 64
            padding = max(16 // size, lanes) if crowded else 0
            staging = Staging(end, lanes, padding, *_access(lines, box, number, lanes))
            slots += slots // (box.items * lanes) * padding
        twin = next((each for each in spare if each[0] == size), None)
        if twin and not is_input:
            spare.remove(twin)
            staging = staging._replace(offset=twin[1].offset)
        else:
            end += round_up(slots * size, 16)
        if is_input and not lines.reduces and lanes == box.lanes:
            spare.append((size, staging))
        stagings.append(staging)
    return stagings, end


def _access(lines: Lines, box: Box, number: int, lanes: int) -> tuple[int, int]:
    """Return a track's `Staging.stride` and `Staging.width`."""
    fastest = box.inner if lanes > 1 else box.steps
    track, stride = lines.tracks[number], fastest.loop.strides[number]
    if box.general or abs(stride) != 1:
        return 0, 1
    size = ITEMSIZE[track.dtype]
    others = [side.loop for side in (box.outer, box.steps, box.inner) if side is not fastest]
    multiples = [track.alignment // size, track.offset + (stride < 0), 16 // size, fastest.size]
    multiples += [loop.strides[number] for loop in (*others, *box.rest)]
    if fastest.boxes == 1:  # Otherwise only the last box has to fall back on single elements.
        is_read = fastest is box.steps and number in lines.inputs
        multiples.append(lines.readable if is_read else fastest.loop.size)
    return stride, gcd(*multiples)

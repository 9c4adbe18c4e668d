"""Chooses the box that a block owns, and how each track is copied. Pure, and needs no device.

`kernels/fold_box.cuh` and `kernels/fold_tile.cuh` say what the numbers mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from xscan.contract import Loop, Track
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE

THREADS = 256
TILE_BYTES = 36 * 1024
"""Of shared memory for a box, before padding: six blocks then fit a multiprocessor of an H100."""
MOST_ITEMS = 64
MOST_UNROLLED = 2048
"""Operations in a thread's unrolled walk, which bounds the compile time."""
LINE_BYTES = 128
"""The width of a box of long columns."""
SMALL = 1 << 16
"""Up to this many elements the launch is all the cost, so a few general kernels serve."""
DOUBLE = 1
SMALL_SLOTS, SMALL_STEPS = 4096, 32


@dataclass(frozen=True)
class Lines:
    """The work of one launch: a scan, or one pass of a reduction."""

    operator: Operator
    tracks: tuple[Track, ...]
    axis: Loop
    batch: tuple[Loop, ...]
    readable: int
    reduces: bool = False
    """If so, the outputs' stride along the axis is from one box to the next."""
    exclusive: bool = False

    @property
    def inputs(self) -> range:
        """The numbers of the input tracks."""
        return range(len(self.operator.inputs))

    @property
    def outputs(self) -> range:
        """The numbers of the output tracks."""
        return range(self.inputs.stop, self.inputs.stop + len(self.operator.outputs))


class Side(NamedTuple):
    """One side of a box, and the loop that it cuts up."""

    size: int
    loop: Loop

    @property
    def boxes(self) -> int:
        """How many boxes cover the loop."""
        return -(-self.loop.size // self.size)


class Box(NamedTuple):
    """How the lines are cut into boxes."""

    outer: Side
    steps: Side
    inner: Side
    rest: tuple[Loop, ...]
    """The batch loops that a box does not span, fastest first."""
    general: bool
    """Whether the kernel assumes nothing of strides and alignment."""

    @property
    def slots(self) -> int:
        """The number of elements in a box."""
        return self.outer.size * self.steps.size * self.inner.size

    @property
    def threads(self) -> int:
        """The size of a block."""
        return min(THREADS, self.slots)

    @property
    def items(self) -> int:
        """The length of a thread's run."""
        return self.slots // self.threads

    @property
    def lanes(self) -> int:
        """How many threads lie side by side across the lines."""
        return min(self.inner.size, self.threads)

    @property
    def blocks(self) -> int:
        """The number of boxes."""
        return prod(side.boxes for side in self[:3]) * prod(loop.size for loop in self.rest)


class Staging(NamedTuple):
    """How one track passes through shared memory."""

    offset: int = -1
    """Of its tile, in bytes. Negative for a track that has none."""
    lanes: int = 1
    padding: int = 0
    """Elements after each run."""
    stride: int = 0
    """Along the tile's fastest side, if that is 1 or -1."""
    width: int = 1
    """Elements in one access."""


def choose_box(lines: Lines, shared_bytes: int = 0) -> Box:
    """Fit a box to the lines: as much of the axis as leaves memory accesses wide enough.

    A box may be doubled to hold whole lines, if three such boxes would fit in `shared_bytes`.
    """
    once = Loop(1, (0,) * len(lines.tracks))
    leader = _leader(lines)
    batch = sorted(lines.batch, key=lambda loop: _distance(loop, leader))
    length = _power_above(lines.axis.size)
    general = lines.axis.size * prod(loop.size for loop in batch) <= SMALL
    across = not general and batch and _distance(batch[0], leader) < _distance(lines.axis, leader)
    inner = batch.pop(0) if across else once
    slots = _slots(lines, inner, TILE_BYTES)
    if general:
        slots = min(slots, SMALL_SLOTS)
        steps, width = SMALL_STEPS if length <= SMALL_STEPS else slots, 1
    else:
        line = LINE_BYTES // max(ITEMSIZE[lines.tracks[leader].dtype], 2)
        steps = min(length, slots // min(_power_above(inner.size), line, slots // 64))
        if (
            length == 2 * steps
            and DOUBLE
            and shared_bytes >= 6 * TILE_BYTES
            and slots * 2 <= _slots(lines, inner, 2 * TILE_BYTES)
        ):
            slots, steps = 2 * slots, length
        width = min(_power_above(inner.size), slots // steps)
    height = slots // (steps * width)
    # The nearest loop that fills the box, or else the longest.
    outer = max(batch, key=lambda loop: min(loop.size, height), default=once)
    rest = tuple(loop for loop in batch if loop is not outer)
    return Box(Side(height, outer), Side(steps, lines.axis), Side(width, inner), rest, general)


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
            end += -(-slots * size // 16) * 16
        if is_input and not lines.reduces and lanes == box.lanes:
            spare.append((size, staging))
        stagings.append(staging)
    return stagings, end


def _power_above(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _distance(loop: Loop, track: int) -> float:
    """Return how far apart a loop's elements lie. One that stays put is no use for coalescing."""
    return abs(loop.strides[track]) if loop.strides[track] and loop.size > 1 else float("inf")


def _leader(lines: Lines) -> int:
    """Return the track whose layout the box follows: the one that moves the most bytes."""

    def traffic(number: int) -> int:
        track = lines.tracks[number]
        moving = (loop.size for loop in (lines.axis, *lines.batch) if loop.strides[number])
        return 0 if track.slot is None else ITEMSIZE[track.dtype] * prod(moving)

    # Scattered writes cost more than scattered reads, so an output wins a tie.
    return max(lines.inputs if lines.reduces else (*lines.outputs, *lines.inputs), key=traffic)


def _slots(lines: Lines, inner: Loop, tile_bytes: int) -> int:
    """Return the size of the largest box that shared memory and the compiler's patience allow."""
    sizes = [ITEMSIZE[track.dtype] for track in lines.tracks]
    staged = [
        sizes[number]
        for number in lines.inputs
        if lines.tracks[number].slot is not None and (inner.strides[number] or inner.size < 16)
    ]
    if lines.reduces:
        bytes_each = sum(staged) + sum(sizes[number] for number in lines.outputs) // lines.axis.size
    else:
        bytes_each = _shared_by(staged, [sizes[number] for number in lines.outputs])
    operator = lines.operator
    cost = sum(len(graph.nodes) for graph in (operator.lift, operator.combine, operator.finish))
    items = max(min(MOST_ITEMS, MOST_UNROLLED // cost), 1)
    most = max(min(tile_bytes // max(bytes_each, 1), THREADS * items), 64)
    return 1 << most.bit_length() - 1


def _shared_by(inputs: Sequence[int], outputs: Sequence[int]) -> int:
    """Add up item sizes, where an output may take the place of an input of its size."""
    return sum(size * max(inputs.count(size), outputs.count(size)) for size in {*inputs, *outputs})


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

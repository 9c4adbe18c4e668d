"""Lays a tile out in shared memory, and chooses how wide each operand's accesses are."""

from typing import NamedTuple

from xscan.contract.rounding import round_up
from xscan_cuda.fold.operands import Operand
from xscan_cuda.fold.tiling import COLUMN_BYTES, Lines, Tiling, can_nest


class Staging(NamedTuple):
    """How one operand passes through shared memory: see `staging.cuh`."""

    offset: int = -1
    """Of its part, in bytes. Negative for a position, which has none."""
    lanes: int = 1
    steps: int = 1
    shift: int = 0
    padding: int = 0
    """Numbers after each run."""
    direction: int = 0
    """1 or -1 if its elements touch along the tile's fastest side."""
    width: int = 1
    """Numbers in one access."""
    moves: bool = False
    """Whether any number of its steps may lie before the array."""
    reused: bool = False
    """Whether other lines read it too."""
    flat: bool = False
    """Whether the tile is one stretch of its memory, and is copied as that."""
    skewed: bool = False
    """Whether its runs keep their misalignment."""
    crosswise: bool = False
    """Whether it is copied a step at a time, since its outer side lies nearer than its steps."""


def stage(lines: Lines, tiling: Tiling) -> tuple[list[Staging], int]:
    """Return the staging of each input and output, and the bytes of shared memory they take."""
    inputs, outputs, _ = lines.operands
    stagings: list[Staging] = []
    spare: list[tuple[int, int]] = []
    end = 0
    for number, operand in enumerate(inputs + outputs):
        if operand.slot is None:
            stagings.append(Staging())
            continue
        is_input = number < len(inputs)
        lanes = tiling.lanes if operand.stride(tiling.inner.loop) or not is_input else 1
        slots, padding = tiling.slots // tiling.lanes * lanes, 0
        per_line = lines.is_constant(operand) if is_input else lines.reduces
        if per_line:
            staging, slots = Staging(end, lanes), slots // tiling.steps.size
        else:
            padding = _padding(operand.size, lanes, tiling.items)
            if lanes == tiling.inner.loop.size and operand.numbers == 1:  # It may be `flat`.
                padding = round_up(padding, 16)
            access = _access(lines, tiling, operand, lanes, is_input)
            moves = lines.moves and is_input
            steps, numbers = tiling.steps.size, padding // operand.itemsize
            reused = not all(map(operand.stride, lines.batch))
            staging = Staging(end, lanes, steps, operand.shift, numbers, *access, moves, reused)
            if (width := _flat_width(lines, tiling, operand)) > staging.width:
                staging = staging._replace(width=width, flat=True)
            elif _lies_crosswise(lines, tiling, operand, lanes):
                staging = staging._replace(crosswise=True)
            elif is_input and _skews(tiling, operand, staging):
                staging = staging._replace(skewed=True)
        twin = next((each for each in spare if each[0] == operand.size), None)
        if twin and not is_input:
            spare.remove(twin)
            staging = staging._replace(offset=twin[1])
        else:
            end += round_up(slots * operand.size + slots // (tiling.items * lanes) * padding, 16)
        if is_input and not lines.reduces and lanes == tiling.lanes and not per_line:
            spare.append((operand.size, staging.offset))
        stagings.append(staging)
    nests = tiling.by_runs and can_nest(lines) and tiling.items % inputs[0].unit == 0
    return _nested(lines, tiling, stagings) if nests else (stagings, end)


def _nested(lines: Lines, tiling: Tiling, stagings: list[Staging]) -> tuple[list[Staging], int]:
    """Put each run of the input at the end of the wider output's, which fills from its start."""
    x, y = (*lines.operands.inputs, *lines.operands.outputs)
    read, written = stagings
    gap, padding = tiling.items * (y.size - x.size), written.padding * y.size
    pitch = tiling.items * y.size + padding
    read = read._replace(offset=gap, padding=(gap + padding) // x.size)
    return [read, written._replace(offset=0)], pitch * tiling.threads


def start(lines: Lines, operand: Operand) -> int:
    """Return the offset of what is read at the first position."""
    return operand.offset + operand.shift * operand.stride(lines.axis)


def _padding(size: int, lanes: int, items: int) -> int:
    """Return the bytes after each run that spread a warp's runs over the banks."""
    row, run = lanes * size, items * lanes * size
    if run < 64 or run % 32:
        return 0
    return 16 if lanes == 1 else max(16, row) if row < 128 else row % 128


def _lies_crosswise(lines: Lines, tiling: Tiling, operand: Operand, lanes: int) -> bool:
    """Return whether rows that are shorter than a cache line go on along the outer side."""
    short = 1 < lanes == tiling.inner.size and lanes * operand.size < COLUMN_BYTES
    nearer = 0 < abs(operand.stride(tiling.outer.loop)) < abs(operand.stride(lines.axis))
    return short and nearer and tiling.outer.size > 1


def _skews(tiling: Tiling, operand: Operand, staging: Staging) -> bool:
    """Return whether an input's runs are dense, but would be loaded less than a word at a time."""
    dense = staging.direction == operand.numbers == 1 and not operand.shift
    has_room = staging.padding > 0 and tiling.items <= tiling.steps.size
    return tiling.by_runs and dense and has_room and staging.width * operand.size < 4


def _flat_width(lines: Lines, tiling: Tiling, operand: Operand) -> int:
    """Return the width of an access if the tile's rows follow each other in memory, or else 0."""
    lanes, columns = tiling.inner
    spans = 1 < lanes == columns.size <= tiling.threads and tiling.outer.size == 1
    dense = operand.numbers == operand.stride(columns) == 1 and operand.stride(lines.axis) == lanes
    if not (spans and dense) or operand.shift or lines.moves:
        return 0
    others = map(operand.stride, (tiling.outer.loop, *tiling.rest))
    return operand.width(operand.offset, tiling.items, *others)


def _access(
    lines: Lines, tiling: Tiling, operand: Operand, lanes: int, is_input: bool
) -> tuple[int, int]:
    """Return an operand's `Staging.direction` and `Staging.width`."""
    if tiling.general:
        return 0, 1
    fastest, numbers = tiling.inner if lanes > 1 else tiling.steps, operand.numbers
    stride = operand.stride(fastest.loop)
    direction = stride // numbers if abs(stride) == numbers else 0
    others = [side.loop for side in tiling[:3] if side is not fastest] + [*tiling.rest]
    multiples = [operand.stride(loop) for loop in others]
    along = fastest is tiling.steps
    in_order = direction == 1 or (direction, numbers) == (-1, 1)
    if not in_order or (along and (operand.shift or lines.moves)):
        return direction, operand.width(start(lines, operand), numbers, stride, *multiples)
    # An access may span several elements. Only the last tile falls back on single ones.
    multiples.append(numbers * fastest.size)
    if fastest.tiles == 1:
        multiples.append(numbers * (lines.readable if along and is_input else fastest.loop.size))
    return direction, operand.width(start(lines, operand) + (direction < 0), *multiples)

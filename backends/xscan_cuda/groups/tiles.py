"""The launch of a tile kernel whose lines are cut into segments: see `segments.cuh`."""

import struct
from collections.abc import Sequence

from xscan_cuda.fold import cost, tiling
from xscan_cuda.fold.launch import Pass, Program
from xscan_cuda.fold.tiled import Tiled
from xscan_cuda.fold.tiling import Lines, Side, Tiling
from xscan_cuda.groups.pipeline import Array, Pipeline, Stored, Work

MOST_STATE_WORDS = 16
_REGISTERS = 65536


def choose(
    pipeline: Pipeline, work: Work, span: int, items: int, column_bytes: int, buffers: int = 1
) -> Tiling | None:
    """Return the tiling of lines that are `span` long, or nothing if tiles do not suit them."""
    device, words = pipeline.device, cost.state_words(work.operator)
    static = buffers * tiling.THREADS * (4 * words + 12) + 2048
    room = (device.shared_bytes - static) // buffers
    # Padding adds up to a quarter.
    tile_bytes = min(tiling.TILE_BYTES * (2 if words > 1 else 1), room * 4 // 5)
    lines = _lines(pipeline, work, (), span, moves=True)
    threads = tiling.THREADS // buffers  # Or too few blocks would fit.
    chosen = tiling.fit(
        lines, tile_bytes, threads=threads, whole_runs=items, column_bytes=column_bytes
    )
    tiled = Tiled(lines, chosen, device)
    suits = words <= MOST_STATE_WORDS and tiled.fits and tiled.shared_bytes <= room
    return chosen if suits else None


def launch(
    pipeline: Pipeline,
    work: Work,
    chosen: Tiling,
    name: str,
    *,
    tiles: int,
    states: Sequence[Stored],
    others: Sequence[Array] = (),
    shape: bytes,
    registers: int,
    preamble: str = "",
    moves: bool = False,
    buffers: int = 1,
) -> None:
    """Append the kernel of `groups/<name>.cu`, with `tiles` tiles along each line.

    Its operands end with two arrays of states, and then the `others`.
    """
    extra, steps = [*(each.whole for each in states), *others], chosen.steps.size
    lines = _lines(pipeline, work, extra, tiles * steps, moves=moves)
    sized = _resized(chosen, _lines(pipeline, work, (), 1, moves=moves), lines)
    tiled = Tiled(lines, sized, pipeline.device)
    inputs, stagings = len(lines.operands.inputs), tiled.stagings
    last_input = max((each.offset for each in stagings[:inputs]), default=-1)
    own = (each.offset for each in stagings[inputs:] if each.offset > last_input)
    shared_bytes = tiled.shared_bytes + (buffers - 1) * min(own, default=tiled.shared_bytes)
    by_memory = pipeline.device.shared_bytes // (shared_bytes + 2048)
    min_blocks = max(min(_REGISTERS // (registers * sized.threads), by_memory, 6), 1)
    policy = tiled.policy()._replace(min_blocks=min_blocks, exclusive=False, chained=False)
    policy = policy._replace(lookahead=0 if moves else policy.lookahead, radix_bits=0)
    shape = tiled.shape() + struct.pack("2q", *(each.capacity for each in states)) + shape
    if buffers > 1:
        preamble += f"constexpr int TILE_BYTES = {tiled.shared_bytes};"
    program = Program(work.operator, lines.operands, stagings, pipeline.device, preamble)
    kernel = program.kernel(f"groups/{name}.cu", name, policy, len(shape), shared_bytes)
    pipeline.add(Pass(kernel, program.slots, sized.blocks, shape), f"{name} in {tiled}")


def _lines(
    pipeline: Pipeline, work: Work, extra: Sequence[Array], span: int, *, moves: bool
) -> Lines:
    arrays = [*work.inputs, *work.outputs, *extra]
    axis, *batch = pipeline.loops(arrays, span)
    accessors = tuple(each.accessor for each in arrays)
    return Lines(work.operator, accessors, axis, tuple(batch), work.length, moves=moves)


def _resized(chosen: Tiling, before: Lines, after: Lines) -> Tiling:
    """Return the same tiles over loops that have more operands, and another length."""
    loops = dict(zip(before.batch, after.batch, strict=True))
    once = after.axis._replace(size=1, strides=(0,) * len(after.accessors))
    outer, inner = (
        Side(size, loops.get(loop, once)) for size, loop in (chosen.outer, chosen.inner)
    )
    steps, rest = Side(chosen.steps.size, after.axis), tuple(loops[each] for each in chosen.rest)
    return chosen._replace(outer=outer, steps=steps, inner=inner, rest=rest)

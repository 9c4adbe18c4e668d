"""The launch of a tile kernel whose lines are cut into segments: see `segments.cuh`."""

from collections.abc import Sequence

from xscan_cuda.fold import cost, tiling
from xscan_cuda.fold.launch import Pass, Program
from xscan_cuda.fold.tiled import Tiled
from xscan_cuda.fold.tiling import Lines, Side, Tiling
from xscan_cuda.groups.pipeline import Array, Pipeline, Work

MOST_STATE_WORDS = 16
ITEMS = 32
"""The most in a run, whose flags are the bits of a word."""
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


def lay(
    pipeline: Pipeline,
    work: Work,
    chosen: Tiling,
    count: int,
    others: Sequence[Array] = (),
    *,
    moves: bool = False,
) -> Tiled:
    """Lay `count` tiles along each line. The operands end with the `others`."""
    lines = _lines(pipeline, work, others, count * chosen.steps.size, moves=moves)
    sized = _resized(chosen, _lines(pipeline, work, (), 1, moves=moves), lines)
    return Tiled(lines, sized, pipeline.device)


def launch(
    pipeline: Pipeline,
    tiled: Tiled,
    name: str,
    *,
    shape: bytes,
    registers: int,
    preamble: str,
    more_bytes: int = 0,
    prefetches: bool = True,
    zeroed: int = 0,
) -> None:
    """Append the kernel of `groups/<name>.cu`. In shared memory, `more_bytes` follow its tile."""
    lines, shared_bytes = tiled.lines, tiled.shared_bytes + more_bytes
    by_memory = pipeline.device.shared_bytes // (shared_bytes + 2048)
    min_blocks = max(min(_REGISTERS // (registers * tiled.tiling.threads), by_memory, 6), 1)
    policy = tiled.policy()._replace(min_blocks=min_blocks, exclusive=False, chained=False)
    policy = policy._replace(lookahead=policy.lookahead * prefetches)
    shape = tiled.shape() + shape
    program = Program(lines.operator, lines.operands, tiled.stagings, pipeline.device, preamble)
    kernel = program.kernel(f"groups/{name}.cu", name, policy, len(shape), shared_bytes)
    blocks = tiled.tiling.blocks
    pipeline.add(Pass(kernel, program.slots, blocks, shape, zeroed), f"{name} in {tiled}")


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

"""The launch of a kernel whose blocks each own a tile."""

import struct
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xscan.contract.rounding import round_up
from xscan_cuda.fold import cost
from xscan_cuda.fold.launch import Fold, Pass, Program
from xscan_cuda.fold.staging import stage, start
from xscan_cuda.fold.tiling import Lines, Tiling
from xscan_cuda.runtime import Device

MOST_STATE_WORDS, MOST_INSTRUCTIONS = 32, 256
"""`combine` is copied into a few dozen places, and several states are alive at once."""
MOST_OPERANDS = 64
LEAST_FILL, FEW_TILES = 1 / 16, 1024
"""Many short loops that do not merge leave a tile nearly empty, which only a few tiles may be."""
_REGISTERS, _STATIC_SHARED_BYTES = 65536, 48 * 1024
_COUNTER_BYTES, _FULL = 128, 0.9
_PREFETCHED_PART = 8
"""Of the L2 cache. Much more, and data is evicted before its block starts."""


class Policy(NamedTuple):
    """The constants of `scan.cu` and `reduce.cu`. `tiling.cuh` explains the tile's sides."""

    outer: int
    steps: int
    inner: int
    rank: int
    """The batch loops that a tile does not span."""
    threads: int
    min_blocks: int
    """How many blocks should share a multiprocessor, which caps their registers."""
    group: int
    """The items of a run that are read or written at once."""
    split: bool
    """Whether a line is longer than a tile."""
    joined: bool
    """Whether the tiles of such a line hand on their totals within the launch."""
    radix_bits: int
    lookahead: int
    """Whether a block may prefetch for a later one."""
    exclusive: bool
    chained: bool
    """Whether a run is folded onto its prefix, for one `combine` an element less."""


class Tiled:
    """One pass over tiles."""

    def __init__(self, lines: Lines, tiling: Tiling, device: Device) -> None:
        self.lines, self.tiling, self.device = lines, tiling, device
        self.stagings, self.shared_bytes = stage(lines, tiling)
        self.split = tiling.steps.tiles > 1
        self.joined = self.split and not (lines.leaves_states or tiling.walks)
        self.elements = prod(loop.size for loop in (lines.axis, *lines.batch))

    def __str__(self) -> str:
        outer, steps, inner = self.tiling[:3]
        return f"{self.tiling.blocks:,} tiles of {outer.size} x {steps.size} steps x {inner.size}"

    def alone(self, parameters: Sequence[int]) -> Fold:
        """Return the launch of a whole scan or reduction."""
        lines, tiling = self.lines, self.tiling
        sets = tiling.blocks // tiling.steps.tiles
        if not self.joined:
            how, scratch = ", in turn" * tiling.walks, 0
        elif lines.reduces:  # See `joining.cuh`.
            how, nodes = ", joined by the last", tiling.blocks * tiling.threads // tiling.runs
            scratch = round_up(4 * sets, 16) + nodes * lines.handed_on
        else:  # See `lookback.cuh`.
            how, nodes = ", joined by a tree in one pass", (tiling.blocks - sets) * tiling.lanes
            scratch = _COUNTER_BYTES + nodes * lines.handed_on
        return Fold([self.launch(scratch)], f"{self}{how}", parameters, scratch)

    @property
    def fits(self) -> bool:
        """Whether tiles suit the operator and the loops, and the device has room for them."""
        lines, tiling = self.lines, self.tiling
        # The totals of `earlier_runs`, and of the levels in `earlier_tiles`.
        peers = 32 // tiling.lanes if 32 % tiling.lanes == 0 else 1
        totals = tiling.threads // peers * (tiling.runs > 1)
        if self.joined and not lines.reduces:
            totals += (30 // self._radix_bits + 1) * tiling.lanes
        static = 4 * lines.state_words * totals + 64
        return (
            lines.state_words <= MOST_STATE_WORDS
            and cost.instructions(lines.operator.combine) <= MOST_INSTRUCTIONS
            and len(lines.operands.all) <= MOST_OPERANDS
            and (tiling.blocks - FEW_TILES) * tiling.slots * LEAST_FILL <= self.elements
            and static <= min(_STATIC_SHARED_BYTES, self.device.shared_bytes - self.shared_bytes)
        )

    def launch(self, zeroed: int = 0) -> Pass:
        """Return the launch of `scan.cu` or `reduce.cu`."""
        lines, shape = self.lines, self.shape()
        program = Program(lines.operator, lines.operands, self.stagings, self.device)
        name, policy = "reduce" if lines.reduces else "scan", self.policy()
        kernel = program.kernel(f"{name}/{name}.cu", name, policy, len(shape), self.shared_bytes)
        blocks = self.tiling.blocks // (self.tiling.steps.tiles if self.tiling.walks else 1)
        return Pass(kernel, program.slots, blocks, shape, zeroed)

    def shape(self) -> bytes:
        """Return the `Arguments` from `strides` on. Each `rest` has a spare member at its end."""
        lines, (outer, steps, inner, rest, *_) = self.lines, self.tiling
        loops = (outer.loop, lines.axis, inner.loop, *rest)
        wide: list[int] = []
        for operand in lines.operands.all:
            wide += start(lines, operand), *map(operand.stride, loops), 0
        wide += outer.loop.size, lines.axis.size, lines.readable, inner.loop.size
        counts = inner.tiles, steps.tiles, outer.tiles, *(loop.size for loop in rest), 0
        return struct.pack(f"{len(wide)}q{len(counts) + 1}I0q", *wide, *counts, self._lookahead())

    def policy(self) -> Policy:
        """Return the constants for a scan or a reduction."""
        lines, tiling, device = self.lines, self.tiling, self.device
        inputs, outputs, _ = lines.operands
        by_registers = _REGISTERS // (self._registers() * tiling.threads)
        by_memory = device.shared_bytes // (self.shared_bytes + 1024)
        # Chains start from the totals of the first walk, which whole lines in a run do not need.
        walks_twice = self.split or tiling.runs > 1
        operator = lines.operator
        # A sum, even with segments, is too cheap to gain what the totals' registers cost.
        gains = len(operator.state) > 1 and not cost.is_sum(operator)
        return Policy(
            outer=tiling.outer.size,
            steps=tiling.steps.size,
            inner=tiling.inner.size,
            rank=len(tiling.rest),
            threads=tiling.threads,
            min_blocks=max(min(by_registers, by_memory, 6), 1),
            group=min(tiling.items, 8, max(2, *(each.unit for each in inputs + outputs))),
            split=self.split,
            joined=self.joined,
            radix_bits=self._radix_bits,
            lookahead=not (tiling.general or tiling.walks),
            exclusive=lines.exclusive,
            chained=gains and (walks_twice or tiling.items <= 16),
        )

    def _lookahead(self) -> int:
        """Return how many tiles further on to prefetch: fewer, for full ones that never wait."""
        fill = self.elements / (self.tiling.blocks * self.tiling.slots)
        waits = self.split or self.lines.reduces or fill < _FULL
        ahead = self.device.cache_bytes // _PREFETCHED_PART // (1 if waits else 2)
        return int(ahead / max(self.shared_bytes * fill, 1))

    @property
    def _radix_bits(self) -> int:
        """A thread reads up to four nodes of a level, or seven where it has a lane to itself."""
        return 5 if self.tiling.lanes <= 4 else 4 if self.tiling.lanes == 8 else 3

    def _registers(self) -> int:
        """Return about how many registers a thread needs."""
        words = self.lines.state_words
        registers = min(28 + 12 * words, 56 + 4 * words)
        if self.lines.reduces and not self.joined:
            registers = 28 + 4 * words
        for operand, staging in zip(self.lines.operands.inputs, self.stagings, strict=False):
            size = staging.width * operand.itemsize
            mirrored = staging.direction < 0 and staging.width > operand.numbers
            skewed = staging.skewed and self.device.architecture >= 80
            if (size < 4 and not skewed) or mirrored:  # Such a tile passes through registers.
                accesses = self.tiling.items * operand.numbers // staging.width
                registers = max(registers, 16 + accesses * max(size // 4, 1))
        return registers

"""A vector's worth of runs, inside a kernel: where each lane is, and what it reads and writes.

States lie in rows on the stack and long graphs are called, so a kernel hardly grows with its
operator.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import real_parts
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.ir import (
    BYTE,
    POINTER,
    WORD,
    Function,
    Type,
    Value,
    Variable,
    access,
    rows,
    stages,
)
from xscan_numpy.ir.rows import Row

_BYTES_AHEAD, _MOST_STEPS_AHEAD = 512, 16
"""How far each lane prefetches. Rows of a table may all want the same few places in the cache."""


class Block(NamedTuple):
    """Numbers that are neighbours in memory."""

    role: str
    """`inputs`, `outputs`, `seeds` or `carries`."""
    members: tuple[int, ...]
    """Which of that role's real numbers they are, from the lowest address up."""
    shift: int
    is_position: bool


class Variant(NamedTuple):
    """All that a kernel's code depends on."""

    body: Callable[["Lanes"], None]
    operator: Operator
    lanes: int
    blocks: tuple[Block, ...]
    depth: int
    """The steps that are read or written at once: 1, or a multiple of `lanes`."""
    exclusive: bool = False

    def write(self, f: Function) -> None:
        """Write the kernel."""
        with f.loop(*f.parameters[1:3]) as task:
            self.body(Lanes(self, task))


class Lanes:
    """One task. Its runs go from the positions `start` to before `stop`."""

    def __init__(self, variant: Variant, task: Value) -> None:
        self.f, self.variant, self.operator = task.function, variant, variant.operator
        self._buffers, count = self.f.parameters[0], len(variant.blocks)
        self._parameters = self._buffers.offset(count, WORD)
        table = self._parameters.offset(
            stages.parameter_offsets(self.operator.parameters)[-1], BYTE
        )
        runs, self.run, length, self.readable, rank = (_word(table, at) for at in range(5))
        offsets, self._strides, grid = (table.offset(5 + count * at, WORD) for at in range(3))
        self._numbers = grid.offset(rank * (count + 2), WORD)
        self._vector = Type("int64", variant.lanes)
        self._origins = self.f.stack(self._vector, count + 1)
        """For each block the lanes' addresses at position zero, and then their first positions."""
        numbers = self.f.vector("int64", range(variant.lanes)) + task * variant.lanes
        self.start = self._locate(numbers.at_most(runs - 1), offsets, grid, rank)
        self.stop = (numbers < runs).where((self.start + self.run).at_most(length), self.start)

    def number(self, at: int) -> Value:
        """Return one of `Pass.numbers`."""
        return _word(self._numbers, at)

    def row(self, dtypes: tuple[str, ...], count: int = 1) -> Row:
        """Make room for some rows."""
        return Row.on_stack(self.f, real_parts(dtypes), self.variant.lanes, count)

    def apply(
        self, name: str, arguments: list[Row], out: Row, wanted: frozenset[int] | None = None
    ) -> Row:
        """Evaluate the operator's graph of that name into `out`, which overlaps no argument."""
        graph, types = getattr(self.operator, name), self.operator.parameters
        stages.apply(name, graph, types, self._parameters, arguments, out, wanted)
        return out

    def lifted(self, inputs: Row, out: Row) -> Row:
        """Return the inputs' states, in `out` unless they are the inputs themselves."""
        return inputs if stages.copies(self.operator.lift) else self.apply("lift", [inputs], out)

    @contextmanager
    def steps(
        self,
        count: Value,
        position: Callable[[Value], Value],
        written: tuple[Value, Value, Value] | None = None,
    ) -> Iterator[tuple[Value, Row, Row]]:
        """Visit each step, with its inputs and room for its outputs.

        Args:
            count: The number of steps.
            position: Says where each lane reads at a step. It may jump at multiples of the depth.
            written: Where the first step's outputs go, and the range of those that are stored.
        """
        f, depth = self.f, self.variant.depth
        inputs, outputs = (
            self.row(x, depth) for x in (self.operator.inputs, self.operator.outputs)
        )
        with f.loop(0, count, depth) as first:
            with f.when(self.readable > 0):
                self._move("inputs", inputs, position(first), f.word(0), self.readable, depth)
            ahead = self._ahead("inputs", inputs, position(first))
            ahead += self._ahead("outputs", outputs, written[0] + first) if written else []
            with f.loop(0, (count - first).at_most(depth)) as step:
                for addresses, byte in ahead:
                    lane = step / (depth // self.variant.lanes)
                    access.prefetch(addresses.offset(lane, WORD).load(POINTER).offset(byte, BYTE))
                yield first + step, inputs.later(step), outputs.later(step)
            if written:
                self._move("outputs", outputs, written[0] + first, *written[1:], depth)

    def read(self, role: str, row: Row) -> Row:
        """Read the seeds or the carries."""
        self._move(role, row, self.start.like(0), self.f.word(0), self.f.word(1), 1)
        return row

    def write(self, row: Row, position: Value, low: Value, high: Value) -> None:
        """Write the outputs of the lanes whose position is in a range."""
        self._move("outputs", row, position, low, high, 1)

    def _locate(self, numbers: Value, offsets: Value, grid: Value, rank: Value) -> Value:
        """Fill `_origins` for the runs with these numbers, and return their first positions."""
        f, count = self.f, len(self.variant.blocks)
        with f.loop(0, count) as at:
            origin = _word(self._buffers, at) + _word(offsets, at)
            self._origin(at).store(origin.spread(numbers.lanes))
        self._origin(count).store(numbers.like(0))
        left = Variable(numbers)
        with f.loop(0, rank) as level:
            loop, (number,) = grid.offset(level * (count + 2), WORD), left.get()
            quotient = number / _word(loop, 0)
            index = number - quotient * _word(loop, 0)
            left.set(quotient)
            with f.loop(0, count + 1) as at:
                origin = self._origin(at)
                origin.store(origin.load(self._vector) + index * _word(loop, at + 1))
        return self._origin(count).load(self._vector)

    def _origin(self, at: Value | int) -> Value:
        return self._origins.offset(at, self._vector)

    def _ahead(self, role: str, row: Row, position: Value) -> list[tuple[Value, int]]:
        """Return tables of each lane's later addresses, with offsets, if steps move together.

        Each step asks for one lane's. All at once, they would stall the processor.
        """
        depth, found = self.variant.depth, []
        for at, block in enumerate(self.variant.blocks):
            if block.role == role and depth > 1 and not block.is_position:
                size = len(block.members) * ITEMSIZE[row.dtypes[block.members[0]]]
                later = (position + ceil_div(_BYTES_AHEAD, size)) * _word(self._strides, at)
                table = self.f.stack(self._vector)
                table.store(self._origin(at).load(self._vector) + later)
                found += [(table, byte) for byte in range(0, size * depth, CACHE_LINE)]
        return found

    def _move(
        self, role: str, row: Row, position: Value, low: Value, high: Value, depth: int
    ) -> None:
        for at, block in enumerate(self.variant.blocks):
            if block.role == role:
                self._move_block(at, row, position + block.shift, low, high, depth)

    def _move_block(
        self, at: int, row: Row, position: Value, low: Value, high: Value, depth: int
    ) -> None:
        """Move `depth` steps. A lane out of range reads the nearest end, or writes on the stack."""
        f, block, stride = self.f, self.variant.blocks[at], _word(self._strides, at)
        dtype, storing = row.dtypes[block.members[0]], block.role == "outputs"
        size = len(block.members) * ITEMSIZE[dtype]

        def move(position: Value, steps: int, lowest: Value | int, vectors: list[Value]) -> None:
            inside = position.at_most(high - steps).at_least(low)
            addresses = self._origin(at).load(self._vector) + (inside + lowest) * stride
            if block.is_position:
                vectors[0].store(addresses)
                return
            if block.role in ("inputs", "outputs") and steps == 1:
                ahead = min(ceil_div(_BYTES_AHEAD, size), _MOST_STEPS_AHEAD)
                rows.prefetch(addresses + stride * ahead, size)
            if storing:
                nowhere = f.stack(BYTE, size * steps).convert("ptrtoint", "int64")
                fits = (position >= low) & (position + steps <= high)
                addresses = fits.where(addresses, nowhere)
            rows.move(access.stored(dtype).dtype, addresses, vectors, storing)

        def singly() -> None:
            with f.loop(0, depth) as step:
                move(position + step, 1, 0, [row.later(step)[member] for member in block.members])

        def at_once() -> None:
            lowest = (stride < 0).where(f.word(depth - 1), 0)
            steps = [row.later(lowest ^ step) for step in range(depth)]
            move(position, depth, lowest, [x[member] for x in steps for member in block.members])

        def side_by_side() -> None:
            kind = access.stored(dtype, lanes)
            with f.loop(0, depth) as step:
                place = addresses.lane(0).convert("inttoptr", "pointer").offset(step * stride, BYTE)
                for end in 0, lanes * size - 1:
                    access.prefetch(place.offset(stride * _MOST_STEPS_AHEAD + end, BYTE))
                vector = row.later(step)[block.members[0]]
                source, target = (vector, place) if storing else (place, vector)
                target.store(source.load(kind))

        def apart() -> None:
            if depth == 1:
                singly()
                return
            ragged = ~whole & (position < high) & (position + depth > low)
            dense = (stride.equals(size) | stride.equals(-size)) & ~ragged.any()
            f.either(dense if storing else dense & (high >= depth), at_once, singly)

        lanes, whole = position.lanes, (position >= low) & (position + depth <= high)
        if block.is_position:
            singly()
        elif len(block.members) > 1:
            apart()
        else:
            addresses = self._origin(at).load(self._vector) + position * stride
            neighbours = addresses.lane(0) + f.vector("int64", range(0, lanes * size, size))
            f.either((~whole | addresses.differs(neighbours)).any(), apart, side_by_side)


def _word(words: Value, at: Value | int) -> Value:
    return words.offset(at, WORD).load(WORD)

"""What a kernel does with a vector's worth of runs.

States lie in rows on the stack and the graphs are called, so this code hardly grows with the
operator.
"""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators import Graph, Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import real_parts
from xscan_numpy.fold.states import needed_members
from xscan_numpy.ir import BYTE, WORD, Function, Type, Value, Variable
from xscan_numpy.runs import graphs, rows
from xscan_numpy.runs.rows import Row

_BYTES_AHEAD = 512
"""How far each lane prefetches."""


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

    kind: str
    """`scan`, `reduce` or `map`."""
    operator: Operator
    lanes: int
    blocks: tuple[Block, ...]
    exclusive: bool = False

    def write(self, f: Function) -> None:
        """Write the kernel."""
        kernel = _Kernel(f, self)
        with f.loop(*f.parameters[1:3]) as task:
            kernel.write_task(task)


class _Kernel:
    """Reads the arguments that `Pass.table` describes."""

    def __init__(self, f: Function, variant: Variant) -> None:
        self.f, self.variant, self.operator = f, variant, variant.operator
        self.lanes, self.vector, blocks = (
            variant.lanes,
            Type("int64", variant.lanes),
            variant.blocks,
        )
        self.buffers = f.parameters[0]
        self.parameters = self.buffers.offset(len(blocks), WORD)
        table = self.parameters.offset(graphs.parameter_offsets(self.operator.parameters)[-1], BYTE)
        self.runs, self.run, self.length, self.readable, self.rank = (
            _word(table, at) for at in range(5)
        )
        self.offsets, self.strides, self.grid = (
            table.offset(5 + len(blocks) * at, WORD) for at in range(3)
        )
        self.origins = f.stack(self.vector, len(blocks) + 1)
        """For each block the lanes' addresses at position zero, and then their first positions."""
        operator = self.operator
        self.inputs, self.own, self.state, self.spare, self.outputs, self.empty, self.seeds = (
            Row.of_zeros(f, real_parts(dtypes), self.lanes)
            for dtypes in (
                *(operator.inputs, *[operator.state] * 3, *[operator.outputs] * 2),
                operator.seed.arguments if operator.seed else (),
            )
        )

    def write_task(self, task: Value) -> None:
        f, kind, operator = self.f, self.variant.kind, self.operator
        numbers = f.vector("int64", range(self.lanes)) + task * self.lanes
        start = self._locate(numbers.at_most(self.runs - 1))
        stop = (numbers < self.runs).where((start + self.run).at_most(self.length), start)
        fresh = self._carry_in(start)
        if self.variant.exclusive and operator.empty:
            self._apply("empty", operator.empty, [], self.empty)
        pointers = Variable(self.state.pointer, self.spare.pointer)
        with f.loop(0, self.run) as step:
            state, following = (Row(x, self.state.dtypes, self.lanes) for x in pointers.get())
            pointers.set(following.pointer, state.pointer)
            position, opens = start + step, step.equals(0) & _any(fresh)
            with f.when(self.readable > 0):
                self._read("inputs", self.inputs, position)
            own = self._apply("lift", operator.lift, [self.inputs], self.own)
            if kind == "map":
                following = own
            else:
                wanted = needed_members(operator) if kind == "scan" else None
                self._apply("combine", operator.combine, [state, own], following, wanted)
                with f.when(opens):
                    following.take(own, fresh)
            if self.variant.exclusive:
                outputs = self._finish(state)
                if operator.empty:
                    with f.when(opens):
                        outputs.take(self.empty, fresh)
                self._write(outputs, position, position < stop)
            elif kind != "reduce":
                self._write(self._finish(following), position, position < stop)
            else:
                ends = stop.equals(position + 1)
                with f.when(_any(ends)):
                    self._write(self._finish(following), position, ends)

    def _locate(self, numbers: Value) -> Value:
        """Fill `origins` for the runs with these numbers, and return their first positions."""
        f, count = self.f, len(self.variant.blocks)
        with f.loop(0, count) as at:
            origin = _word(self.buffers, at) + _word(self.offsets, at)
            self.origins.offset(at, self.vector).store(origin.spread(self.lanes))
        self.origins.offset(count, self.vector).store(numbers.like(0))
        left = Variable(numbers)
        with f.loop(0, self.rank) as level:
            loop, (number,) = self.grid.offset(level * (count + 2), WORD), left.get()
            quotient = number / _word(loop, 0)
            index = number - quotient * _word(loop, 0)
            left.set(quotient)
            with f.loop(0, count + 1) as at:
                origin = self.origins.offset(at, self.vector)
                origin.store(origin.load(self.vector) + index * _word(loop, at + 1))
        return self.origins.offset(count, self.vector).load(self.vector)

    def _carry_in(self, start: Value) -> Value:
        """Fill `state` with what came before each run. Return the lanes for which nothing did."""
        seed, first = self.operator.seed, start.equals(0)
        if self.variant.kind != "scan":
            return first.like(True)
        self._read("carries", self.state, start.like(0))
        if seed is None:
            return first
        self._read("seeds", self.seeds, start.like(0))
        self.state.take(self._apply("seed", seed, [self.seeds], self.spare), first)
        return first.like(False)

    def _finish(self, state: Row) -> Row:
        if self.variant.exclusive and self.operator.emit:
            return self._apply("emit", self.operator.emit, [state, self.inputs], self.outputs)
        return self._apply("finish", self.operator.finish, [state], self.outputs)

    def _apply(
        self,
        name: str,
        graph: Graph,
        arguments: list[Row],
        out: Row,
        wanted: frozenset[int] | None = None,
    ) -> Row:
        parameters = self.operator.parameters
        return graphs.apply(name, graph, parameters, self.parameters, arguments, out, wanted)

    def _read(self, role: str, row: Row, position: Value) -> None:
        """A lane that is past an end reads that end instead."""
        for at, block in enumerate(self.variant.blocks):
            if block.role == role:
                inside = (position + block.shift).at_most(self.readable - 1).at_least(0)
                addresses = self._addresses(at, inside, row, streams=role == "inputs")
                if block.is_position:
                    row[block.members[0]].store(addresses)
                else:
                    row.move(block.members, addresses, storing=False)

    def _write(self, row: Row, position: Value, mask: Value) -> None:
        """A lane that has nothing to write does so on the stack."""
        nowhere = self.f.stack(WORD, len(row.dtypes)).convert("ptrtoint", "int64")
        for at, block in enumerate(self.variant.blocks):
            if block.role == "outputs":
                addresses = self._addresses(at, position, row, self.variant.kind != "reduce")
                row.move(block.members, mask.where(addresses, nowhere), storing=True)

    def _addresses(self, at: int, position: Value, row: Row, streams: bool) -> Value:
        block, stride = self.variant.blocks[at], _word(self.strides, at)
        addresses = self.origins.offset(at, self.vector).load(self.vector) + position * stride
        if streams and not block.is_position:
            size = len(block.members) * ITEMSIZE[row.dtypes[block.members[0]]]
            rows.prefetch(addresses + stride * ceil_div(_BYTES_AHEAD, size), size)
        return addresses


def _word(words: Value, at: Value | int) -> Value:
    return words.offset(at, WORD).load(WORD)


def _any(mask: Value) -> Value:
    return mask.function.external(f"llvm.vector.reduce.or.{mask.type.suffix}", Type("bool"), mask)

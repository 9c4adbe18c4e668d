"""How a kernel finds its tiles, and moves about in them.

A tile is one task: some lines, a piece of the axis and, in a reduction, some repeats of the axis.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from xscan.operators import DType, Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import real_parts
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.ir import BYTE, POINTER, WORD, Function, Type, Value, Variable, access, stages

FAR = 64
"""Stands for any step at which each lane has to be moved by itself."""
RUN = 8
"""The vectors that a reduction combines before the result joins a total."""

_AHEAD_IN_A_STREAM, _AHEAD_IN_A_BLOCK = 32, 128
"""How many vectors ahead to prefetch: where they are read in order, and where in short loops."""


class Variant(NamedTuple):
    """All that a kernel's code depends on: no size, and of the strides only `steps`.

    The accessors are the inputs, the outputs and the seeds, and then the carries if there are any.
    """

    body: Callable[["Tile"], None]
    operator: Operator
    reduces: bool
    across: bool
    """Whether a vector's lanes are different lines, rather than neighbours along the axis."""
    lanes: int
    positions: tuple[bool, ...]
    """For each accessor, whether it is a `Position`."""
    shifts: tuple[int, ...]
    steps: tuple[int, ...] = ()
    """For each of the `streams`, the stride between lanes: small or `FAR`. Empty if any will do."""
    exclusive: bool = False
    carried: bool = False
    """Whether pieces after the first start from a state that an earlier pass has stored."""
    cached: bool = False
    """Whether a reduction's input fits the last cache, so that instructions set its pace."""
    extras: tuple[DType, ...] = ()
    """Of further arrays, which take the place of seeds."""
    depth: int = 1
    """The neighbours along the axis that each lane takes at once, if their order matters."""
    gathers: bool = False
    """Whether vectors lie across lines whose own elements are closer together than the lines."""

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """The stored type of each accessor."""
        operator = self.operator
        seeds = operator.seed.arguments if operator.seed else self.extras
        return operator.inputs + operator.outputs + seeds + operator.state * self.carried

    @property
    def streams(self) -> list[int]:
        """The arrays that are read or written at every element."""
        return streams(self.operator, self.reduces, self.positions)

    def is_apart(self, at: int) -> bool:
        """Return whether an accessor is known to have gaps between the lanes of a vector."""
        return dict(zip(self.streams, self.steps, strict=False)).get(at, 1) > 1

    def write(self, f: Function) -> None:
        """Write the kernel."""
        words, start, stop, _ = f.parameters
        arguments = _Arguments(f, self, words)
        with f.loop(start, stop) as task:
            self.body(arguments.tile(task))


def streams(operator: Operator, reduces: bool, positions: tuple[bool, ...]) -> list[int]:
    """Return `Variant.streams`."""
    count = len(operator.inputs) + (0 if reduces else len(operator.finish.results))
    return [at for at in range(count) if not positions[at]]


class Span(NamedTuple):
    """A tile's share of a split."""

    start: Value
    size: Value
    strides: list[Value]
    """For each accessor, and last for the position along the axis."""


class Cursor(NamedTuple):
    """A place in every accessor, in elements from its buffer's address."""

    variant: Variant
    buffers: list[Value]
    offsets: list[Value]
    """The last is the position along the axis."""
    axis: Span
    readable: Value
    """How many positions of the inputs exist."""
    ahead: list[Value]
    """From there to what the kernel will want soon."""

    def moved(self, span: Span, turns: Value) -> "Cursor":
        """Return the place some turns further along a loop."""
        steps = zip(self.offsets, span.strides, strict=True)
        return self._replace(offsets=[offset + turns * stride for offset, stride in steps])

    def read(self, accessors: range, span: Span, count: Value, lanes: int) -> list[Value]:
        """Read `count` elements of some accessors along a loop. With no lanes, read one scalar."""
        values = []
        for at in accessors:
            dtype, stride = self.variant.dtypes[at], span.strides[at]
            if self.variant.positions[at]:
                ramp = count.function.vector("int64", range(lanes)) if lanes else 0
                values.append(self.offsets[at] + stride * ramp)
            elif self.variant.shifts[at]:
                values += self._read_shifted(at, stride, count, lanes)
            elif lanes:
                apart = self.variant.is_apart(at)
                values += access.load(self.pointer(at), dtype, stride, count, lanes, apart=apart)
            else:
                values += access.load_one(self.pointer(at), dtype)
        return values

    def write(self, accessors: range, span: Span, count: Value, values: list[Value]) -> None:
        """Write what `read` would read."""
        remaining = iter(values)
        for at in accessors:
            dtype = self.variant.dtypes[at]
            own = [next(remaining) for _ in real_parts([dtype])]
            if own[0].lanes:
                apart = self.variant.is_apart(at)
                access.store(self.pointer(at), dtype, span.strides[at], count, own, apart=apart)
            else:
                access.store_one(self.pointer(at), dtype, own)

    @property
    def left(self) -> Value:
        """How many positions of the inputs exist from here on."""
        return self.readable - self.offsets[-1]

    def prefetch(self, number: int = 0) -> None:
        """Ask for what the kernel will want soon. Neighbours in a cache line may be numbered."""
        variant, here = self.variant, self
        if variant.gathers:  # A vector's lines are asked for in the order of memory.
            here = self.moved(self.axis, self.offsets[-1] * (variant.lanes - 1))
        elif variant.cached and variant.across:  # The processor does better by itself.
            return
        for at, step in zip_longest(variant.streams, variant.steps, fillvalue=FAR):
            size = abs(step) * variant.lanes * ITEMSIZE[variant.dtypes[at]]
            if not variant.cached or number * size % CACHE_LINE < size:
                later = here.pointer(at).offset(self.ahead[at], access.stored(variant.dtypes[at]))
                access.prefetch(later, 1 if variant.cached and not variant.across else 2)

    def _read_shifted(self, at: int, stride: Value, count: Value, lanes: int) -> list[Value]:
        """Read the neighbours along the axis, and nothing past its ends."""
        dtype, shift, position = self.variant.dtypes[at], self.variant.shifts[at], self.offsets[-1]
        exists = position > 0 if shift < 0 else self.left > 1

        def load(by: Value | int, count: Value) -> list[Value]:
            pointer = self.pointer(at).offset(self.axis.strides[at] * by, access.stored(dtype))
            return access.load(
                pointer, dtype, stride, count, lanes, apart=self.variant.is_apart(at)
            )

        if self.variant.across:
            return load(exists.where(position.like(shift), 0), count)
        if shift > 0:
            return load(1, count.at_most(self.left - 1).at_least(0))
        moved_up = [0, *range(lanes - 1)]
        return count.function.either(
            exists, lambda: load(-1, count), lambda: [x.shuffle(moved_up) for x in load(0, count)]
        )

    def pointer(self, at: int) -> Value:
        """Return the address in one accessor."""
        element = access.stored(self.variant.dtypes[at])
        return self.buffers[at].offset(self.offsets[at], element)


class Tile(NamedTuple):
    """One task, inside the kernel."""

    corner: Cursor
    lines: Span
    axis: Span
    repeats: Span
    parameters: Value
    numbers: Value
    """Both point into the arguments."""

    def number(self, at: int) -> Value:
        """Return one of `Pass.numbers`."""
        return self.numbers.offset(at, WORD).load(WORD)


class _Arguments:
    """Reads a kernel's arguments."""

    def __init__(self, f: Function, variant: Variant, words: Value) -> None:
        self._f, self._variant, self._next = f, variant, words
        accessors = len(variant.dtypes)
        self._buffers = self._take(accessors, POINTER)
        self._parameters = self._next
        size = stages.parameter_offsets(variant.operator.parameters)[-1]
        self._next = self._next.offset(size, BYTE)
        self._offsets = self._take(accessors)
        self._splits = [self._take(2 + accessors) for _ in range(3)]
        for at, step in zip(variant.streams, variant.steps, strict=False):
            if step != FAR:
                self._splits[0 if variant.across else 1][2 + at] = f.word(step)
        self._readable, self._rank = self._take(2)

    def tile(self, task: Value) -> Tile:
        """Find a task's tile."""
        f, accessors = self._f, len(self._offsets)
        sums, left = Variable(*self._offsets, *[f.word(0)] * 3), Variable(task)
        with f.loop(0, self._rank) as level:
            row = self._next.offset(level * (accessors + 4), WORD)
            size, *strides = (row.offset(i, WORD).load(WORD) for i in range(accessors + 4))
            (number,) = left.get()
            quotient = number / size
            left.set(quotient)
            index = number - quotient * size
            sums.set(*(a + index * b for a, b in zip(sums.get(), strides, strict=True)))
        totals = sums.get()
        spans = zip(totals[accessors:], self._splits, (0, 1, 0), strict=True)
        lines, axis, repeats = (
            Span(start, (size - start).at_most(step), [*strides, f.word(along)])
            for start, (size, step, *strides), along in spans
        )
        offsets, ahead = [*totals[:accessors], axis.start], self._ahead(lines, axis, repeats)
        numbers = self._next.offset(self._rank * (accessors + 4), WORD)
        corner = Cursor(self._variant, self._buffers, offsets, axis, self._readable, ahead)
        return Tile(corner, lines, axis, repeats, self._parameters, numbers)

    def _ahead(self, lines: Span, axis: Span, repeats: Span) -> list[Value]:
        """Look some vectors ahead: down the axis, or to its later turns if it is short."""
        variant = self._variant
        if variant.extras and not variant.across:
            return [stride * (_AHEAD_IN_A_STREAM * variant.lanes) for stride in axis.strides]
        near, elements = _AHEAD_IN_A_STREAM * variant.lanes, _AHEAD_IN_A_BLOCK * variant.lanes
        if variant.gathers:
            return [stride * lines.size for stride in lines.strides]
        if variant.across:
            rows = ((lines.size + (elements - 1)) / lines.size).at_least(
                RUN if variant.reduces else 1
            )
            # A wide tile of a few rows is read as that many streams.
            streams = (lines.size >= near) & (axis.size <= rows)
            pairs = zip(lines.strides, axis.strides, strict=True)
            return [streams.where(near * over, rows * down) for over, down in pairs]
        later = (axis.size + (elements - 1)) / axis.size
        pairs = zip(repeats.strides, lines.strides, strict=True)
        turns = [(repeats.size > 1).where(*pair) for pair in pairs]
        strides = zip(turns, axis.strides, strict=True)
        return [(later > 1).where(later * over, near * down) for over, down in strides]

    def _take(self, count: int, kind: Type = WORD) -> list[Value]:
        words = [self._next.offset(number, WORD).load(kind) for number in range(count)]
        self._next = self._next.offset(count, WORD)
        return words

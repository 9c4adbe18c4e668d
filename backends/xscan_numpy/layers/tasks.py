"""Which tokens and columns a task has, and where they lie in the operands."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xscan_numpy.ir import Value
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Partition, Sizes
from xscan_numpy.layers.views import Index, View, clear, copy


class Strip(NamedTuple):
    """Some columns of one head. In a tile, zeros fill them up to the strips' width."""

    number: Value
    """Within its task."""
    head: Value
    column: Value
    channel: Value
    """The first column, counted across all heads."""
    columns: Value
    width: Value

    def of(self, array: View) -> View:
        """Pick the strip from rows of heads, or from rows of channels."""
        if len(array.strides) == 2:
            return array[:, self.channel :]
        return array[:, self.head, self.column :]

    def arrays(self, s: Scope, chunk: "Chunk", *names: str) -> list[View]:
        """Pick a chunk of the strip from each of these that is given."""
        return [self.of(chunk.of(s[name])) for name in names if name in s]

    def read(self, tile: View, array: View, rows: Index) -> None:
        """Copy the strip of some rows into a tile."""
        with tile.function.when(self.columns < self.width):
            clear(tile, rows, self.width)
        copy(tile, self.of(array), rows, self.columns)

    def write(self, array: View, tile: View, rows: Index) -> None:
        """Copy a tile into the strip of some rows."""
        copy(self.of(array), tile, rows, self.columns)


class Task(NamedTuple):
    """Some strips of one group, and one window of one sequence."""

    row: Value
    """Of the states."""
    batch: Value
    group: Value
    block: Value
    first_strip: Value
    strips: Value
    begin: Value
    end: Value
    is_first: Value
    is_last: Value
    exists: Value
    """False if the sequence ended in an earlier window, or a step has no slot in the pool."""


@dataclass(frozen=True)
class Chunk:
    """At least one of a task's tokens."""

    task: Task
    token: Value
    count: Value

    def of(self, array: View) -> View:
        """Pick the tokens from an array that starts with the batch and the length."""
        return array[self.task.batch, self.token :]

    def shared(self, array: View) -> View:
        """Pick the tokens and the group."""
        return self.of(array)[:, self.task.group]

    def following(self) -> "Chunk":
        """Return as many tokens after these. They may not exist, so they are only to prefetch."""
        return Chunk(self.task, self.token + self.count, self.count)

    def preceding(self) -> "Chunk":
        """Likewise return those before."""
        return Chunk(self.task, self.token - self.count, self.count)


def declare_tasks(frame: Frame, sizes: Sizes, split: Partition) -> None:
    """Add the numbers that this module reads."""
    frame.numbers(L=sizes.length, P=sizes.P, N=sizes.N, groups=sizes.groups, states=sizes.states)
    frame.numbers(width=sizes.width, head_strips=sizes.head_strips, group_strips=sizes.group_strips)
    frame.numbers(task_strips=split.strips, blocks=split.blocks)
    frame.numbers(chunk_tokens=sizes.chunk, window_tokens=split.window)


def find_task(s: Scope, number: Value) -> Task:
    """Decode a task's number. It is in bounds whatever the offsets and indices hold."""
    blocks, groups, length = s.number("blocks"), s.number("groups"), s.number("L")
    line = number / blocks
    row = line / groups
    block, group = number - line * blocks, line - row * groups
    batch, start, stop = row, s.function.word(0), length
    if "cu_seqlens" in s:
        batch, offsets = s.function.word(0), s["cu_seqlens"]
        start = offsets[row].load(dtype="int64").at_least(0).at_most(length)
        stop = offsets[row + 1].load(dtype="int64").at_least(start).at_most(length)
    most, group_strips, window = map(s.number, ("task_strips", "group_strips", "window_tokens"))
    begin, is_first = start + s.window * window, s.window.equals(0)
    end, exists = (begin + window).at_most(stop), is_first | (begin < stop)
    if "state_indices" in s:
        row = s["state_indices"][batch].load(dtype="int64")
        exists = (row >= 0) & (row < s.number("states"))
    return Task(
        *(row, batch, group, block),
        first_strip=group * group_strips + block * most,
        strips=(group_strips - block * most).at_most(most),
        begin=begin,
        end=end,
        is_first=is_first,
        is_last=end.equals(stop),
        exists=exists,
    )


def chunk_at(s: Scope, task: Task, number: Index) -> Chunk:
    """Return one of a task's chunks."""
    most = s.number("chunk_tokens")
    token = task.begin + most * number
    return Chunk(task, token, (task.end - token).at_most(most))


def chunk_count(s: Scope, task: Task) -> Value:
    """Return how many chunks a task has."""
    most = s.number("chunk_tokens")
    return (task.end - task.begin + most - 1) / most


@contextmanager
def strips(s: Scope, task: Task) -> Iterator[Strip]:
    """Visit a task's strips."""
    P, width, head_strips = map(s.number, ("P", "width", "head_strips"))
    with s.function.loop(0, task.strips) as number:
        head = (task.first_strip + number) / head_strips
        column = (task.first_strip + number - head * head_strips) * width
        yield Strip(number, head, column, head * P + column, (P - column).at_most(width), width)

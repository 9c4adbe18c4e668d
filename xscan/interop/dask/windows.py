"""Reductions over a sliding window, of any size against that of the chunks.

A block of outputs reads the elements that its windows cover. If they are long, all of them share a
middle, and one state stands in for that: so a task reads about three chunks whatever the size.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xscan.contract import Array, ByWindow, GroupProblem, View
from xscan.interop.dask.chunks import Argument, Block, Span, chunks_of, unknown_size
from xscan.interop.dask.folds import Fold, replaced
from xscan.interop.dask.passes import Pass, State, along
from xscan.interop.dask.stages import Stages
from xscan.interop.dask.tasks import Join, Key, Tasks


def reduce(tasks: Tasks, problem: GroupProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a reduction by a window."""
    fold, axis, by = Fold(tasks, problem, operands), problem.axis, problem.by
    assert isinstance(by, ByWindow)
    if fold.grid[axis][0].size is None:
        raise unknown_size("a Window")
    edges = [span.start for span in fold.grid[axis]] + [problem.shape[axis]]
    reaches = [_Reach.of(by, edges, *ends) for ends in pairwise(edges)]
    spanning = {x.slot: x.shape[axis] != 1 for x in fold.problem.inputs if isinstance(x, View)}
    roller = _Roller(Stages.of(fold), fold.joiner((axis,)), axis, by, tuple(spanning.values()))
    totaller = fold.totaller((axis,))

    def line(corner: Block) -> Iterator[Key]:
        def arguments(span: Span) -> list[Argument]:
            return fold.arguments(replaced(corner, {axis}, span))

        @cache
        def total(span: Span) -> Key:
            return tasks.read("total", totaller, *arguments(span))

        ranges = [reach.chunks for reach in reaches]
        covered = _ranges(tasks, roller.joiner.join, lambda k: total(fold.grid[axis][k]), ranges)
        for reach, whole in zip(reaches, covered, strict=True):
            pieces = [piece for span in reach.left + reach.right for piece in arguments(span)[0]]
            middle = [*map(total, reach.head), *whole, *map(total, reach.tail)]
            run = partial(roller.long if middle else roller.short, reach)
            yield tasks.read("window", run, pieces, fold.arguments(corner)[1], *middle)

    results = {
        replaced(index, {axis}, number): key
        for index, corner in fold.lines(axis)
        for number, key in enumerate(line(corner))
    }
    for _ in problem.results:
        tasks.result(chunks_of(fold.grid), results)


class _Reach(NamedTuple):
    """What the windows of a block of outputs cover, in order. If they are short, all is `left`."""

    start: int
    size: int
    left: tuple[Span, ...]
    head: tuple[Span, ...] = ()
    chunks: range = range(0)
    """The whole chunks of the middle, which lie between its `head` and its `tail`."""
    tail: tuple[Span, ...] = ()
    right: tuple[Span, ...] = ()

    @classmethod
    def of(cls, by: ByWindow, edges: Sequence[int], start: int, stop: int) -> "_Reach":
        def cut(low: int, high: int) -> tuple[Span, ...]:
            inner = edges[bisect_right(edges, low) : bisect_left(edges, high)]
            return tuple(Span(a, b - a) for a, b in pairwise([low, *inner, high]) if a < b)

        size, length = stop - start, edges[-1]
        low, high = max(start - by.behind, 0), min(stop + by.ahead, length)
        first, end = max(stop - 1 - by.behind, 0), min(start + 1 + by.ahead, length)
        if end - first <= size:
            return cls(start, size, cut(low, high) or (Span(0, 0),))
        chunks = range(bisect_left(edges, first), bisect_right(edges, end) - 1)
        head = cut(first, edges[chunks.start] if chunks else end)
        tail = cut(edges[chunks.stop], end) if chunks else ()
        return cls(start, size, cut(low, first), head, chunks, tail, cut(end, high))


def _ranges(
    tasks: Tasks, join: Join, part: Callable[[int], Key], ranges: Sequence[range]
) -> list[list[Key]]:
    """Return, for each of some ranges that only move on, a few keys whose join is its parts'.

    Ranges that hold a common anchor are each a suffix before it and a prefix after it, so the work
    does not grow with their size.
    """
    anchors: dict[int, list[int]] = defaultdict(list)
    anchor = 0
    for number, each in enumerate(ranges):
        if each:
            anchor = each.stop if each.start > anchor else anchor
            anchors[anchor].append(number)
    keys: list[list[Key]] = [[] for _ in ranges]
    for anchor, numbers in anchors.items():
        before = [part(k) for k in reversed(range(ranges[numbers[0]].start, anchor))]
        after = [part(k) for k in range(anchor, ranges[numbers[-1]].stop)]
        suffixes = [[], *tasks.prefixes(partial(_backwards, join), before)]
        prefixes = [[], *tasks.prefixes(join, after)]
        for number in numbers:
            each = ranges[number]
            keys[number] = suffixes[anchor - each.start][::-1] + prefixes[each.stop - anchor]
    return keys


def _backwards(join: Join, *parts: Any) -> Any:
    return join(*parts[::-1])


@dataclass(frozen=True)
class _Roller:
    """What the tasks run. Their arrays are all the operands' pieces of one span after another."""

    stages: Stages
    joiner: Pass
    axis: int
    by: ByWindow
    spanning: tuple[bool, ...]
    """For each operand, whether it has the axis."""

    def short(self, reach: _Reach, arrays: Sequence[Array], corner: Block) -> State:
        """Run on the elements, laid end to end."""
        count, low = len(self.spanning), reach.left[0].start
        joined = [
            np.concatenate(arrays[k::count], self.axis) if spans and reach.left[1:] else arrays[k]
            for k, spans in enumerate(self.spanning)
        ]
        length = sum(span.size or 0 for span in reach.left)
        by = ByWindow(*(min(side, max(length - 1, 0)) for side in self.by))
        outputs = self.stages.whole(joined, self._at(corner, Span(low, length)), by)
        return along(outputs, self.axis, slice(reach.start - low, reach.start - low + reach.size))

    def long(self, reach: _Reach, arrays: Sequence[Array], corner: Block, *middle: State) -> State:
        """Run on states: the middle's, with one less than the block's size on either side."""
        count, side, shared = len(self.spanning), reach.size - 1, self.joiner.join(*middle)
        shared = [np.ones_like(shared[0], bool), *shared]
        lifted = [
            self.stages.lift(arrays[k * count : (k + 1) * count], self._at(corner, span))
            for k, span in enumerate(reach.left + reach.right)
        ]

        def padding(spans: Sequence[Span]) -> State:
            missing = side - sum(span.size or 0 for span in spans)
            shape = replaced(shared[0].shape, {self.axis}, missing)
            return [np.zeros_like(x, shape=shape) for x in shared]

        lifted.insert(len(reach.left), shared)
        members = zip(padding(reach.left), *lifted, padding(reach.right), strict=True)
        states = [np.concatenate(each, self.axis) for each in members]
        return along(self.stages.last(states, (), ByWindow(side, 0)), self.axis, np.s_[side:])

    def _at(self, corner: Block, span: Span) -> Block:
        return corner and replaced(corner, {self.axis}, span)

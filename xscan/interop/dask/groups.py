"""Reductions and scans by offsets or labels, whose values are not known when the graph is built.

Each block is reduced to a state for each group that it has a part of. Such states are themselves
labelled elements, in index order. So a reduction reduces them again by their labels, and a scan
puts those of the blocks before in front of a block's own elements.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xscan import dispatch
from xscan.contract import Array, ByLabels, ByOffsets, GroupProblem
from xscan.frontend.devices import asarray
from xscan.frontend.operands import check_offsets
from xscan.interop.dask.chunks import Block, Index, Span, chunks_of, unknown_size
from xscan.interop.dask.folds import Fold, replaced
from xscan.interop.dask.passes import Pass, State, along
from xscan.interop.dask.stages import Stages
from xscan.interop.dask.tasks import Key, Tasks


def fold(tasks: Tasks, problem: GroupProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a reduction or a scan."""
    fold, axis, by = Fold(tasks, problem, operands), problem.axis, problem.by
    assert isinstance(by, ByOffsets | ByLabels)
    cuts, offsets = fold.grid[axis], None
    grouper = _Grouper(Stages.of(fold), axis, by.groups, problem.reverse, type(by) is ByOffsets)
    if grouper.by_offsets:
        if cuts[0].size is None:
            raise unknown_size("grouping it by Offsets")
        whole = tasks.operand(operands[by.slot], [None]).piece(())
        offsets = tasks.read("offsets", _checked, [whole], fold.problem)

    results: dict[Index, Key] = {}
    for index, corner in fold.lines(axis):
        order = list(enumerate(cuts))[:: -1 if problem.reverse else 1]
        line: list[list[Any]] = [
            [*fold.arguments(replaced(corner, {axis}, at)), at, offsets] for _, at in order
        ]
        if len(line) == 1:
            results[index] = tasks.read("groups", grouper.whole, *line[0])
        elif problem.scans:
            totals = [tasks.read("total", grouper.carry, *own) for own in line[:-1]]
            prefixes = [[], *tasks.prefixes(grouper.join, totals)]
            for (number, _), own, carries in zip(order, line, prefixes, strict=True):
                at = replaced(index, {axis}, number)
                results[at] = tasks.read("scan", grouper.scan, *own, *carries)
        else:
            totals = [tasks.read("total", grouper.total, *own) for own in line]
            # Only neighbours share a group of offsets, so joining would make nothing smaller.
            totals = totals if grouper.by_offsets else [tasks.total(grouper.join, totals)]
            results[index] = tasks.add("reduce", grouper.finish, *totals)
    grid = fold.grid if problem.scans else replaced(fold.grid, {axis}, [Span(0, by.groups)])
    for _ in problem.results:
        tasks.result(chunks_of(grid), results)


def _checked(arrays: Sequence[Array], problem: GroupProblem) -> Array:
    offsets = asarray(arrays[0], backend="numpy")
    check_offsets(problem, lambda _: offsets)
    return offsets.astype(np.int64)


class _Labelled(NamedTuple):
    """States that follow each other along the axis, and the group of each."""

    labels: Array
    states: State


@dataclass(frozen=True)
class _Grouper:
    """What the tasks run. Offsets are on the host, and all else is where the chunks are."""

    stages: Stages
    axis: int
    groups: int
    reverse: bool
    by_offsets: bool

    def whole(self, arrays: list[Array], block: Block, span: Span, offsets: Array) -> State:
        """Run on a block that has the whole axis."""
        if not self.by_offsets:
            return self.stages.whole(arrays, block, ByLabels(len(arrays) - 1, self.groups))
        return _with_offsets(self.stages.whole, arrays, block, offsets)

    def total(self, arrays: list[Array], block: Block, span: Span, offsets: Array) -> _Labelled:
        """Reduce a block to its groups' states, in the order of a scan."""
        run, labels = self.stages.first, arrays[-1]
        if self.by_offsets:
            labels, offsets = self._within(offsets, span, arrays[0])
        if self.reverse:
            run, arrays, block = self.stages.again, self._lifted(arrays, block), ()
            labels = labels if self.by_offsets else labels[::-1]
        elif not self.by_offsets:
            arrays = arrays[:-1]
        if self.by_offsets:
            return _Labelled(labels, _with_offsets(run, arrays, block, offsets))
        return self._reduced(run, arrays, block, labels)

    def carry(self, *arguments: Any) -> _Labelled:
        """Return what later blocks need of a block."""
        total = self.total(*arguments)
        return self._taken(total, slice(-1, None)) if self.by_offsets else total

    def join(self, *parts: _Labelled) -> _Labelled:
        """Return the states of several runs of blocks: by offsets, only that of the last group."""
        joined = self._joined(parts)
        if not self.by_offsets:
            return self._reduced(self.stages.again, joined.states, (), joined.labels)
        labels, states = self._taken(joined, joined.labels == joined.labels[-1:])
        offsets = np.unique([0, len(labels)])
        return _Labelled(labels[:1], _with_offsets(self.stages.again, states, (), offsets))

    def finish(self, *parts: _Labelled) -> State:
        """Return the outputs of a reduction."""
        labels, states = self._joined(parts)
        return self.stages.last([*states, labels], (), ByLabels(len(states), self.groups))

    def scan(
        self, arrays: list[Array], block: Block, span: Span, offsets: Array, *carries: _Labelled
    ) -> State:
        """Scan a block, after the states that reach it."""
        own, step = self._lifted(arrays, block), -1 if self.reverse else 1
        if self.by_offsets:
            labels, offsets = self._within(offsets, span, arrays[0])
            carries = tuple(self._taken(each, np.isin(each.labels, labels[:1])) for each in carries)
            labels, states = self._joined([*carries, _Labelled(labels[:0], own)])
            offsets[1:] += (ahead := len(labels))
            outputs = _with_offsets(self.stages.last, states, (), offsets)
        else:
            ahead = sum(len(each.labels) for each in carries)
            labels = arrays[-1][::step].astype(np.int64)
            labels, states = self._joined([*carries, _Labelled(labels, own)])
            outputs = self.stages.last([*states, labels], (), ByLabels(len(states), self.groups))
        return along(along(outputs, self.axis, np.s_[ahead:]), self.axis, np.s_[::step])

    def _lifted(self, arrays: list[Array], block: Block) -> list[Array]:
        states = self.stages.lift(arrays, block)
        return [np.flip(x, self.axis) if self.reverse else x for x in states]

    def _within(self, offsets: Array, span: Span, like: Array) -> tuple[Array, Array]:
        """Return the groups that reach into a span and their offsets in it, in a scan's order."""
        size = span.size or 0
        first = int(np.searchsorted(offsets[1:], span.start, side="right"))
        stop = max(int(np.searchsorted(offsets[:-1], span.start + size)), first)
        labels = np.arange(first, stop, dtype=np.int64, like=like)
        own = np.clip(offsets[first : stop + 1] - span.start, 0, size)
        return (labels[::-1], size - own[::-1]) if self.reverse else (labels, own)

    def _reduced(self, run: Pass, arrays: State, block: Block, labels: Array) -> _Labelled:
        """Reduce by labels, to no more states than there are elements."""
        if self.groups <= len(labels):
            present = np.arange(self.groups, dtype=np.int64, like=labels)
        else:
            labels = labels.astype(np.int64)
            labels[(labels < 0) | (labels >= self.groups)] = -1
            present, labels = np.unique(labels, return_inverse=True)
        return _Labelled(
            present, run([*arrays, labels], block, ByLabels(len(arrays), len(present)))
        )

    def _joined(self, parts: Sequence[_Labelled]) -> _Labelled:
        members = zip(*(part.states for part in parts), strict=True)
        labels = np.concatenate([part.labels for part in parts])
        return _Labelled(labels, [np.concatenate(each, self.axis) for each in members])

    def _taken(self, part: _Labelled, which: Any) -> _Labelled:
        states = [x.copy() for x in along(part.states, self.axis, which)]
        return _Labelled(part.labels[which].copy(), states)


def _with_offsets(run: Pass, arrays: State, block: Block, offsets: Array) -> State:
    adapter = dispatch.adapter_for(arrays[0])
    assert adapter is not None
    there, by = adapter.upload(offsets, arrays[0]), ByOffsets(len(arrays), len(offsets) - 1)
    return run([*arrays, there], block, by)

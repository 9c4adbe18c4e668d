"""Any layer over blocks of the batch and of the length, from the names of its axes.

A layer that declares its `Transitions` has each block summed up as a map of states. The maps are
joined, and the blocks then run side by side. Any other passes its state from block to block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from xscan.contract import Array, LayerProblem
from xscan.frontend.devices import asarray
from xscan.interop.dask.chunks import Index, Piece, Span, chunks_of, spans, unknown_size
from xscan.interop.dask.tasks import Key, Tasks
from xscan.layers.axes import Axes, check_offsets


def layer(tasks: Tasks, problem: LayerProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of a layer or its step."""
    declared, sizes = problem.call.function, dict(problem.axes)
    axes, packed = declared.axes([getattr(x, "shape", None) for x in operands]), "offsets" in sizes
    places = {"b": 0, "L": 1} | ({} if packed else {"rows": 0})
    arrays = {}
    for name, x in declared.named(operands).items():
        _check_chunks(problem, name, x, axes[name])
        arrays[name] = tasks.operand(x, [places.get(axis) for axis in axes[name]])
    ordered = [arrays.get(name) for name in declared.operands]
    grid = [spans(sizes.get(axis, 1), arrays.values(), places[axis]) for axis in "bL"]

    def pieces(rows: Span, time: Span) -> list[Piece | None]:
        *own, state, indices = (x.piece((rows, time)) if x else None for x in ordered)
        return [*own, state if packed or not time.start else None, indices]

    ys: dict[Index, Key] = {}
    states: dict[Index, Key] = {}
    for row, rows in enumerate(grid[0]):
        line = [(_Block(problem, axes, time), pieces(rows, time)) for time in grid[1]]
        summed = line[:-1] if declared.transitions else []
        maps = [tasks.read("total", block.summary, own) for block, own in summed]
        carries = [[], *tasks.prefixes(line[0][0].join, maps)]
        for number, (block, own) in enumerate(line):
            run = ys[row, number] = tasks.read("layer", block.run, own, *carries[number])
            if not declared.transitions:
                carries.append([tasks.add("carry", getitem, run, 2)])
        states[row,] = run
    if packed:
        ended = [tasks.add("state", getitem, run, 1) for run in ys.values()]
        states[0,] = tasks.add("gather", _gathered, *ended)
    tasks.result(chunks_of(grid[: 2 - problem.step]), ys)
    tasks.result([[sizes["rows"]]] if packed else chunks_of(grid[:1]), states)


def _check_chunks(problem: LayerProblem, name: str, x: Array, axes: Axes) -> None:
    if np.isnan(x.size):
        raise unknown_size(problem.function)
    cut = [k for k, size in enumerate(x.shape) if max(x.chunks[k]) < size]
    cut = [k for k in cut if axes[k] not in ("b", "L")]
    if cut and "b" in axes:
        allowed = "the batch" if problem.step else "the batch and the length"
        raise ValueError(
            f"{name} is chunked along axis {cut[0]}, but may be chunked only along {allowed}: "
            f"pass {name}.rechunk({dict.fromkeys(cut, -1)})"
        )


def _gathered(*states: Array) -> tuple[None, Array]:
    return None, np.concatenate(states)


class _Map(NamedTuple):
    """What some tokens do to a state."""

    transition: Any
    """`None` if a sequence starts among them, so that nothing earlier matters."""
    state: Array


@dataclass(frozen=True)
class _Block:
    """What a worker runs on the tokens of `time`. NumPy's functions work on CuPy's arrays too."""

    problem: LayerProblem
    axes: dict[str, Axes]
    time: Span

    def summary(self, arrays: Sequence[Array]) -> _Map:
        """Return the map from the state before this block to that of its last sequence."""
        call, (*floats, state, indices), start = self.problem.call, arrays, -self.time.start
        if indices is not None:
            offsets, sequences = self._sequences(indices)
            start, state = offsets[-2], state if state is None else state[sequences][-1:]
        if start < 0:
            transition = call.function.transitions.of(self.problem, arrays)
            return _Map(transition, call(*floats, None, None)[1])
        named = zip(call.function.operands, floats, strict=False)
        tail = (x[:, start:] if "L" in self.axes.get(name, ()) else x for name, x in named)
        return _Map(None, call(*tail, state, None)[1])

    def join(self, *maps: _Map) -> _Map:
        """Return the map of several runs of blocks."""
        with np.errstate(all="ignore"):
            return reduce(self._composed, maps)

    def run(self, arrays: Sequence[Array], *maps: _Map) -> tuple[Array, Array, _Map]:
        """Return `y`, the state of each sequence that ends here, and the last state."""
        *floats, initial, indices = arrays
        carry = self.join(*maps).state if maps else initial
        if indices is None:
            y, states = self.problem.call(*floats, carry, None)
            return y, states, _Map(None, states)
        offsets, sequences = self._sequences(indices)
        initial = initial if initial is None else initial[sequences]
        if offsets[0] < 0:
            blank = np.zeros_like(carry, shape=(len(offsets) - 2, *carry.shape[1:]))
            others = blank if initial is None else initial[1:].astype(carry.dtype)
            initial = np.concatenate([carry, others])
        length = self.time.size
        y, states = self.problem.call(*floats, initial, np.clip(offsets, 0, length).tolist())
        return y, states[:-1] if offsets[-1] > (length or 0) else states, _Map(None, states[-1:])

    def _composed(self, earlier: _Map, later: _Map) -> _Map:
        if later.transition is None:
            return later
        transitions = self.problem.call.function.transitions
        state = transitions.applied(later.transition, earlier.state) + later.state
        restarts = earlier.transition is None
        both = None if restarts else transitions.composed(earlier.transition, later.transition)
        return _Map(both, state.astype(later.state.dtype))

    def _sequences(self, indices: Array) -> tuple[list[int], slice]:
        """Return the offsets, from this block's start, of the sequences that it has a part of."""
        offsets = asarray(indices, backend="numpy").astype(np.int64)
        check_offsets(offsets, dict(self.problem.axes)["L"])
        offsets -= self.time.start
        starts, ends = offsets[:-1], offsets[1:]
        first = np.count_nonzero((starts < 0) & (ends <= 0))
        is_last = offsets[-1] == self.time.size
        stop = len(starts) if is_last else np.count_nonzero(starts < self.time.size)
        return offsets[first : stop + 1].tolist(), slice(first, stop)

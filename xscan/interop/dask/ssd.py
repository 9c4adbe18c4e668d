"""The SSD layer over blocks of the batch and of the length.

A run of tokens maps a state `S` to `exp(log_decay) * S + state`. Each block is summed up as such a
map, the maps are composed in a tree, and each block then runs from the state that reaches it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xscan.contract import Array
from xscan.frontend.devices import asarray
from xscan.interop.dask.chunks import Argument, Block, Index, Operand, spans, unknown_size
from xscan.interop.dask.tasks import Key, Tasks
from xscan.layers.axes import check_offsets
from xscan.layers.layer import LayerResult
from xscan.layers.ssd.functions import ssd, ssd_step
from xscan.layers.ssd.problem import PER_TOKEN, SSDOperands, SSDProblem, SSDSizes

Chunks: TypeAlias = SSDOperands[Array]


def layer(tasks: Tasks, problem: SSDProblem, operands: Sequence[Any]) -> None:
    """Add the tasks of `ssd` or `ssd_step`."""
    step = problem.step
    arrays, leading = SSDOperands[Array]._make(operands), 1 if step else 2
    packed = arrays.indices is not None
    _check_chunks(arrays, leading)
    for name, x in arrays._asdict().items():
        if x is not None and name not in PER_TOKEN:
            keeps_rows = name == "state" and not packed
            arrays = arrays._replace(**{name: tasks.merged(x, range(keeps_rows, x.ndim))})
    tokens = list(_per_token(arrays).values())
    by_row = tokens if packed or arrays.state is None else [*tokens, arrays.state]
    rows = spans(problem.sizes.batch, [x.chunks[0] for x in by_row])
    times = spans(problem.sizes.length, () if step else [x.chunks[1] for x in tokens])
    blocks = [
        _Block(problem.softplus, problem.limit, problem.sizes, range(t, t + (n or 0)))
        for t, n in times
    ]

    ys: dict[Index, Key] = {}
    states: dict[Index, Key] = {}
    for row, span in enumerate(rows):
        pieces = [_pieces(arrays, (span, time)[:leading]) for time in times]
        if step:
            ys[row, 0, 0] = states[row, 0, 0, 0] = tasks.read("step", blocks[0].step, pieces[0])
            continue
        line = list(zip(blocks, pieces, strict=True))
        maps = [tasks.read("total", block.summarise, own) for block, own in line[:-1]]
        carries = [[], *tasks.prefixes(_joined, maps)]
        runs = [
            tasks.read("layer", block.run, own, *carry)
            for (block, own), carry in zip(line, carries, strict=True)
        ]
        ys |= {(row, number, 0, 0): key for number, key in enumerate(runs)}
        states[row, 0, 0, 0] = _gathered(tasks, runs) if packed else runs[-1]

    y, state = ([[size] for size in result.shape] for result in problem.results)
    y[:leading] = [[span.size or 0 for span in cuts] for cuts in (rows, times)[:leading]]
    tasks.result(y, ys)
    tasks.result(state if packed else [y[0], *state[1:]], states)


def _per_token(arrays: Chunks) -> dict[str, Array]:
    return {name: x for name in PER_TOKEN if (x := getattr(arrays, name)) is not None}


def _check_chunks(arrays: Chunks, leading: int) -> None:
    if any(x is not None and np.isnan(x.size) for x in arrays):
        raise unknown_size("ssd")
    for name, x in _per_token(arrays).items():
        if cut := [axis for axis in range(leading, x.ndim) if max(x.chunks[axis]) < x.shape[axis]]:
            allowed = "the batch" if leading == 1 else "the batch and the length"
            raise ValueError(
                f"{name} is chunked along axis {cut[0]}, but may be chunked only along {allowed}: "
                f"pass {name}.rechunk({dict.fromkeys(cut, -1)})"
            )


def _pieces(arrays: Chunks, box: Block) -> Argument:
    """Return a block's operands. The states go only where a sequence can start."""
    boxes = dict.fromkeys(PER_TOKEN, box)
    if arrays.indices is None:
        boxes["state"] = box[:1]
        if len(box) > 1 and box[1].start:
            arrays = arrays._replace(state=None)
    named = arrays._asdict().items()
    return [x if x is None else _piece(x, boxes.get(n, ())) for n, x in named]


def _piece(x: Array, block: Block) -> Argument:
    return Operand(x, [axis if axis < len(block) else None for axis in range(x.ndim)]).piece(block)


def _gathered(tasks: Tasks, runs: Sequence[Key]) -> Key:
    """Put together the states of the packed sequences that ended in each block."""
    ended = [tasks.add("state", attrgetter("state"), key) for key in runs]
    return tasks.add("gather", _concatenated, *ended)


def _concatenated(*states: Array) -> LayerResult[Any]:
    return LayerResult(None, np.concatenate(states))


class _Map(NamedTuple):
    """What some tokens do to a state."""

    log_decay: Array
    """(b, H, 1, 1), in float64."""
    state: Array


def _joined(*maps: _Map) -> _Map:
    return reduce(_compose, maps)


def _compose(earlier: _Map, later: _Map) -> _Map:
    forgets = later.log_decay == -np.inf  # Not even a NaN gets past.
    with np.errstate(all="ignore"):
        kept = np.where(forgets | (earlier.state == 0), 0, np.exp(later.log_decay) * earlier.state)
        log_decay = np.where(forgets, -np.inf, earlier.log_decay + later.log_decay)
        return _Map(log_decay, (kept + later.state).astype(later.state.dtype))


@dataclass(frozen=True)
class _Block:
    """What a worker runs on the tokens of `time`. NumPy's functions work on CuPy's arrays too."""

    softplus: bool
    limit: tuple[float, float] | None
    sizes: SSDSizes
    time: range

    def step(self, arrays: Sequence[Array]) -> LayerResult[Any]:
        """Advance by one token."""
        chunks = SSDOperands[Array]._make(arrays)
        return ssd_step(*chunks[:5], state=chunks.state, **self._options(chunks))

    def summarise(self, arrays: Sequence[Array]) -> _Map:
        """Return the map from the state before this block to that of its last sequence."""
        chunks, restarts = SSDOperands[Array]._make(arrays), False
        if chunks.indices is not None:
            offsets, sequences = self._sequences(chunks)
            restarts, last = offsets[-2] >= 0, slice(sequences.stop - 1, sequences.stop)
            tail = {name: x[:, max(offsets[-2], 0) :] for name, x in _per_token(chunks).items()}
            state = chunks.state[last] if restarts and chunks.state is not None else None
            chunks = chunks._replace(**tail, state=state)
        with np.errstate(all="ignore"):
            total = self._log_decay(chunks).sum(axis=1)[..., None, None]
        if restarts:
            total[...] = -np.inf
        return _Map(total, self._layer(chunks, chunks.state).state)

    def run(self, arrays: Sequence[Array], *maps: _Map) -> LayerResult[Any]:
        """Return `y`, and the state at the end: if packed, of each sequence that ends here."""
        chunks, carry = SSDOperands[Array]._make(arrays), _joined(*maps) if maps else None
        if chunks.indices is None:
            return self._layer(chunks, chunks.state if carry is None else carry.state)
        offsets, sequences = self._sequences(chunks)
        initial = None if chunks.state is None else chunks.state[sequences]
        if carry is not None and offsets[0] < 0:
            shape = (len(offsets) - 1, *carry.state.shape[1:])
            given, initial = initial, np.zeros_like(carry.state, shape=shape)
            initial[:1] = carry.state
            if given is not None:
                initial[1:] = given[1:]
        length = len(self.time)
        y, states = self._layer(chunks, initial, np.clip(offsets, 0, length).tolist())
        return LayerResult(y, states[:-1] if offsets[-1] > length else states)

    def _sequences(self, chunks: Chunks) -> tuple[list[int], slice]:
        """Return the offsets, from this block's start, of the sequences that it has a part of."""
        offsets = asarray(chunks.indices, backend="numpy").astype(np.int64)
        check_offsets(offsets, self.sizes.length)
        starts, ends = offsets[:-1], offsets[1:]
        first = np.count_nonzero((starts < self.time.start) & (ends <= self.time.start))
        is_last = self.time.stop == self.sizes.length
        stop = len(starts) if is_last else np.count_nonzero(starts < self.time.stop)
        return (offsets[first : stop + 1] - self.time.start).tolist(), slice(first, stop)

    def _log_decay(self, chunks: Chunks) -> Array:
        if chunks.log_decay is not None:
            return chunks.log_decay.astype(np.float64)
        step = chunks.dt.astype(np.float64)
        if chunks.dt_bias is not None:
            step += chunks.dt_bias.astype(np.float64)
        step = np.logaddexp(0, step) if self.softplus else step
        return (step.clip(*self.limit) if self.limit else step) * chunks.A.astype(np.float64)

    def _layer(
        self, chunks: Chunks, state: Array, offsets: list[int] | None = None
    ) -> LayerResult[Any]:
        return ssd(*chunks[:5], initial_state=state, cu_seqlens=offsets, **self._options(chunks))

    def _options(self, chunks: Chunks) -> dict[str, Any]:
        arrays = {name: getattr(chunks, name) for name in ("D", "z", "dt_bias", "log_decay")}
        return {**arrays, "dt_softplus": self.softplus, "dt_limit": self.limit}

"""A Dask graph under construction, and the ways in which carries move through it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from operator import getitem
from typing import Any, TypeAlias

import dask.array
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from xscan.contract import Array, Problem
from xscan.interop.dask.chunks import Argument, Index, Operand, Piece
from xscan.operators.dtypes import numpy_dtype

Key: TypeAlias = TaskRef
Join: TypeAlias = Callable[..., Any]
"""Takes the carries of some runs of blocks that follow each other, and returns that of them all."""

_FAN_IN = 4
"""The carries that one task joins. Their chunks are in memory together."""

_LONGEST_RUN = 64
"""The most chunks that one link of a chain of carries passes."""


class Tasks:
    """The tasks of one call. Equal calls give equal keys, so Dask computes them once."""

    def __init__(self, problem: Problem, operands: Sequence[Any]) -> None:
        self._problem = problem
        self._arrays = [x for x in operands if isinstance(x, dask.array.Array)]
        scalars = [x.tobytes() for x in operands if isinstance(x, np.generic)]
        stated = repr(replace(problem, call=None))
        self._token = tokenize(stated, [(x.name, x.chunks) for x in self._arrays], scalars)
        self._layer: dict[Hashable, Task] = {}
        self._counts: Counter[str] = Counter()
        self._results: list[tuple[Sequence[Sequence[float]], Mapping[Index, Key]]] = []
        self.meta = self._arrays[0]._meta

    def add(self, kind: str, function: Callable[..., Any], *arguments: Argument) -> Key:
        """Add a task."""
        key = self._name(kind), self._counts[kind]
        self._counts[kind] += 1
        self._layer[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def read(
        self,
        kind: str,
        function: Callable[..., Any],
        pieces: Sequence[Piece | None],
        *arguments: Argument,
    ) -> Key:
        """Add a task whose first argument is a list of the pieces' arrays."""
        keys = (piece and TaskRef(piece.key) for piece in pieces)
        return self.add(kind, _on_pieces, function, pieces, *keys, *arguments)

    def operand(self, x: Array, axes: Sequence[int | None], new: Sequence[int] = ()) -> Operand:
        """Return an `Operand`, rechunked if it is cut along an axis that is taken whole."""
        if cut := [k for k, axis in enumerate(axes) if axis is None and len(x.chunks[k]) > 1]:
            self._arrays.append(x := x.rechunk(dict.fromkeys(cut, -1)))
        return Operand(x, axes, new)

    def total(self, join: Join, parts: Sequence[Key]) -> Key:
        """Join all the parts, in a balanced tree."""
        starts = range(0, len(parts), _FAN_IN)
        totals = [self.add("join", join, *parts[start : start + _FAN_IN]) for start in starts]
        return self.total(join, totals) if len(totals) > 1 else totals[0]

    def prefixes(self, join: Join, parts: Sequence[Key]) -> list[list[Key]]:
        """Return, for each part, a few keys whose join is that of all parts up to and with it.

        Runs of parts are joined side by side, and a chain links the runs. This shape is what makes
        an array stream by. `dask.order` first visits the dependency that has the most tasks behind
        it, which is here always the one that starts earliest, so chunks are made in the order in
        which they can be scanned and dropped. In a balanced tree it may take the later half first.
        """
        prefixes: list[list[Key]] = []
        before: list[Key] = []
        while (done := len(prefixes)) < len(parts):
            run: list[Key] = []
            for part in parts[done : done + min(max(done // 2, _FAN_IN), _LONGEST_RUN)]:
                run.append(part)
                if len(run) > _FAN_IN:
                    run = [self.add("join", join, *run)]
                prefixes.append(before + run)
            if len(prefixes) < len(parts):
                before = prefixes[-1] = [self.add("join", join, *prefixes[-1])]
        return prefixes

    def result(self, chunks: Sequence[Sequence[float]], blocks: Mapping[Index, Key]) -> None:
        """Declare the next result. If it is the `n`th, it is member `n` of each block's task.

        The axes after those that `chunks` names are whole.
        """
        shape, named = self._problem.results[len(self._results)].shape, len(chunks)
        blocks = {(*at[:named], *[0] * len(shape[named:])): key for at, key in blocks.items()}
        self._results.append(([*chunks, *([size] for size in shape[named:])], blocks))

    def arrays(self) -> list[Array]:
        """Return the results as Dask arrays."""
        shared, layer = self._name("tasks"), dict(self._layer)
        graph = HighLevelGraph.from_collections(shared, {}, dependencies=self._arrays)
        needs, arrays = graph.dependencies[shared], []
        for number, (chunks, blocks) in enumerate(self._results):
            name, picks = self._name(f"result{number}"), {}
            for index, key in blocks.items():
                # A task that serves no other result goes inside its pick, which saves scheduling.
                source = layer.pop(key.key) if len(self._results) == 1 else key
                picks[name, *index] = Task((name, *index), getitem, source, number)
            own = HighLevelGraph(
                {**graph.layers, shared: layer, name: picks},
                {**graph.dependencies, name: {shared, *needs}},
            )
            dtype = numpy_dtype(self._problem.results[number].dtype)
            meta = dask.array.utils.meta_from_array(self.meta, len(chunks), dtype)
            arrays.append(dask.array.Array(own, name, tuple(map(tuple, chunks)), meta=meta))
        return arrays

    def summary(self) -> str:
        """Count the tasks, for a person to read."""
        return "Dask tasks: " + ", ".join(f"{n:,} {kind}" for kind, n in self._counts.items())

    def _name(self, kind: str) -> str:
        return f"{self._problem.function}_{kind}-{self._token}"


def _on_pieces(
    function: Callable[..., Any], pieces: Sequence[Piece | None], *arguments: Any
) -> Any:
    arrays = [piece and piece.of(chunk) for piece, chunk in zip(pieces, arguments, strict=False)]
    return function(arrays, *arguments[len(pieces) :])

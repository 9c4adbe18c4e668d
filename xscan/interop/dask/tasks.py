"""A Dask graph under construction, and the two trees through which carries move."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import dask.array
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from xscan.contract import Array, Problem
from xscan.interop.dask.chunks import Argument, Index
from xscan.operators.dtypes import numpy_dtype

Key: TypeAlias = tuple[str, int]
Join: TypeAlias = Callable[[Any, Any], Any]
"""Takes the carry of some blocks and that of the blocks after them, and returns that of both."""


class Tasks:
    """The tasks of one call. Equal calls give equal keys, so Dask computes them once."""

    def __init__(self, problem: Problem, operands: Sequence[Any]) -> None:
        self._problem = problem
        self._arrays = [x for x in operands if isinstance(x, dask.array.Array)]
        scalars = [x.tobytes() for x in operands if isinstance(x, np.generic)]
        self._token = tokenize(repr(problem), [(x.name, x.chunks) for x in self._arrays], scalars)
        self._layer: dict[Key, tuple[Any, ...]] = {}
        self._counts: Counter[str] = Counter()
        self._results: list[tuple[Sequence[Sequence[int]], Mapping[Index, Key]]] = []
        self.meta = self._arrays[0]._meta

    def add(self, kind: str, function: Callable[..., Any], *arguments: Argument) -> Key:
        """Add a task. Whatever is not an `Argument` must be inside `function`."""
        key = self._name(kind), self._counts[kind]
        self._counts[kind] += 1
        self._layer[key] = (function, *arguments)
        return key

    def merged(self, x: Array, axes: Iterable[int]) -> Array:
        """Return a small operand with one chunk along `axes`, for tasks to read in its place."""
        self._arrays.append(x.rechunk(dict.fromkeys(axes, -1)))
        return self._arrays[-1]

    def total(self, join: Join, parts: Sequence[Key]) -> Key:
        """Join all the parts, in a balanced tree."""
        if half := len(parts) // 2:
            earlier, later = self.total(join, parts[:half]), self.total(join, parts[half:])
            return self.add("join", join, earlier, later)
        return parts[0]

    def prefixes(self, join: Join, parts: Sequence[Key]) -> list[Key]:
        """Join each part with all before it: at most two tasks a part, at logarithmic depth.

        No prefix waits for a later part, so an array that is larger than memory can stream by.
        """
        if len(parts) < 2:
            return list(parts)
        pairs = zip(parts[::2], parts[1::2], strict=False)
        odd = self.prefixes(join, [self.add("join", join, *pair) for pair in pairs])
        result = list(parts)
        result[1::2] = odd
        result[2::2] = [
            self.add("join", join, *pair) for pair in zip(odd, parts[2::2], strict=False)
        ]
        return result

    def result(self, chunks: Sequence[Sequence[int]], blocks: Mapping[Index, Key]) -> None:
        """Declare the next result. If it is the `n`th, it is member `n` of each block's task."""
        self._results.append((chunks, blocks))

    def arrays(self) -> list[Array]:
        """Return the results as Dask arrays."""
        shared = self._name("tasks")
        graph = HighLevelGraph.from_collections(shared, self._layer, dependencies=self._arrays)
        arrays = []
        for number, (chunks, blocks) in enumerate(self._results):
            name = self._name(f"result{number}")
            layer = {(name, *index): (itemgetter(number), key) for index, key in blocks.items()}
            own = HighLevelGraph(
                {**graph.layers, name: layer}, {**graph.dependencies, name: {shared}}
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

"""The adapter of `dask.array.Array`. An array's device is the name of its chunks' backend."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import isnan
from typing import Any

import dask.array
from numpy.typing import NDArray

from xscan import dispatch
from xscan.contract import (
    Adapter,
    Array,
    ArrayProblem,
    ByWindow,
    Explanation,
    GroupProblem,
    LayerProblem,
    MapProblem,
    Plan,
    Problem,
    ReduceProblem,
    ScanProblem,
    Spec,
    Traits,
    UnsupportedError,
)
from xscan.contract.problems import UNKNOWN
from xscan.contract.strided import dense
from xscan.frontend.devices import asarray
from xscan.frontend.function import REGISTRY
from xscan.interop.dask import folds, groups, layers, reductions, scans, windows
from xscan.interop.dask.chunks import unknown_size
from xscan.interop.dask.tasks import Tasks


class DaskAdapter:
    """Implements `Adapter`."""

    library = "dask.array.Array"

    def describe(self, x: Array) -> Spec:
        """Describe an array. Its chunks are left out: a plan looks at them when it is called."""
        if not isinstance(x, dask.array.core.Array):
            raise TypeError(
                "Dask's experimental array expressions are not supported: "
                "turn its setting array.query-planning off"
            )
        backend = getattr(dispatch.adapter_for(x._meta), "name", None)
        if backend not in ("numpy", "cuda"):
            raise TypeError(
                f"a Dask array has chunks of {type(x._meta).__name__}, "
                "but they must be NumPy's arrays or CuPy's on an NVIDIA GPU"
            )
        shape = tuple(UNKNOWN if isnan(size) else int(size) for size in x.shape)
        return Spec(shape, x.dtype.name, backend)

    def traits(self, device: Hashable) -> Traits:
        """Both kinds of chunk have every type."""
        return Traits(str(device), mutable=False)

    def is_writable(self, x: Array) -> bool:
        """A lazy array has no memory to write."""
        return False

    def peek(self, x: Array) -> None:
        """Reading would compute. Values are checked by the tasks that use them."""

    def upload(self, x: Array, like: Array) -> Array:
        """Return a Dask array whose chunks are where those of `like` are."""
        backend, meta = _backend(self.describe(like).device), like._meta
        if not isinstance(x, dask.array.Array):
            return dask.array.from_array(backend.upload(x, meta), asarray=False)
        if type(x._meta) is type(meta):
            return x
        return x.map_blocks(partial(asarray, like=meta), meta=asarray(x._meta, like=meta))

    def to_numpy(self, x: Array) -> NDArray[Any]:
        """Compute an array."""
        host: NDArray[Any] = asarray(x.compute(), backend="numpy")
        return host

    def plan(self, problem: Problem) -> Plan:
        """Solve a problem."""
        if isinstance(problem, ArrayProblem):
            if any(isinstance(x, Spec) and UNKNOWN in x.shape for x in problem.operands):
                raise unknown_size("an operator too large to compile")
            raise UnsupportedError("it is made of calls on whole Dask arrays, not on chunks")
        return _LazyPlan(problem)


class _LazyPlan:
    """Builds a graph at each call, since only then are the chunks known."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        """Return the results, not yet computed."""
        return self._build(operands).arrays()

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        """Count the tasks. The source is that of the kernels for one chunk of the whole shape."""
        problem, tasks = self._problem, self._build(operands)
        backend = _backend(problem.device)
        device = backend.describe(tasks.meta).device
        specs = tuple(
            dense(each._replace(device=device)) if isinstance(each, Spec) else each
            for each in problem.operands
        )
        results = tuple(result._replace(device=device) for result in problem.results)
        problem = replace(problem, operands=specs, results=results)
        whole = REGISTRY[problem.function].plan(backend, problem)
        return replace(whole.explain(operands, out), schedule=tasks.summary(), scratch_bytes=0)

    def _build(self, operands: Sequence[Any]) -> Tasks:
        problem = self._problem
        tasks = Tasks(problem, operands)
        match problem:
            case ScanProblem():
                scans.scan(tasks, problem, operands)
            case ReduceProblem():
                reductions.reduce(tasks, problem, operands)
            case GroupProblem(by=ByWindow()):
                windows.reduce(tasks, problem, operands)
            case GroupProblem():
                groups.fold(tasks, problem, operands)
            case MapProblem():
                folds.elementwise(tasks, problem, operands)
            case LayerProblem():
                layers.layer(tasks, problem, operands)
            case _:
                raise UnsupportedError(f"{problem.function} cannot run on Dask arrays")
        return tasks


def _backend(device: Hashable) -> Adapter:
    return dispatch.load(str(device))

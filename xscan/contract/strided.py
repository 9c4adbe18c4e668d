"""The plan of every compiled backend: allocate, step around overlaps, launch."""

from collections.abc import Callable, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

from xscan.contract.backend import Array, Explanation, UnsupportedError
from xscan.contract.geometry import (
    ScanGeometry,
    map_geometry,
    memory_order,
    reduce_geometry,
    scan_geometry,
)
from xscan.contract.groups import GroupProblem, group_geometry
from xscan.contract.kernels import Kernels, Launch, Memory
from xscan.contract.overlap import hazards
from xscan.contract.problems import (
    FoldProblem,
    LayerProblem,
    MapProblem,
    Problem,
    ReduceProblem,
    ScanProblem,
    Spec,
)
from xscan.operators.dtypes import ITEMSIZE


def dense(spec: Spec, order: Sequence[int] = ()) -> Spec:
    """Describe a new array like `spec` whose first axes lie in `order`, slowest first."""
    strides, stride = [0] * len(spec.shape), ITEMSIZE[spec.dtype]
    for axis in reversed([*order, *range(len(order), len(spec.shape))]):
        strides[axis] = stride
        stride *= max(spec.shape[axis], 1)
    return Spec(spec.shape, spec.dtype, spec.device, tuple(strides), 16, spec.weak)


def schedule(kernels: Kernels, problem: Problem) -> Launch:
    """Hand a problem whose operands and results all have strides to the engine for its kind."""
    match problem:
        case ScanProblem():
            return kernels.scan(scan_geometry(problem), problem.device)
        case ReduceProblem():
            geometry = reduce_geometry(problem)
            if isinstance(geometry, ScanGeometry):
                return kernels.scan(geometry, problem.device)
            return kernels.reduce(geometry, problem.device)
        case MapProblem():
            return kernels.map(map_geometry(problem), problem.device)
        case GroupProblem() if type(problem.by) in kernels.groupings:
            return kernels.groupings[type(problem.by)](group_geometry(problem), problem.device)
        case LayerProblem() if problem.function in kernels.layers:
            return kernels.layers[problem.function](problem)
    raise UnsupportedError(f"the {kernels.name} backend cannot run {problem.function}")


class StridedPlan:
    """Runs `kernels` on the arrays of `memory`.

    Two things cost a copy. An array that kernels cannot address goes through a dense one, and so
    does an operand that an output would overwrite before it is read.
    """

    def __init__(
        self,
        problem: Problem,
        kernels: Kernels,
        memory: Memory,
        temporary: Callable[[Spec, Array], Array] | None = None,
    ) -> None:
        """Choose the results' layout and the schedule.

        `temporary` replaces `memory.empty` for arrays that are dropped before the call returns.
        """
        self._problem, self._kernels, self._memory = problem, kernels, memory
        self._temporary = temporary or memory.empty
        arrays = {i: spec for i, spec in enumerate(problem.operands) if isinstance(spec, Spec)}
        self._arrays, self._leader = arrays, next(iter(arrays))
        first_result = len(problem.operands)
        self._array_slots = [*arrays, *range(first_result, first_result + len(problem.results))]
        self._unaddressable = frozenset([i for i, spec in arrays.items() if not _addressable(spec)])
        self._direct: list[int] = []
        self._indirect: list[int] = []
        self._hazards = []
        for number in compress(count(), problem.given):
            if _addressable(written := problem.results[number]):
                self._direct.append(number)
                self._hazards.append((number, list(hazards(problem, written))))
            else:
                self._indirect.append(number)
        self._usual = self._prepare(self._unaddressable)
        self._variants = {self._unaddressable: self._usual}

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        """Return the results."""
        memory, like = self._memory, operands[self._leader]
        copied = self._copied(operands, out) if out else self._unaddressable
        problem, launch, scratch = self._variant(copied) if copied else self._usual
        results: list[Array] = []
        for spec in problem.results:
            y = out[len(results)] if out else None
            results.append(memory.empty(spec, like) if y is None else y)
        if launch is None:
            return results
        buffers = arrays = [*operands, *results]
        staged: Sequence[tuple[Array, Array]] = ()
        if copied or self._indirect:
            staged, buffers = self._stage(problem, arrays, copied), arrays.copy()
        buffer = memory.buffer
        for slot in self._array_slots:
            buffers[slot] = buffer(arrays[slot])
        held = scratch and self._temporary(scratch, like)
        launch(buffers, memory.stream(like), scratch and buffer(held))
        for target, written in staged:
            memory.assign(target, written)
        return results

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        """Say what the same call would do, without doing it."""
        copied = self._copied(operands, out)
        launch = self._variant(copied).launch
        if launch is None:
            return Explanation(self._kernels.name, 0, "", "nothing to compute")
        copies = len(copied) + len(self._indirect)
        return Explanation(
            self._kernels.name, copies, launch.source, launch.schedule, launch.scratch_bytes
        )

    def _copied(self, operands: Sequence[Any], out: Sequence[Array | None]) -> frozenset[int]:
        """Return the slots of the operands that must be copied before this call."""
        copied = self._unaddressable
        for number, its_hazards in self._hazards:
            space, address = self._memory.locate(out[number])
            for slot, distances, may_coincide in its_hazards:
                its_space, its_address = self._memory.locate(operands[slot])
                meets = its_address - address in distances and its_space == space
                if meets and not (may_coincide and its_address == address):
                    copied |= {slot}
        return copied

    def _stage(
        self, problem: Problem, arrays: list[Any], copied: frozenset[int]
    ) -> list[tuple[Array, Array]]:
        """Put dense arrays in the place of some. Return the (target, source) to copy afterwards."""
        like, staged = arrays[self._leader], []
        for slot in copied:
            original, spec = arrays[slot], problem.operands[slot]
            assert isinstance(spec, Spec)
            arrays[slot] = self._temporary(spec, like)
            self._memory.assign(arrays[slot], original)
        for number in self._indirect:
            if isinstance(problem, LayerProblem):
                written = arrays[problem.state_slot]
            else:
                written = self._temporary(problem.results[number], like)
            place = len(problem.operands) + number
            staged.append((arrays[place], written))
            arrays[place] = written
        return staged

    def _variant(self, copied: frozenset[int]) -> "_Variant":
        if copied not in self._variants:
            self._variants[copied] = self._prepare(copied)
        return self._variants[copied]

    def _prepare(self, copied: frozenset[int]) -> "_Variant":
        problem = self._problem
        if copied:
            operands = tuple(
                dense(self._arrays[slot]) if slot in copied else described
                for slot, described in enumerate(problem.operands)
            )
            problem = problem.changed(operands=operands)
        order = _result_order(problem)
        results = tuple(
            spec if number in self._direct else dense(spec, order)
            for number, spec in enumerate(problem.results)
        )
        problem = problem.changed(results=results)
        if all(0 in spec.shape for spec in results):
            return _Variant(problem, None, None)
        launch = schedule(self._kernels, problem)
        size = launch.scratch_bytes
        scratch = dense(Spec((size,), "uint8", problem.device)) if size else None
        return _Variant(problem, launch, scratch)


class _Variant(NamedTuple):
    """The problem as kernels see it when some operands are copied, and its schedule."""

    problem: Problem
    launch: Launch | None
    scratch: Spec | None


def _addressable(spec: Spec) -> bool:
    assert spec.strides is not None
    itemsize = ITEMSIZE[spec.dtype]
    aligned = spec.alignment >= itemsize
    for size, stride in zip(spec.shape, spec.strides, strict=True):
        aligned &= size == 1 or stride % itemsize == 0
    return aligned or 0 in spec.shape


def _result_order(problem: Problem) -> list[int]:
    """Lay results out like the input, so that kernels read and write in the same direction."""
    if not isinstance(problem, FoldProblem):
        return []
    if isinstance(problem, ReduceProblem) and not problem.keepdims:
        kept = [axis for axis in range(len(problem.shape)) if axis not in problem.axes]
        return [kept.index(axis) for axis in memory_order(problem) if axis in kept]
    return memory_order(problem)

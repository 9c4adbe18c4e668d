"""The plan of every compiled backend: allocate, step around overlaps, launch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from xscan.contract.backend import Array, Explanation, UnsupportedError
from xscan.contract.geometry import (
    ScanGeometry,
    element_strides,
    memory_order,
    reduce_geometry,
    scan_geometry,
)
from xscan.contract.kernels import Kernels, Launch, Memory
from xscan.contract.problems import (
    BackwardProblem,
    Problem,
    ReduceProblem,
    ScanProblem,
    Spec,
    SSDOperands,
    SSDProblem,
    StepProblem,
    View,
)
from xscan.operators.dtypes import ITEMSIZE


def dense(spec: Spec, order: Iterable[int] | None = None) -> Spec:
    """Describe a new array like `spec` whose axes lie in `order`, slowest first (row-major)."""
    strides, stride = [0] * len(spec.shape), ITEMSIZE[spec.dtype]
    for axis in reversed(list(range(len(spec.shape)) if order is None else order)):
        strides[axis] = stride
        stride *= max(spec.shape[axis], 1)
    return spec._replace(strides=tuple(strides), alignment=16)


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
        case SSDProblem():
            return kernels.ssd(problem)
        case StepProblem():
            return kernels.ssd_step(problem)
        case BackwardProblem():
            return kernels.ssd_backward(problem)
    raise UnsupportedError(f"the {kernels.name} backend cannot run {problem.function}")


class StridedPlan:
    """Runs `kernels` on the arrays of `memory`.

    Two things cost a copy. An array that kernels cannot address goes through a dense one, and so
    does an operand that an output would overwrite before it is read.
    """

    def __init__(self, problem: Problem, kernels: Kernels, memory: Memory) -> None:
        """Choose the results' layout and the schedule."""
        self._problem, self._kernels, self._memory = problem, kernels, memory
        arrays = {i: spec for i, spec in enumerate(problem.operands) if isinstance(spec, Spec)}
        self._arrays = arrays
        self._leader = next(iter(arrays))
        self._unaddressable = frozenset(i for i, spec in arrays.items() if not _addressable(spec))
        given = problem.given or (False,) * len(problem.results)
        self._direct = [
            supplied and _addressable(spec)
            for supplied, spec in zip(given, problem.results, strict=True)
        ]
        self._usual = self._prepare(self._unaddressable)
        self._prepared = {self._unaddressable: self._usual}

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        """Return the results."""
        memory, like = self._memory, operands[self._leader]
        problem, launch = self._usual
        if out or self._unaddressable:
            return self._call_carefully(operands, out)
        results = [memory.empty(spec, like) for spec in problem.results]
        if launch is not None:
            self._launch(launch, operands, results, like)
        return results

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        """Say what the same call would do, without doing it."""
        copied = self._copied(operands, out)
        _, launch = self._variant(copied)
        if launch is None:
            return Explanation(self._kernels.name, 0, "", "nothing to compute")
        copies = len(copied) + sum(self._problem.given) - sum(self._direct)
        return Explanation(
            self._kernels.name, copies, launch.source, launch.schedule, launch.scratch_bytes
        )

    def _launch(
        self, launch: Launch, operands: Sequence[Any], results: Sequence[Array], like: Array
    ) -> None:
        memory = self._memory
        buffers = [*operands, *map(memory.buffer, results)]
        for slot in self._arrays:
            buffers[slot] = memory.buffer(buffers[slot])
        if size := launch.scratch_bytes:
            scratch = memory.empty(Spec((size,), "uint8", self._problem.device, (1,), 16), like)
            launch(buffers, memory.stream(like), memory.buffer(scratch))
        else:
            launch(buffers, memory.stream(like), None)

    def _call_carefully(self, operands: Sequence[Any], out: Sequence[Array | None]) -> list[Array]:
        memory, like = self._memory, operands[self._leader]
        copied = self._copied(operands, out)
        problem, launch = self._variant(copied)
        out = out or [None] * len(problem.results)
        operands = list(operands)
        for slot in copied:
            original, spec = operands[slot], problem.operands[slot]
            assert isinstance(spec, Spec)
            operands[slot] = memory.empty(spec, like)
            memory.assign(operands[slot], original)
        results = [
            target if direct else memory.empty(spec, like)
            for target, direct, spec in zip(out, self._direct, problem.results, strict=True)
        ]
        if isinstance(problem, StepProblem) and out[1] is not None:
            results[1] = operands[_STATE]
        if launch is not None:
            self._launch(launch, operands, results, like)
        for number, target in enumerate(out):
            if target is not None and target is not results[number]:
                memory.assign(target, results[number])
                results[number] = target
        return results

    def _variant(self, copied: frozenset[int]) -> tuple[Problem, Launch | None]:
        if copied not in self._prepared:
            self._prepared[copied] = self._prepare(copied)
        return self._prepared[copied]

    def _prepare(self, copied: frozenset[int]) -> tuple[Problem, Launch | None]:
        """Restate the problem as the kernels will see it, and schedule that."""
        operands = tuple(
            dense(self._arrays[slot]) if slot in copied else described
            for slot, described in enumerate(self._problem.operands)
        )
        problem = replace(self._problem, operands=operands)
        order = _result_order(problem)
        results = tuple(
            spec if direct else dense(spec, order)
            for spec, direct in zip(problem.results, self._direct, strict=True)
        )
        problem = replace(problem, results=results)
        if all(0 in spec.shape for spec in results):
            return problem, None
        return problem, schedule(self._kernels, problem)

    def _copied(self, operands: Sequence[Any], out: Sequence[Array | None]) -> frozenset[int]:
        """Return the slots of the operands that must be copied before this call."""
        copied = self._unaddressable
        for target, direct, written in zip(out, self._direct, self._problem.results, strict=False):
            if not direct:
                continue
            space, address = self._memory.locate(target)
            low, high = _span(written, address)
            for slot, spec in self._arrays.items():
                its_space, its_address = self._memory.locate(operands[slot])
                its_low, its_high = _span(spec, its_address)
                if its_space != space or its_high <= low or high <= its_low:
                    continue
                if its_address != address or not self._may_share(slot, written):
                    copied |= {slot}
        return copied

    def _may_share(self, slot: int, written: Spec) -> bool:
        """Return whether an output may start at the same address as this operand."""
        problem, spec = self._problem, self._arrays[slot]
        if isinstance(problem, StepProblem):
            return slot == _STATE
        return (
            isinstance(problem, ScanProblem)
            and View(slot, written.shape) in problem.inputs
            and all(seed.slot != slot for seed in problem.seeds)
            and ITEMSIZE[spec.dtype] == ITEMSIZE[written.dtype]
            and spec.shape == written.shape == problem.shape
            and element_strides(spec) == element_strides(written)
        )


_STATE = SSDOperands._fields.index("state")


def _addressable(spec: Spec) -> bool:
    assert spec.strides is not None
    itemsize = ITEMSIZE[spec.dtype]
    return 0 in spec.shape or (
        spec.alignment >= itemsize
        and all(
            size == 1 or stride % itemsize == 0
            for size, stride in zip(spec.shape, spec.strides, strict=True)
        )
    )


def _span(spec: Spec, address: int) -> tuple[int, int]:
    """Return the first byte of an array and the one after its last."""
    assert spec.strides is not None
    if 0 in spec.shape:
        return 0, 0
    low, high = address, address + ITEMSIZE[spec.dtype]
    for size, stride in zip(spec.shape, spec.strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def _result_order(problem: Problem) -> list[int] | None:
    """Lay results out like the input, so that kernels read and write in the same direction."""
    if isinstance(problem, ReduceProblem) and not problem.keepdims:
        kept = [axis for axis in range(len(problem.shape)) if axis not in problem.axes]
        return [kept.index(axis) for axis in memory_order(problem) if axis in kept]
    return memory_order(problem) if isinstance(problem, ScanProblem | ReduceProblem) else None

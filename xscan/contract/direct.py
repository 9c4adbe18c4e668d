"""The short way through a `StridedPlan`, for a call that copies nothing."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from xscan.contract.backend import Array
from xscan.contract.kernels import Kernels, Memory
from xscan.contract.problems import Problem, Spec
from xscan.contract.strided import StridedPlan


class FlatMemory(Memory, Protocol):
    """One device's memory, whose buffers are addresses in one space.

    What it returns is called at every launch, so each is the library's own function if possible.
    """

    @property
    def current_device(self) -> Callable[[], Hashable]:
        """Names the thread's device, as a `Spec` does."""

    @property
    def current_stream(self) -> Callable[[], Any]:
        """Does as `stream`."""

    def allocator(self, spec: Spec, *, temporary: bool = False) -> Callable[[], Array]:
        """Return what makes such an array, while its device is the current one."""


class DirectPlan(StridedPlan):
    """Binds the allocators and the launch in advance. Any unusual call takes the long way.

    A launch may list streams in `self_sufficient_on`, where it is given no scratch memory.
    """

    def __init__(
        self,
        problem: Problem,
        kernels: Kernels,
        memory: FlatMemory,
        temporary: Callable[[Spec, Array], Array] | None = None,
    ) -> None:
        super().__init__(problem, kernels, memory, temporary)
        problem, launch, scratch = self._usual
        copies = self._unaddressable or self._indirect
        self._launch = None if copies or launch is None else launch.__call__
        self._address, self._device = memory.buffer, problem.device
        self._current_device, self._stream = memory.current_device, memory.current_stream
        self._new = [memory.allocator(spec) for spec in problem.results]
        self._new_scratch = scratch and memory.allocator(scratch, temporary=True)
        self._spared = getattr(launch, "self_sufficient_on", ())
        self._spans = [
            (len(problem.operands) + number, slot, distances.start, distances.stop, may_coincide)
            for number, its_hazards in self._hazards
            for slot, distances, may_coincide in its_hazards
        ]

    def __call__(
        self, operands: Sequence[Any], out: Sequence[Array | None] = ()
    ) -> Sequence[Array]:
        """Return the results."""
        if (launch := self._launch) is None or self._current_device() != self._device:
            return super().__call__(operands, out)
        address, buffers = self._address, [*operands]
        results: list[Array] = []
        for slot in self._arrays:
            buffers[slot] = address(buffers[slot])
        for new in self._new:
            y = out[len(results)] if out else None
            results.append(y := new() if y is None else y)
            buffers.append(address(y))
        for written, slot, start, stop, may_coincide in self._spans:
            distance = buffers[slot] - buffers[written]
            if start <= distance < stop and (distance or not may_coincide):
                return super().__call__(operands, out)
        stream = self._stream()
        if self._new_scratch is None or stream in self._spared:
            launch(buffers, stream, None)
        else:
            scratch = self._new_scratch()
            launch(buffers, stream, address(scratch))
        return results

"""What every planner returns, and the `Launch` that runs it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from xscan.contract import Array
from xscan_opencl import runtime
from xscan_opencl.compiler import expand
from xscan_opencl.device import Device, Limits

SCRATCH = -1
"""The slot of scratch memory, which follows the operands and the results."""


class Step(NamedTuple):
    """One launch of a kernel."""

    kernel: runtime.Kernel
    groups: int
    arguments: Callable[[Sequence[Array]], Sequence[Any]]
    """From a call's arrays to buffers, `None`s and bytes."""


class Plan(NamedTuple):
    """Steps that run one after another. It is a pure function of a problem and `Limits`."""

    steps: Sequence[Step]
    schedule: str
    read: Sequence[int]
    written: Sequence[int]
    scratch_bytes: int = 0


class Launch:
    """Runs a plan, which is made again if a kernel, once built, cannot have groups of its size."""

    def __init__(self, planner: Callable[[Limits], Plan], device: Hashable) -> None:
        assert isinstance(device, Device)
        self._planner, self._device = planner, device
        self._plan, self._fits = planner(device.limits), False
        self.schedule, self.scratch_bytes = self._plan.schedule, self._plan.scratch_bytes

    @property
    def source(self) -> str:
        """The code that is compiled."""
        sources = dict.fromkeys(step.kernel.source for step in self._plan.steps)
        return "\n".join(expand(source, set()) for source in sources)

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        """Run, compiling first if need be."""
        if not self._fits:
            self._plan, self._fits = self._fit(self._plan), True
        steps, _, read, written, scratch_bytes = self._plan
        if scratch_bytes > self.scratch_bytes:
            import pyopencl.array

            scratch = pyopencl.array.empty(stream, scratch_bytes, "uint8")
        arrays = [*buffers, scratch]
        runtime.enqueue(
            stream,
            [(kernel, groups, arguments(arrays)) for kernel, groups, arguments in steps if groups],
            [arrays[slot] for slot in read],
            [arrays[slot] for slot in written],
        )

    def _fit(self, plan: Plan) -> Plan:
        for kernel, _, _ in plan.steps:
            if (limit := kernel.group_limit(self._device)) < kernel.group_size:
                return self._fit(self._planner(self._device.limits._replace(group_size=limit)))
        return plan

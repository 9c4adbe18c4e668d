"""Launching kernels, in order with whatever else touches their arrays."""

import threading
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, TypeAlias

from xscan.contract import Array
from xscan.contract.once import built_once
from xscan_opencl.compiler import build
from xscan_opencl.device import Device, device_of

PROGRAMS_KEPT = 256
_OUT_OF_ORDER = 1  # a cl_command_queue_properties bit
_EVENTS_KEPT = 8
"""How many events an array may gather before those that a new one implies are dropped."""

_recording = threading.Lock()


class Kernel:
    """A `kernel` function with a one-dimensional range. It is built for its first device."""

    def __init__(self, source: str, name: str, group_size: int) -> None:
        self.source, self.name, self.group_size = source, name, group_size
        self._functions: dict[tuple[type, ...], _Function] = {}

    def group_limit(self, device: Device) -> int:
        """Return the most work-items that a group can have, given the registers that each takes."""
        return _group_limit(self.source, self.name, device)

    def launch(self, queue: Any, groups: int, arguments: Sequence[Any], after: list[Any]) -> Any:
        """Enqueue `groups` work-groups to run after some events, and return their event."""
        types = tuple(map(type, arguments))
        if (function := self._functions.get(types)) is None:
            function = _function(self.source, self.name, device_of(queue), types)
            self._functions[types] = function
        return function(queue, groups * self.group_size, self.group_size, arguments, after)


@built_once(PROGRAMS_KEPT)
def _program(source: str, device: Device) -> Any:
    return build(source, device)


@built_once(PROGRAMS_KEPT)
def _function(source: str, name: str, device: Device, types: tuple[type, ...]) -> "_Function":
    return _Function(_program(source, device), name, types)


@built_once(PROGRAMS_KEPT)
def _group_limit(source: str, name: str, device: Device) -> int:
    import pyopencl as cl

    kernel = cl.Kernel(_program(source, device), name)
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle))


class _Function:
    """A kernel object for one list of argument types.

    NVIDIA's driver refuses a buffer in an argument that once held shared virtual memory.
    """

    def __init__(self, program: Any, name: str, types: tuple[type, ...]) -> None:
        import pyopencl as cl

        self._kernel = kernel = cl.Kernel(program, name)
        self._enqueue = cl.enqueue_nd_range_kernel
        self._lock = threading.Lock()
        self._setters = []
        for number, kind in enumerate(types):
            if kind is NoneType:  # Once is enough. Before PyOpenCL 2026.1.3, `set_arg` refuses it.
                kernel._set_arg_null(number)
            else:  # `set_arg` takes longer than a launch to find that an argument goes by value.
                setter = kernel._set_arg_buf if kind is bytes else kernel.set_arg
                self._setters.append((number, setter))

    def __call__(
        self, queue: Any, items: int, group_size: int, arguments: Sequence[Any], after: list[Any]
    ) -> Any:
        with self._lock:  # A kernel object holds its arguments until it is enqueued.
            for number, setter in self._setters:
                setter(number, arguments[number])
            return self._enqueue(queue, self._kernel, (items,), (group_size,), None, after)


Call: TypeAlias = tuple[Kernel, int, Sequence[Any]]
"""A kernel, its number of work-groups, and its arguments: buffers, `None` and bytes."""


def enqueue(
    queue: Any, calls: Iterable[Call], read: Sequence[Array], written: Sequence[Array]
) -> None:
    """Run kernels one after another, after the arrays' events, and leave an event in their place.

    Scratch counts as written.
    """
    arrays = (*read, *written)
    after = awaited = [event for x in arrays for event in x.events]
    others = False
    for x in arrays:
        if x.queue is not queue and x.queue != queue:
            others = True
            if x.queue is not None:
                x.queue.flush()  # An event that was never submitted cannot be waited for.
    last = None
    for kernel, groups, arguments in calls:
        last = kernel.launch(queue, groups, arguments, after)
        after = [last]
    if last is None:
        return
    if others or queue.properties & _OUT_OF_ORDER:
        # Only events keep a later write to an input from overtaking these reads.
        written = arrays
        _protect_pools(queue, last, arrays)
        queue.flush()
    for x in written:
        _record(x.events, last, awaited)


def _protect_pools(queue: Any, event: Any, arrays: Sequence[Array]) -> None:
    """Hold back later commands, which a pool may hand a buffer that is still in use."""
    import pyopencl as cl

    if queue.properties & _OUT_OF_ORDER and any(x.allocator is not None for x in arrays):
        cl.enqueue_barrier(queue, wait_for=[event])


def _record(events: list[Any], event: Any, awaited: list[Any]) -> None:
    """Do as `Array.add_event` does, but never block."""
    with _recording:
        if len(events) > _EVENTS_KEPT:
            events[:] = [old for old in events if old not in awaited]
        events.append(event)

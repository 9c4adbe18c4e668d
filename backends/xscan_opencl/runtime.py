"""Building kernels and launching them, in order with whatever else touches their arrays."""

import threading
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources
from typing import Any, TypeAlias

import numpy as np

from xscan.contract import Array
from xscan.contract.cache import cached
from xscan_opencl.device import Device

_OPTIONS = "-cl-std=CL1.2 -w"
_UNCACHED = ("Portable Computing Language", "Oclgrind")
"""PoCL has its own cache, and asking for a binary makes it compile twice. Oclgrind interprets."""
_OUT_OF_ORDER = 1  # a cl_command_queue_properties bit
_EVENTS_KEPT = 8
"""How many events an array may gather before those that a new one implies are dropped."""

_building = threading.Lock()
_recording = threading.Lock()


@cache
def read(*names: str) -> str:
    """Return files of the `kernels` folder, joined in order, so that a source stands alone."""
    folder = resources.files(__package__) / "kernels"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


class Kernel:
    """A `kernel` function with a one-dimensional range. It is built at its first launch."""

    def __init__(self, source: str, name: str, device: Device, group_size: int) -> None:
        self.source, self.name, self.device, self.group_size = source, name, device, group_size
        self._functions: dict[tuple[type, ...], _Function] = {}

    def launch(self, queue: Any, groups: int, arguments: Sequence[Any], after: list[Any]) -> Any:
        """Enqueue `groups` work-groups to run after some events, and return their event."""
        types = tuple(map(type, arguments))
        function = self._functions.get(types) or self._build(types)
        return function(queue, groups * self.group_size, self.group_size, arguments, after)

    def _build(self, types: tuple[type, ...]) -> "_Function":
        built, source, key = self.device.built, self.source, (self.source, self.name, types)
        with _building:
            if source not in built:
                built[source] = _program(source, self.device)
            if key not in built:
                built[key] = _Function(built[source], self.name, types)
        self._functions[types] = built[key]
        return self._functions[types]


class _Function:
    """A kernel object for one list of argument types.

    NVIDIA's driver refuses a buffer in an argument that once held shared virtual memory.
    """

    def __init__(self, program: Any, name: str, types: tuple[type, ...]) -> None:
        import pyopencl as cl

        self._kernel = kernel = cl.Kernel(program, name)
        self._enqueue = cl.enqueue_nd_range_kernel
        self._lock = threading.Lock()
        # `set_arg` takes longer than a launch to find that an argument goes by value.
        self._setters = [
            kernel._set_arg_buf if issubclass(kind, bytes | np.generic) else kernel.set_arg
            for kind in types
        ]

    def __call__(
        self, queue: Any, items: int, group_size: int, arguments: Sequence[Any], after: list[Any]
    ) -> Any:
        with self._lock:  # A kernel object holds its arguments until it is enqueued.
            for number, setter in enumerate(self._setters):
                setter(number, arguments[number])
            return self._enqueue(queue, self._kernel, (items,), (group_size,), None, after)


Call: TypeAlias = tuple[Kernel, int, Sequence[Any]]
"""A kernel, its number of work-groups, and its arguments: buffers, `None`, NumPy scalars, bytes."""


def enqueue(
    queue: Any, calls: Iterable[Call], read: Sequence[Array], written: Sequence[Array]
) -> None:
    """Run kernels one after another, after the arrays' events, and leave an event in their place.

    Scratch counts as written.
    """
    arrays = (*read, *written)
    after = awaited = [event for x in arrays for event in x.events]
    others = {x.queue for x in arrays if x.queue is not queue} - {queue}
    for other in others - {None}:
        other.flush()  # An event that was never submitted cannot be waited for.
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


def _program(source: str, device: Device) -> Any:
    """Build a program, through the cache of binaries."""
    import pyopencl as cl

    handle, fresh, options = device.handle, [], _OPTIONS
    if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options += " -cl-fp32-correctly-rounded-divide-sqrt"

    def from_source() -> Any:
        # Not `cl.Program`, which would keep a second cache, and warn of every remark.
        program = cl._cl._Program(device.context, source)
        try:
            program._build(options.encode(), [handle])
        except cl.Error as error:
            error.add_note(program.get_build_info(handle, cl.program_build_info.LOG))
            raise
        return program

    def binary() -> bytes:
        fresh.append(program := from_source())
        place = program.get_info(cl.program_info.DEVICES).index(handle)
        return bytes(program.get_info(cl.program_info.BINARIES)[place])

    if handle.platform.name in _UNCACHED:
        return from_source()
    key = f"{handle.platform.version} {handle.name} {handle.driver_version} {options}\n{source}"
    image = cached("clbin", key, binary)
    if fresh:
        return fresh[0]
    try:
        program = cl._cl._Program(device.context, [handle], [image])
        program._build(options.encode(), [handle])
    except cl.Error:  # The driver no longer takes what it once made.
        return from_source()
    return program

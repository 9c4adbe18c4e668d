"""Building kernels and launching them, in order with whatever else touches their arrays."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import resources
from types import NoneType
from typing import Any, Protocol, TypeAlias

from xscan.contract import Array, Launch
from xscan.contract.cache import cached
from xscan.contract.once import built_once
from xscan_opencl.device import Device, Limits

PROGRAMS_KEPT = 256
_OPTIONS = "-cl-std=CL1.2 -w"
_UNCACHED = ("Portable Computing Language", "Oclgrind")
"""PoCL has its own cache, and asking for a binary makes it compile twice. Oclgrind interprets."""
_OUT_OF_ORDER = 1  # a cl_command_queue_properties bit
_EVENTS_KEPT = 8
"""How many events an array may gather before those that a new one implies are dropped."""

_recording = threading.Lock()


@cache
def read(*names: str) -> str:
    """Return files of the `kernels` folder, joined in order, so that a source stands alone."""
    folder = resources.files(__package__) / "kernels"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


class Kernel:
    """A `kernel` function with a one-dimensional range. It is built when it is first needed."""

    def __init__(self, source: str, name: str, device: Device, group_size: int) -> None:
        self.source, self.name, self.device, self.group_size = source, name, device, group_size
        self._functions: dict[tuple[type, ...], _Function] = {}

    def group_limit(self) -> int:
        """Return the most work-items that a group can have, given the registers that each takes."""
        return _group_limit(self.source, self.name, self.device)

    def launch(self, queue: Any, groups: int, arguments: Sequence[Any], after: list[Any]) -> Any:
        """Enqueue `groups` work-groups to run after some events, and return their event."""
        types = tuple(map(type, arguments))
        if (function := self._functions.get(types)) is None:
            self._functions[types] = function = _function(
                self.source, self.name, self.device, types
            )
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
        # `set_arg` takes longer than a launch to find that an argument goes by value.
        # Before PyOpenCL 2026.1.3 it also refuses `None`.
        setters = {bytes: kernel._set_arg_buf, NoneType: lambda at, _: kernel._set_arg_null(at)}
        self._setters = [setters.get(kind, kernel.set_arg) for kind in types]

    def __call__(
        self, queue: Any, items: int, group_size: int, arguments: Sequence[Any], after: list[Any]
    ) -> Any:
        with self._lock:  # A kernel object holds its arguments until it is enqueued.
            for number, setter in enumerate(self._setters):
                setter(number, arguments[number])
            return self._enqueue(queue, self._kernel, (items,), (group_size,), None, after)


Call: TypeAlias = tuple[Kernel, int, Sequence[Any]]
"""A kernel, its number of work-groups, and its arguments: buffers, `None` and bytes."""


class Planned(Launch, Protocol):
    """A launch that names its kernels."""

    @property
    def kernels(self) -> Sequence[Kernel]:
        """All that it runs."""


class Fitted:
    """A launch that is planned again if a kernel, once built, cannot have groups of its size."""

    def __init__(self, plan: Callable[[Limits], Planned], device: Device) -> None:
        self._plan, self._limits, self._fits = plan, device.limits, False
        self._launch = plan(device.limits)
        self.scratch_bytes = self._launch.scratch_bytes

    @property
    def source(self) -> str:
        """The code that is compiled."""
        return self._launch.source

    @property
    def schedule(self) -> str:
        """How the work is divided."""
        return self._launch.schedule

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        """Run."""
        if not self._fits:
            self._launch, self._fits = self._fit(self._launch), True
        if self._launch.scratch_bytes > self.scratch_bytes:
            import pyopencl.array

            scratch = pyopencl.array.empty(stream, self._launch.scratch_bytes, "uint8")
        self._launch(buffers, stream, scratch)

    def _fit(self, launch: Planned) -> Planned:
        for kernel in launch.kernels:
            if (limit := kernel.group_limit()) < kernel.group_size:
                return self._fit(self._plan(self._limits._replace(group_size=limit)))
        return launch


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


def build(source: str, device: Device) -> Any:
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

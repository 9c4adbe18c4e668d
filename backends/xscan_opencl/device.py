"""Devices: what schedules may know of them, and how long the driver's objects are kept."""

import atexit
import os
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from xscan.contract.once import delaying_fork

OLDEST_PYOPENCL = (2025, 1)
QUEUES_KEPT = 32


class Limits(NamedTuple):
    """All that a schedule depends on. Tests make these up, since planning needs no device."""

    cpu: bool
    """Whether a work-group is a loop on one core, so that long serial runs are best."""
    compute_units: int
    group_size: int
    """The most work-items that a group can have."""
    local_bytes: int
    float64: bool
    argument_bytes: int = 1024
    """What a kernel's arguments may take together."""


@dataclass(eq=False, repr=False)
class Device:
    """One device in one context: what `Spec.device` holds. There is one object for each."""

    context: Any
    """On Intel's runtime a queue does not keep its context alive, so this does."""
    handle: Any
    limits: Limits

    @classmethod
    def of(cls, context: Any, handle: Any) -> "Device":
        """Return the one object for a context and a `pyopencl.Device`."""
        kinds = driver().device_type
        limits = Limits(
            cpu=bool(handle.type & kinds.CPU) and not handle.type & kinds.GPU,
            compute_units=handle.max_compute_units,
            group_size=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            local_bytes=handle.local_mem_size,
            float64="cl_khr_fp64" in handle.extensions.split(),
            argument_bytes=handle.max_parameter_size,
        )
        with _lock:
            key = context.int_ptr, handle.int_ptr
            return _devices.setdefault(key, cls(context, handle, limits))

    def __repr__(self) -> str:
        return f"{self.handle.name.strip()} in context {self.context.int_ptr:#x}"


_lock = threading.Lock()
_driver_process: int | None = None
"""The process that first used OpenCL."""
_devices: WeakValueDictionary[tuple[int, int], Device] = WeakValueDictionary()
_queues: dict[Any, Device] = {}
_inherited: list[object] = []


@delaying_fork()
def driver() -> Any:
    """Return PyOpenCL, unless this is a forked child: there the driver has lost its threads.

    This comes before every lock of the backend, so no child waits for one that its parent held.
    """
    global _driver_process
    _driver_process = _driver_process or os.getpid()
    if _driver_process != os.getpid():
        raise RuntimeError(
            "OpenCL cannot run in a process that was forked after its parent used it; "
            "start processes with multiprocessing's 'spawn' or 'forkserver' method"
        )
    try:
        import pyopencl as cl
    except ImportError as error:
        raise ImportError(
            "the opencl backend needs PyOpenCL: pip install 'xscan[opencl]', "
            "or 'xscan[pocl]' to get a CPU device with it"
        ) from error
    if cl.VERSION < OLDEST_PYOPENCL:
        raise ImportError(
            f"the opencl backend needs PyOpenCL {'.'.join(map(str, OLDEST_PYOPENCL))} or later, "
            f"but this is {cl.VERSION_TEXT}: pip install --upgrade pyopencl"
        )
    return cl


def device_of(queue: Any) -> Device:
    """Return the device that a queue feeds."""
    return _queues.get(queue) or _register(queue)


def _register(queue: Any) -> Device:
    driver()
    device = Device.of(queue.context, queue.device)
    with _lock:
        _queues[queue] = device
        if len(_queues) > QUEUES_KEPT:
            del _queues[next(iter(_queues))]
    return device


def finish_queues() -> None:
    """Wait for the work in flight: the driver's threads crash if it is unloaded under them."""
    for queue in list(_queues):
        queue.finish()


def _forget_queues() -> None:
    _inherited.append(_queues.copy())  # To release them would be to call the driver.
    _queues.clear()


atexit.register(finish_queues)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_queues)

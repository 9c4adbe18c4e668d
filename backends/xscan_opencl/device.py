"""Devices: what schedules may know of them, and the queue that is used when none is named."""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

_lock = threading.RLock()
_driver_process: int | None = None
"""The process that first used OpenCL."""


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
    handle: Any
    limits: Limits
    built: dict[Hashable, Any] = field(default_factory=dict)
    """The runtime's programs and kernel objects."""

    def __repr__(self) -> str:
        return f"{self.handle.name.strip()} in context {self.context.int_ptr:#x}"


_devices: WeakValueDictionary[tuple[int, int], Device] = WeakValueDictionary()


@lru_cache(maxsize=32)
def device_of(queue: Any) -> Device:
    """Return the device that a queue feeds."""
    _claim_driver()
    context, handle = queue.context, queue.device
    with _lock:
        device = Device(context, handle, _limits(handle))
        return _devices.setdefault((context.int_ptr, handle.int_ptr), device)


def default_queue() -> Any:
    """Return the shared queue: on the device of `PYOPENCL_CTX`, else on a GPU if there is one."""
    _claim_driver()
    with _lock:
        return _default_queue()


@lru_cache(maxsize=32)
def spare_queue(context: Any) -> Any:
    """Return the queue for arrays that have none."""
    import pyopencl as cl

    return cl.CommandQueue(context, context.devices[0])


def usable_devices() -> list[Any]:
    """Return the devices that can build and run kernels, GPUs first, or raise if there is none."""
    import pyopencl as cl

    _claim_driver()
    advice = "install your GPU's OpenCL driver, or `pip install 'xscan[pocl]'` for the CPU"
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise RuntimeError(f"OpenCL has no platform: {advice}") from error
    found = [device for platform in platforms for device in platform.get_devices()]
    found = [device for device in found if device.available and device.compiler_available]
    if not found:
        raise RuntimeError(f"OpenCL has no device: {advice}")
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def _claim_driver() -> None:
    """Refuse to go on in a forked child, where the driver has lost its threads and would hang."""
    global _driver_process
    _driver_process = _driver_process or os.getpid()
    if _driver_process != os.getpid():
        raise RuntimeError(
            "OpenCL cannot run in a process that was forked after its parent used it; "
            "start processes with multiprocessing's 'spawn' or 'forkserver' method"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=device_of.cache_clear)


@cache
def _default_queue() -> Any:
    _replace_unwritable_caches()
    try:
        import pyopencl as cl
    except ImportError as error:
        raise ImportError(
            "the opencl backend needs PyOpenCL: pip install 'xscan[opencl]', "
            "or 'xscan[pocl]' to get a CPU device with it"
        ) from error

    devices = usable_devices()
    if os.environ.get("PYOPENCL_CTX"):
        devices = cl.create_some_context(interactive=False).devices
    return cl.CommandQueue(cl.Context(devices[:1]))


def _replace_unwritable_caches() -> None:
    """Let PoCL and PyOpenCL start under a read-only home, which neither does by itself."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
        if "POCL_CACHE_DIR" not in os.environ:
            os.environ["POCL_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="xscan-pocl-")
            atexit.register(shutil.rmtree, temporary, ignore_errors=True)


def _limits(handle: Any) -> Limits:
    import pyopencl as cl

    return Limits(
        cpu=bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU,
        compute_units=handle.max_compute_units,
        group_size=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        local_bytes=handle.local_mem_size,
        float64="cl_khr_fp64" in handle.extensions.split(),
        argument_bytes=handle.max_parameter_size,
    )

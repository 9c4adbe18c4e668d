"""Finding the devices that work, and the queues for arrays that name none."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from xscan.contract.once import built_once
from xscan_opencl.compiler import build
from xscan_opencl.device import QUEUES_KEPT, Device, driver, finish_queues

_PROBE = "kernel void probe(global int* answer) { *answer = 42; }"
_DRIVERS = "install your GPU's OpenCL driver, or for the CPU"


def default_queue() -> Any:
    """Return the shared queue: on the device of `PYOPENCL_CTX`, else on the best that works."""
    _replace_unwritable_caches()
    driver()
    return _default()[0]


@lru_cache(maxsize=QUEUES_KEPT)
def spare_queue(context: Any) -> Any:
    """Return the queue for arrays that have none."""
    return driver().CommandQueue(context, context.devices[0])


def usable_devices() -> list[Any]:
    """Return the devices on which a kernel has run, that of the shared queue first."""
    shared = default_queue().device
    return [shared, *(other for other in _listed() if other != shared and _works(other))]


@built_once(1)
def _default() -> tuple[Any, Device]:
    cl, faults = driver(), []
    named = os.environ.get("PYOPENCL_CTX")
    for handle in cl.choose_devices(interactive=False) if named else _listed():
        try:
            return _probe(handle)
        except (cl.Error, RuntimeError) as error:
            faults.append((handle, error))
    raise RuntimeError("\n".join(_explain(faults)))


def _listed() -> list[Any]:
    """Return the devices of every platform that answers, GPUs first."""
    cl, found = driver(), []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    return sorted(found, key=lambda handle: not handle.type & cl.device_type.GPU)


def _probe(handle: Any) -> tuple[Any, Device]:
    """Return a queue in a new context, and the device that keeps that alive, if a kernel runs."""
    cl, answer = driver(), np.zeros(1, np.int32)
    context = cl.Context([handle])
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    device = Device.of(context, handle)
    kernel = cl.Kernel(build(_PROBE, device), "probe")
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, answer, buffer)
    if answer[0] != 42:
        raise RuntimeError("it gave a wrong answer")
    return queue, device


@cache
def _works(handle: Any) -> bool:
    try:
        _probe(handle)
    except (driver().Error, RuntimeError):
        return False
    return True


def _explain(faults: Sequence[tuple[Any, Exception]]) -> Iterator[str]:
    """Say why no device works. The first line stands alone: it has a reason and the remedy."""
    if not faults:
        yield f"OpenCL has no device: {_DRIVERS} `pip install 'xscan[pocl]'`"
    for number, (handle, error) in enumerate(faults):
        log = "\n".join(getattr(error, "__notes__", ())).splitlines()
        reason = next((line for line in log if "error" in line), str(error).partition("\n")[0])
        name = f"{handle.name.strip()} ({handle.platform.name} {handle.driver_version})"
        remedy = (
            f"; {_DRIVERS} a newer PoCL (`apt install pocl-opencl-icd`, or conda-forge's pocl-cpu)"
        )
        yield f"the OpenCL device {name} cannot run a kernel: {reason}{'' if number else remedy}"


@cache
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
            atexit.register(finish_queues)  # Runs first: PoCL may be compiling into the folder.

"""Each backend's own arrays: how to make, await, sample and weigh them."""

import os
import platform
import tracemalloc
from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import xscan
from xscan.contract import Array, Shape

Index: TypeAlias = tuple[int | slice, ...]


class Arrays(ABC):
    """One library's arrays on one device."""

    def share(self, x: Array) -> Array:
        """Return one of the device's own arrays as this library's, over the same memory."""
        return x

    @abstractmethod
    def synchronize(self, result: Any) -> None:
        """Return when `result`, and all that was started before it, is computed."""

    @abstractmethod
    def fetch(self, x: Array, index: Index) -> NDArray[Any]:
        """Copy part of an array to the host."""

    def peak(self, call: Callable[[], Any]) -> int | None:
        """Make a call, and return the most bytes that it held, if the library can tell."""
        return None


class Device(Arrays):
    """A backend's device, with the backend's own array type."""

    name: str
    model: str
    memory: int
    is_gpu: bool

    def elements(self, full: bool) -> int:
        """Return the size of the scan tables' inputs: a power of two, far beyond any cache."""
        wanted = (1 << 28 if self.is_gpu else 1 << 25) // (1 if full else 4)
        room = self.memory // 4 // (64 if self.is_gpu else 16)
        return min(wanted, 1 << room.bit_length() - 1)

    def tiled(self, block: NDArray[Any], shape: Shape, offset: int = 0) -> Array:
        """Return an array that repeats `block`, starting `offset` elements into its buffer."""
        size = prod(shape) + offset
        flat = self._empty(size, np.dtype(f"u{block.itemsize}"))
        filled = min(size, block.size)
        flat[:filled] = self.upload(block[:filled].view(flat.dtype))
        while filled < size:
            more = min(filled, size - filled)
            flat[filled : filled + more] = flat[:more]
            filled += more
        return flat.view(block.dtype)[offset:].reshape(shape)

    def upload(self, host: NDArray[Any]) -> Array:
        """Copy a host array to the device."""
        return xscan.asarray(host, backend=self.name)

    def copy(self, x: Array) -> Array:
        """Copy a dense array into a new one, as fast as the device can."""
        return x.copy()

    def release(self) -> None:
        """Hand back pooled memory, so that the next suite and its peers have room."""

    @abstractmethod
    def _empty(self, size: int, dtype: np.dtype[Any]) -> Array: ...


class Host(Device):
    """The CPU, and NumPy's arrays."""

    name, is_gpu = "numpy", False

    def __init__(self) -> None:
        self.model, self.memory = platform.processor() or platform.machine(), 8 << 30
        if (info := Path("/proc/cpuinfo")).exists():
            names = [line for line in info.read_text().splitlines() if "model name" in line]
            self.model = names[0].partition(": ")[2] if names else self.model
        self.model += f", {cores()} cores"
        if hasattr(os, "sysconf"):
            self.memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def synchronize(self, result: Any) -> None:
        """Do nothing: a call returns when it is done."""

    def fetch(self, x: Array, index: Index) -> NDArray[Any]:
        """Copy part of an array."""
        return np.array(np.asarray(x)[index])

    def peak(self, call: Callable[[], Any]) -> int:
        """Trace the allocations of a call."""
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def _empty(self, size: int, dtype: np.dtype[Any]) -> Array:
        # Aligned as a GPU's allocations are, and as JAX needs if it is to share the memory.
        raw = np.empty(size * dtype.itemsize + 64, np.uint8)
        return raw[-raw.ctypes.data % 64 :][: size * dtype.itemsize].view(dtype)


class Cuda(Device):
    """The current NVIDIA GPU, and CuPy's arrays."""

    name, is_gpu = "cuda", True

    def __init__(self) -> None:
        self._device = self.upload(np.zeros(1)).device
        import cupy

        self._cupy, self._pool = cupy, cupy.get_default_memory_pool()
        self.model = cupy.cuda.runtime.getDeviceProperties(self._device.id)["name"].decode()
        self.memory = self._device.mem_info[0]

    def synchronize(self, result: Any) -> None:
        """Wait for every stream."""
        self._device.synchronize()

    def fetch(self, x: Array, index: Index) -> NDArray[Any]:
        """Copy part of an array, as integers so that CuPy compiles few kernels to gather it."""
        return np.asarray(x.view(f"u{x.itemsize}")[index].get().view(x.dtype))

    def peak(self, call: Callable[[], Any]) -> int:
        """Watch the memory pool during a call."""
        held = [self._pool.used_bytes()]

        def allocate(size: int) -> Any:
            pointer = self._pool.malloc(size)
            held.append(self._pool.used_bytes())
            return pointer

        with self._cupy.cuda.using_allocator(allocate):
            call()
        return int(max(held) - held[0])

    def copy(self, x: Array) -> Array:
        """Copy with the driver. CuPy's own kernel reaches about half its speed."""
        target = self._cupy.empty_like(x)
        target.data.copy_from_device_async(x.data, x.nbytes)
        return target

    def release(self) -> None:
        """Empty the memory pool."""
        self._pool.free_all_blocks()

    def _empty(self, size: int, dtype: np.dtype[Any]) -> Array:
        return self._cupy.empty(size, dtype)


class OpenCL(Device):
    """The default OpenCL device, and PyOpenCL's arrays from the allocator that `asarray` uses."""

    name = "opencl"

    def __init__(self) -> None:
        probe = xscan.asarray(np.zeros(1, np.float32), backend="opencl")
        import pyopencl
        from pyopencl import array, tools

        self._queue = probe.queue
        device = self._queue.device
        self.model = f"{device.name} ({device.platform.name})"
        self.memory, self.is_gpu = device.global_mem_size, device.type == pyopencl.device_type.GPU
        self._array, self._allocator = (
            array,
            probe.allocator or tools.DeferredAllocator(probe.context),
        )
        self._requested = 0

    def upload(self, host: NDArray[Any]) -> Array:
        """Copy a host array to the device."""
        return self._array.to_device(self._queue, host, allocator=self._allocate)

    def synchronize(self, result: Any) -> None:
        """Drain the queue."""
        self._queue.finish()

    def fetch(self, x: Array, index: Index) -> NDArray[Any]:
        """Copy part of an array, gathering it first if it has gaps."""
        view = x[index] if index else x
        if view.flags.c_contiguous:
            return np.asarray(view.get())
        axes = np.indices(view.shape, sparse=True)
        places = view.offset + sum(i * step for i, step in zip(axes, view.strides, strict=True))
        size, bits = x.base_data.size // x.dtype.itemsize, f"u{x.dtype.itemsize}"
        whole = self._array.Array(self._queue, size, bits, data=x.base_data)
        part = self._array.take(whole, self.upload(places.ravel() // x.dtype.itemsize))
        return np.asarray(part.get().view(x.dtype).reshape(view.shape))

    def peak(self, call: Callable[[], Any]) -> int:
        """Add up what a call asks of its inputs' allocator."""
        before = self._requested
        call()
        return self._requested - before

    def _allocate(self, size: int) -> Any:
        self._requested += size
        return self._allocator(size)

    def _empty(self, size: int, dtype: np.dtype[Any]) -> Array:
        return self._array.empty(self._queue, size, dtype, allocator=self._allocate)


DEVICES: dict[str, Callable[[], Device]] = {"numpy": Host, "cuda": Cuda, "opencl": OpenCL}


def cores() -> int:
    """Return the number of CPUs that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

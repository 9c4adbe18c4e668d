"""Devices and kernel launches, through CuPy's driver bindings."""

import ctypes
import os
import struct
import threading
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

from xscan_cuda import compiler

_MAX_PARAMETER_BYTES = 32764
_SHARED_SIZE_BYTES, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 1, 8  # of CUfunction_attribute


class Device(NamedTuple):
    """What schedules may know of a GPU. Tests make these up, since planning needs no device."""

    ordinal: int
    architecture: int
    """The compute capability, as in 90."""
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one block can have."""
    cache_bytes: int = 0
    """The size of L2."""


@cache
def device(ordinal: Hashable) -> Device:
    """Describe a GPU. Tests set `_XSCAN_CUDA_ARCH` to run an older one's kernels, from PTX."""
    found = _query(ordinal)
    return found._replace(architecture=int(os.environ.get("_XSCAN_CUDA_ARCH", found.architecture)))


class Kernel:
    """A `__global__` function whose one parameter is a struct. Compiled at its first launch."""

    def __init__(
        self,
        source: str,
        name: str,
        device: Device,
        *,
        layout: str,
        threads: int,
        shared_bytes: int = 0,
        options: tuple[str, ...] = (),
    ) -> None:
        """Describe a kernel.

        Args:
            source: A whole translation unit, in which `name` is `extern "C"`.
            name: The function.
            device: Where it will run.
            layout: The parameter's members, as a native `struct` format.
            threads: The size of a block.
            shared_bytes: Dynamic shared memory.
            options: For NVRTC.
        """
        self.source, self.name, self.device, self.options = source, name, device, options
        self.threads, self.shared_bytes = threads, shared_bytes
        self._pack = struct.Struct(layout).pack_into
        self._function = 0

    def launch(
        self, blocks: int, stream: int, *members: Any, zero: tuple[int, int] = (0, 0)
    ) -> None:
        """Enqueue a one-dimensional grid, after clearing the (address, bytes) of `zero`."""
        runtime, launch, parameter, parameter_list = _thread.tools
        if (current := runtime.getDevice()) != self.device.ordinal:
            runtime.setDevice(self.device.ordinal)
            try:
                self.launch(blocks, stream, *members, zero=zero)
            finally:
                runtime.setDevice(current)
            return
        function = self._function or self._load()
        if zero[1]:
            runtime.memsetAsync(zero[0], 0, zero[1], stream)
        self._pack(parameter, 0, *members)
        launch(
            function, blocks, 1, 1, self.threads, 1, 1, self.shared_bytes, stream, parameter_list, 0
        )

    def _load(self) -> int:
        from cupy.cuda import driver

        module = _module(self.source, self.device, self.options)
        function: int = driver.moduleGetFunction(module, self.name)
        if self.shared_bytes:
            # The most, not this launch's need: other launches share the function.
            static = driver.funcGetAttribute(_SHARED_SIZE_BYTES, function)
            most = self.device.shared_bytes - static
            driver.funcSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, most)
        self._function = function
        return function


@cache
def _query(ordinal: int) -> Device:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
    return Device(
        ordinal,
        10 * properties["major"] + properties["minor"],
        properties["multiProcessorCount"],
        properties["sharedMemPerBlockOptin"],
        properties["l2CacheSize"],
    )


@cache
def _module(source: str, device: Device, options: tuple[str, ...]) -> int:
    """Load a module for good: a captured graph may launch its kernels at any later time."""
    from cupy.cuda import driver

    exact = device.architecture == _query(device.ordinal).architecture
    image = compiler.build(source, compiler.target_for(device.architecture, exact=exact), options)
    module: int = driver.moduleLoadData(image)
    return module


class _Thread(threading.local):
    """What one thread launches with, made at its first launch. A launch releases the GIL."""

    def __getattr__(self, name: str) -> Any:
        from cupy.cuda import driver, runtime

        runtime.setDevice(runtime.getDevice())  # Binds a context to this thread, for the driver.
        parameter = ctypes.create_string_buffer(_MAX_PARAMETER_BYTES)
        self.pointer = ctypes.c_void_p(ctypes.addressof(parameter))
        self.tools = runtime, driver.launchKernel, parameter, ctypes.addressof(self.pointer)
        return self.__dict__[name]


_thread = _Thread()

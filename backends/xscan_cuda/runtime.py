"""Devices and kernel launches, through CuPy's driver bindings."""

import contextlib
import ctypes
import os
import struct
import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

from xscan.contract.once import built_once, delaying_fork
from xscan_cuda import compiler

_MAX_PARAMETER_BYTES = 32764
_SHARED_SIZE_BYTES, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 1, 8  # of CUfunction_attribute
_KEPT_MODULES = 256
"""How many stay loaded though no plan holds them."""
_UNLOADED_TOGETHER = 64
"""Unloading waits for the whole GPU, so it is done seldom."""
_ZEROS_BYTES = 1 << 23
MOST_ZEROS = 1 << 20
"""The bytes that one call may take of `Zeros`."""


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

    def launch(self, blocks: int, stream: int, members: Sequence[Any], cleared: Any = None) -> None:
        """Enqueue a one-dimensional grid, after zeroing the (address, bytes) of `cleared`."""
        runtime, launch, parameter, parameter_list = _thread.tools
        if (current := runtime.getDevice()) != self.device.ordinal:
            runtime.setDevice(self.device.ordinal)
            try:
                self.launch(blocks, stream, members, cleared)
            finally:
                runtime.setDevice(current)
            return
        function = self._function or self._load(stream)
        if stream and runtime.streamIsCapturing(stream):
            _captured.add(self._module)
        if cleared:
            runtime.memsetAsync(cleared[0], 0, cleared[1], stream)
        self._pack(parameter, 0, *members)
        launch(
            function, blocks, 1, 1, self.threads, 1, 1, self.shared_bytes, stream, parameter_list, 0
        )

    @delaying_fork()
    def _load(self, stream: int) -> int:
        from cupy.cuda import driver

        _unload_unused(self.device.ordinal, stream)
        # Threads may race here. All of them take the module that the first has stored.
        loaded = _load_module(self.source, self.device, self.options)
        self._module: _Module = vars(self).setdefault("_module", loaded)
        function: int = driver.moduleGetFunction(self._module.handle, self.name)
        if self.shared_bytes:
            # The most, not this launch's need: other launches share the function.
            static = driver.funcGetAttribute(_SHARED_SIZE_BYTES, function)
            most = self.device.shared_bytes - static
            driver.funcSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, most)
        self._function = function
        return function


class Zeros:
    """Scratch memory for the default stream of the current GPU, which is cleared all at once.

    Allocating and clearing a launch's few bytes costs more than the launch. That stream runs
    everything in order, lasts as long as the process, and cannot be captured, so one clearing can
    serve many launches.
    """

    def __init__(self, ordinal: int) -> None:
        from cupy.cuda import runtime

        self.give_back = partial(_idle_zeros[ordinal].append, self)
        self._clear, self._start = runtime.memsetAsync, runtime.malloc(_ZEROS_BYTES)
        self._used = _ZEROS_BYTES

    @staticmethod
    def borrow(ordinal: int) -> "Zeros":
        """Return some that no other thread uses, until `give_back`."""
        try:
            return _idle_zeros[ordinal].pop()
        except IndexError:
            return Zeros(ordinal)

    def take(self, size: int) -> int:
        """Return the address of zeros, for launches that are enqueued before the next `take`."""
        if self._used + size > _ZEROS_BYTES:
            self._clear(self._start, 0, _ZEROS_BYTES, 0)
            self._used = 0
        address: int = self._start + self._used
        self._used += size + -size % 256
        return address


_idle_zeros: defaultdict[int, list[Zeros]] = defaultdict(list)


@built_once(None)
def _query(ordinal: Any) -> Device:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
    return Device(
        ordinal,
        10 * properties["major"] + properties["minor"],
        properties["multiProcessorCount"],
        properties["sharedMemPerBlockOptin"],
        properties["l2CacheSize"],
    )


def compile_together(kernels: Iterable[Kernel]) -> None:
    """Compile kernels side by side, ahead of their first launches."""
    _images(*dict.fromkeys((kernel.source, kernel.device, kernel.options) for kernel in kernels))


@built_once(_KEPT_MODULES)
def _images(*modules: tuple[str, Device, tuple[str, ...]]) -> None:
    with ThreadPoolExecutor() as pool:  # NVRTC releases the GIL.
        list(pool.map(lambda module: _image(*module), modules))


@built_once(16)
def _image(source: str, device: Device, options: tuple[str, ...]) -> bytes:
    exact = device.architecture == _query(device.ordinal).architecture
    return compiler.build(source, compiler.target_for(device.architecture, exact=exact), options)


class _Module:
    """Machine code on the current GPU. Once nothing refers to it, it waits to be unloaded."""

    def __init__(self, source: str, device: Device, options: tuple[str, ...]) -> None:
        from cupy.cuda import driver

        self.handle: int = driver.moduleLoadData(_image(source, device, options))
        weakref.finalize(self, _unused[device.ordinal].append, self.handle)


_load_module = built_once(_KEPT_MODULES)(_Module)
_unused: defaultdict[int, list[int]] = defaultdict(list)
_captured: set[_Module] = set()
"""These stay for good: a graph may launch their kernels at any later time."""


def _unload_unused(ordinal: int, stream: int) -> None:
    """Unload from the current GPU, unless the wait for kernels in flight would spoil a capture."""
    from cupy.cuda import driver, runtime

    unused = _unused[ordinal]
    if len(unused) < _UNLOADED_TOGETHER or (stream and runtime.streamIsCapturing(stream)):
        return
    handles = []
    with contextlib.suppress(IndexError):
        while True:
            handles.append(unused.pop())
    runtime.deviceSynchronize()
    for handle in handles:
        driver.moduleUnload(handle)


class _Thread(threading.local):
    """What one thread launches with, made at its first launch. A launch releases the GIL."""

    @delaying_fork()
    def __getattr__(self, name: str) -> Any:
        from cupy.cuda import driver, runtime

        runtime.setDevice(runtime.getDevice())  # Binds a context to this thread, for the driver.
        parameter = ctypes.create_string_buffer(_MAX_PARAMETER_BYTES)
        self.pointer = ctypes.c_void_p(ctypes.addressof(parameter))
        self.tools = runtime, driver.launchKernel, parameter, ctypes.addressof(self.pointer)
        return self.__dict__[name]


_thread = _Thread()

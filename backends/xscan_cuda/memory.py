"""CuPy's allocator, addresses and streams."""

from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from xscan.contract import Array, Spec
from xscan.contract.strided import dense
from xscan.operators.dtypes import numpy_dtype

_INSTALL = "install xscan's extra `cuda13`, or `cuda12` for an older driver"


class CupyMemory:
    """Implements `Memory`."""

    buffer: Any = attrgetter("data.ptr")

    def __init__(self) -> None:
        """Import CuPy, and check that the compiler's bindings are there too."""
        try:
            import cupy
            from cuda.bindings import nvrtc  # noqa: F401
        except ImportError as error:
            message = f"the cuda backend cannot import {error.name}: {_INSTALL}"
            raise ImportError(message) from error
        self.cupy: Any = cupy

    def empty(self, spec: Spec, like: Array) -> Array:
        """Allocate from CuPy's current pool."""
        cupy = self.cupy
        if cupy.cuda.runtime.getDevice() != spec.device:
            with like.device:
                return self.empty(spec, like)
        array = cupy.ndarray(spec.shape, numpy_dtype(spec.dtype))
        if array.strides == spec.strides:
            return array
        return cupy.ndarray(spec.shape, array.dtype, array.data, spec.strides)

    def temporary(self, spec: Spec, like: Array) -> Array:
        """Allocate for one call. While a graph is captured, the graph itself owns the memory.

        The pool would hand it to someone else as soon as the call returned, and each replay would
        then overwrite their data.
        """
        cupy = self.cupy
        if not (stream := self.stream(like)) or not cupy.cuda.runtime.streamIsCapturing(stream):
            return self.empty(spec, like)
        with like.device, cupy.cuda.using_allocator(cupy.cuda.malloc_async):
            return self.empty(spec, like)

    def stream(self, like: Array) -> int:
        """Return the current stream of the array's device."""
        handle: int = self.cupy.cuda.get_current_stream(like.data.device_id).ptr
        return handle

    def locate(self, x: Array) -> tuple[Hashable, int]:
        """Return the address: all devices share one address space."""
        return None, x.data.ptr

    def assign(self, target: Array, source: Array) -> None:
        """Copy byte by byte, which is right for any alignment and byte order."""
        if target.size:
            with target.device:  # Squeezing leaves room for the axes of the bytes, at any rank.
                self._bytes(target.squeeze())[...] = self._bytes(source.squeeze())

    def _bytes(self, x: Array) -> Array:
        """View each real number of an array as its bytes, in native order."""
        size = x.itemsize // 2 if x.dtype.kind == "c" else x.itemsize
        shape, strides = (*x.shape, x.itemsize // size, size), (*x.strides, size, 1)
        view = self.cupy.ndarray(shape, np.uint8, x.data, strides)
        return view if x.dtype.isnative else view[..., ::-1]


class DeviceMemory(CupyMemory):
    """Implements `FlatMemory`."""

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        stream_of = self.cupy.cuda.get_current_stream
        self.current_stream: Callable[[], int] = lambda: stream_of(ordinal).ptr
        self.current_device: Callable[[], int] = self.cupy.cuda.runtime.getDevice

    def allocator(self, spec: Spec, *, temporary: bool = False) -> Callable[[], Array]:
        """Return what does as `empty`, or as `temporary`."""
        new: Callable[[], Array] = partial(self.cupy.ndarray, spec.shape, numpy_dtype(spec.dtype))
        if 0 in spec.shape or spec.strides != dense(spec).strides:
            new = partial(self.empty, spec, None)
        if not temporary:
            return new
        cuda = self.cupy.cuda

        def for_one_call() -> Array:
            if not (stream := self.current_stream()) or not cuda.runtime.streamIsCapturing(stream):
                return new()
            with cuda.using_allocator(cuda.malloc_async):
                return new()

        return for_one_call

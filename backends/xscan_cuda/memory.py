"""CuPy's allocator, addresses and streams."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from xscan.contract import Array, Spec
from xscan.contract.once import delaying_fork
from xscan.contract.strided import dense
from xscan.operators.dtypes import numpy_dtype

_INSTALL = "install xscan's extra `cuda13`, or `cuda12` for an older driver"


@cache
@delaying_fork()
def library() -> Any:
    """Import CuPy, and check that the compiler's bindings are there too."""
    try:
        import cupy
        from cuda.bindings import nvrtc  # noqa: F401
    except ImportError as error:
        raise ImportError(f"the cuda backend cannot import {error.name}: {_INSTALL}") from error
    return cupy


class CupyMemory:
    """Implements `FlatMemory`."""

    buffer: Any = attrgetter("data.ptr")

    def __init__(self, ordinal: int) -> None:
        stream_of = library().cuda.get_current_stream
        self.current_stream: Callable[[], int] = lambda: stream_of(ordinal).ptr
        self.current_device: Callable[[], int] = library().cuda.runtime.getDevice

    def allocator(self, spec: Spec, *, temporary: bool = False) -> Callable[[], Array]:
        """Return what allocates from CuPy's current pool, while this GPU is the current one."""
        ndarray, dtype = library().ndarray, numpy_dtype(spec.dtype)
        new = plain = partial(ndarray, spec.shape, dtype)
        if 0 in spec.shape or spec.strides != dense(spec).strides:
            new = partial(_with_strides, plain, spec.strides)
        return partial(self._for_one_call, new) if temporary else new

    def _for_one_call(self, new: Callable[[], Array]) -> Array:
        """While a graph is captured, let the graph itself own the memory.

        The pool would hand it to someone else as soon as the call returned, and each replay would
        then overwrite their data.
        """
        cuda = library().cuda
        if not (stream := self.current_stream()) or not cuda.runtime.streamIsCapturing(stream):
            return new()
        with cuda.using_allocator(cuda.malloc_async):
            return new()

    def empty(self, spec: Spec, like: Array, *, temporary: bool = False) -> Array:
        """Allocate, whichever GPU is the current one."""
        with like.device:
            return self.allocator(spec, temporary=temporary)()

    def stream(self, like: Array) -> int:
        """Return the current stream of this GPU."""
        return self.current_stream()

    def locate(self, x: Array) -> tuple[Hashable, int]:
        """Return the address: all devices share one address space."""
        return None, x.data.ptr

    @staticmethod
    def assign(target: Array, source: Array) -> None:
        """Copy byte by byte, which is right for any alignment and byte order."""
        if target.size:
            with target.device:  # Squeezing leaves room for the axes of the bytes, at any rank.
                _bytes(target.squeeze())[...] = _bytes(source.squeeze())


def _with_strides(new: Callable[[], Array], strides: Any) -> Array:
    x = new()
    return x if x.strides == strides else library().ndarray(x.shape, x.dtype, x.data, strides)


def _bytes(x: Array) -> Array:
    """View each real number of an array as its bytes, in native order."""
    size = x.itemsize // 2 if x.dtype.kind == "c" else x.itemsize
    shape, strides = (*x.shape, x.itemsize // size, size), (*x.strides, size, 1)
    view = library().ndarray(shape, np.uint8, x.data, strides)
    return view if x.dtype.isnative else view[..., ::-1]

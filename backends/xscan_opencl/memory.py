"""PyOpenCL's arrays as memory: a buffer, an offset in bytes, strides, a queue and events."""

from collections.abc import Hashable
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np

from xscan.contract import Accessor, Array, Geometry, Launch, Loop, Spec
from xscan.contract.geometry import merged
from xscan.operators.dtypes import numpy_dtype
from xscan.operators.operator import copying
from xscan_opencl.device import Device, device_of
from xscan_opencl.engines import kernels
from xscan_opencl.queues import spare_queue


class OpenCLMemory:
    """The `Memory` of this backend."""

    def empty(self, spec: Spec, like: Array) -> Array:
        """Allocate with the context, queue and allocator of `like`."""
        # The constructor's checks take longer than a launch. PyOpenCL's own views skip them so.
        return _array_type()(
            None,
            spec.shape,
            numpy_dtype(spec.dtype),
            allocator=like.allocator,
            strides=spec.strides,
            _fast=True,
            _size=prod(spec.shape),
            _context=like.context,
            _queue=like.queue,
        )

    def buffer(self, x: Array) -> Array:
        """Return the array itself: a launch needs its events too."""
        return x

    def stream(self, like: Array) -> Any:
        """Return the array's queue, or a spare one if it has none."""
        return like.queue or spare_queue(like.context)

    def locate(self, x: Array) -> tuple[Hashable, int]:
        """Return the allocation that an array lies in, seeing through sub-buffers."""
        data = x.base_data
        if data is None:
            return None, 0
        if hasattr(data, "svm_ptr"):
            return "shared virtual memory", data.svm_ptr + x.offset
        if (parent := data.associated_memobject) is not None:
            return parent.int_ptr, data.offset + x.offset
        return data.int_ptr, x.offset

    def assign(self, target: Array, source: Array) -> None:
        """Copy, whatever the alignment and byte order."""
        if target.size:
            queue = self.stream(target)
            _copy(_placing(source), _placing(target), device_of(queue))(
                [source, target], queue, None
            )


memory = OpenCLMemory()

_Placing = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any], int]


def _placing(x: Array) -> _Placing:
    return x.shape, x.strides, x.dtype, x.offset % 8


@lru_cache(maxsize=256)
def _copy(source: _Placing, target: _Placing, device: Device) -> Launch:
    """Schedule a copy in the widest words that both arrays allow: single bytes, if it swaps."""
    shape, source_strides, dtype, source_offset = source
    _, target_strides, target_dtype, target_offset = target
    part = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    swaps = dtype.isnative != target_dtype.isnative
    numbers = (part, source_offset, target_offset, *source_strides, *target_strides)
    word = 1 if swaps else int(np.gcd.reduce(numbers))
    axes = zip(shape, source_strides, target_strides, strict=True)
    loops = [Loop(size, (read // word, written // word)) for size, read, written in axes]
    loops.append(Loop(dtype.itemsize // part, (part // word, part // word)))
    loops.append(Loop(part // word, (-1 if swaps else 1, 1)))
    name = f"uint{8 * word}"
    geometry = Geometry(
        operator=copying(name),
        accessors=(Accessor(0, name, part - 1 if swaps else 0, word), Accessor(1, name, 0, word)),
        parameters=(),
        batch=merged(loops),
    )
    return kernels.map(geometry, device)


@cache
def _array_type() -> Any:
    import pyopencl.array

    return pyopencl.array.Array

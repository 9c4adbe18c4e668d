"""What the tests need of an array library, beyond slicing, that `Backend` does not offer.

An Array API library needs nothing here. Any other should give its arrays NumPy's `transpose`
method and a `broadcast_to` method.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import array_api_compat

from xscan.contract import Array, Shape


def transpose(x: Array, axes: tuple[int, ...]) -> Array:
    """Return a view with the axes in another order."""
    if array_api_compat.is_array_api_obj(x):
        return array_api_compat.array_namespace(x).permute_dims(x, axes)
    return x.transpose(axes)


def broadcast_to(x: Array, shape: Shape) -> Array:
    """Return a view that repeats the axes of length one. `shape` has the rank of `x`."""
    if array_api_compat.is_array_api_obj(x):
        return array_api_compat.array_namespace(x).broadcast_to(x, shape)
    if _library(x) != "pyopencl":
        return x.broadcast_to(shape)
    strides = tuple(0 if size == 1 else step for size, step in zip(x.shape, x.strides, strict=True))
    return type(x)(x.queue, shape, x.dtype, data=x.base_data, offset=x.offset, strides=strides)


def has_room(like: Array, arrays: int, each: int) -> bool:
    """Return whether the device of `like` can hold this many arrays of `each` bytes."""
    if _library(like) == "cupy":
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        return bool(arrays * each < like.device.mem_info[0])
    if _library(like) == "pyopencl":
        device = like.queue.device
        return bool(each <= device.max_mem_alloc_size and arrays * each < device.global_mem_size)
    if not hasattr(os, "sysconf"):
        return False
    return arrays * each < 0.7 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def keeps_subnormals(like: Array) -> bool:
    """Return whether the device of `like` can compute with subnormal float32."""
    if _library(like) != "pyopencl":
        return True
    needed = sys.modules["pyopencl"].device_fp_config.DENORM
    return bool(like.queue.device.single_fp_config & needed)


@contextlib.contextmanager
def another_stream(like: Array) -> Iterator[Any]:
    """Let this thread's work overlap that on `like`. Yields a `device` for `asarray`."""
    if _library(like) == "cupy":
        with sys.modules["cupy"].cuda.Stream(non_blocking=True):
            yield None
    elif _library(like) == "pyopencl":
        yield type(like.queue)(like.context, like.queue.device)
    else:
        yield None


def _library(x: Array) -> str:
    return type(x).__module__.partition(".")[0]

"""The `Backend` for `pyopencl.array.Array`."""

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xscan.contract import PROTOCOL_VERSION, Array, Plan, Problem, Spec, StridedPlan, Traits
from xscan.contract.arrays import byte_span, describe_strided, is_instance
from xscan.operators import dtypes
from xscan_opencl.device import Device, device_of, driver
from xscan_opencl.engines import kernels
from xscan_opencl.memory import memory
from xscan_opencl.pool import Pool
from xscan_opencl.queues import default_queue, usable_devices

_DOUBLES = frozenset({"float64", "complex128"})


class OpenCLBackend:
    """Runs on the array's own queue, after its events, and allocates as the array did."""

    name = "opencl"
    library = "pyopencl.array.Array"
    protocol = PROTOCOL_VERSION

    def owns(self, x: object) -> bool:
        """Return whether this is one of PyOpenCL's arrays."""
        return is_instance(x, "pyopencl.array", "Array")

    def describe(self, x: Array) -> Spec:
        """Describe an array. Buffers are aligned, so only the offset can be out of line."""
        return describe_strided(x, device_of(memory.stream(x)), int(x.offset))

    def traits(self, device: Hashable) -> Traits:
        """Say whether the device has float64."""
        assert isinstance(device, Device)
        if device.limits.float64:
            return Traits(self.name)
        return Traits(self.name, frozenset(dtypes.ALL) - _DOUBLES, default_float="float32")

    def is_writable(self, x: Array) -> bool:
        """Return whether kernels may write the array's buffer."""
        import pyopencl as cl

        data = x.base_data
        return not (isinstance(data, cl.Buffer) and data.flags & cl.mem_flags.READ_ONLY)

    def peek(self, x: Array) -> None:
        """Return nothing: reading a buffer would wait for the queue, on a CPU too."""

    def upload(self, x: Array, like: Array) -> Array:
        """Put an array on the queue of `like`."""
        return self.asarray(x, memory.stream(like))

    def plan(self, problem: Problem) -> Plan:
        """Schedule a problem."""
        return StridedPlan(problem, kernels, memory)

    def asarray(self, x: Array, device: Any = None) -> Array:
        """Put an array on a queue: by default its own, or else the shared one."""
        if device is not None and not is_instance(device, "pyopencl", "CommandQueue"):
            raise TypeError(f"device must be a pyopencl.CommandQueue, not {type(device).__name__}")
        if self.owns(x):
            if device is None or device == x.queue:
                return x
            if device.context == x.context:
                return x.with_queue(device)
            x = self.to_numpy(x)
        queue = device or default_queue()
        if not device_of(queue).limits.float64 and x.dtype.name in _DOUBLES:
            raise TypeError(f"x is {x.dtype.name}, but {queue.device.name} has no float64")
        return _to_device(x, queue, None if device else _shared_pool())

    def to_numpy(self, x: Array) -> NDArray[Any]:
        """Copy an array of any layout to the host."""
        import pyopencl as cl
        import pyopencl.array

        if not x.size:
            return np.empty(x.shape, x.dtype)
        queue = memory.stream(x)
        low, high = byte_span(x.shape, x.strides, x.dtype.itemsize)
        extent = high - low
        if extent > 2 * x.nbytes + (1 << 20):  # Too sparse to fetch with its gaps.
            packed = pyopencl.array.empty(queue, x.shape, x.dtype)
            memory.assign(packed, x)
            return self.to_numpy(packed)
        raw, start = np.empty(extent, np.uint8), x.offset + low
        if isinstance(x.base_data, cl.SVMPointer):
            source = {"src": cl.SVM(x.base_data.buf[start : start + extent])}
        else:
            source = {"src": x.base_data, "src_offset": start}
        cl.enqueue_copy(queue, raw, **source, wait_for=list(x.events))
        view: NDArray[Any] = np.ndarray(x.shape, x.dtype, raw, -low, x.strides)
        return view if view.flags.forc else view.copy("K")

    def devices(self) -> list[str]:
        """Name the devices on which a kernel has run, with that of the shared queue first."""
        return [f"{device.name.strip()} ({device.platform.name})" for device in usable_devices()]

    def versions(self) -> dict[str, str]:
        """Name the versions of PyOpenCL and of the shared queue's driver."""
        device = default_queue().device
        return {"pyopencl": driver().VERSION_TEXT, device.platform.name: device.driver_version}


@cache
def _shared_pool() -> Pool | None:
    queue = default_queue()
    return None if device_of(queue).limits.cpu else Pool(queue)


def _to_device(host: NDArray[Any], queue: Any, allocator: Any) -> Array:
    import pyopencl as cl
    import pyopencl.array

    order: Any = "F" if host.flags.fnc else "C"
    host = np.asarray(host, host.dtype.newbyteorder("="), order)
    x = pyopencl.array.Array(queue, host.shape, host.dtype, order, allocator)
    if host.size:
        cl.enqueue_copy(queue, x.base_data, host.reshape(-1, order=order).view(np.uint8))
    return x

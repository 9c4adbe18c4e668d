"""The backend of `cupy.ndarray`."""

import operator
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from xscan.contract import PROTOCOL_VERSION, Array, Plan, Problem, Spec, StridedPlan, Traits
from xscan.contract.arrays import describe_strided
from xscan_cuda import compiler, runtime
from xscan_cuda.engines import kernels
from xscan_cuda.memory import CupyMemory

_memory = CupyMemory()


class CudaBackend:
    """Implements `Backend`."""

    name = "cuda"
    protocol = PROTOCOL_VERSION
    library = "cupy.ndarray"

    def owns(self, x: object) -> bool:
        """Return whether `x` is a CuPy array."""
        return isinstance(x, _memory.cupy.ndarray)

    def describe(self, x: Array) -> Spec:
        """Describe an array."""
        pointer = x.data
        return describe_strided(x, pointer.device_id, pointer.ptr)

    def traits(self, device: Hashable) -> Traits:
        """Every GPU has every type."""
        return Traits(self.name)

    def is_writable(self, x: Array) -> bool:
        """CuPy has no read-only arrays."""
        return True

    def peek(self, x: Array) -> None:
        """Reading an array back would wait for the GPU."""

    def upload(self, host: NDArray[Any], like: Array) -> Array:
        """Copy a small host array to the device of `like`."""
        return self.asarray(host, like.data.device_id)

    def plan(self, problem: Problem) -> Plan:
        """Schedule a problem."""
        return StridedPlan(problem, kernels, _memory, _memory.temporary)

    def asarray(self, x: Array, device: Any = None) -> Array:
        """Put an array on a GPU: by default the one it is on, or else the current one."""
        cupy, count = _memory.cupy, _count_devices()
        if device is None:
            device = x.data.device_id if self.owns(x) else cupy.cuda.runtime.getDevice()
        if device not in range(count):
            raise ValueError(f"device is {device!r}, but must be a CUDA ordinal below {count}")
        if not self.owns(x):
            x = x.astype(x.dtype.newbyteorder("="), copy=False)
        with cupy.cuda.Device(operator.index(device)):
            return cupy.asarray(x)

    def to_numpy(self, x: Array) -> NDArray[Any]:
        """Copy an array to the host."""
        if not (x.flags.c_contiguous and x.dtype.isnative):
            with x.device:
                source, x = x, _memory.cupy.empty(x.shape, x.dtype.name)
            _memory.assign(x, source)
        host: NDArray[Any] = x.get()
        return host

    def devices(self) -> list[str]:
        """Name the GPUs, having checked that NVRTC can compile for each."""
        cuda = _memory.cupy.cuda.runtime
        return [
            f"{cuda.getDeviceProperties(ordinal)['name'].decode()} "
            f"({compiler.target_for(runtime.device(ordinal).architecture)})"
            for ordinal in range(_count_devices())
        ]

    def versions(self) -> dict[str, str]:
        """Return the versions of CuPy and NVRTC."""
        return {"cupy": _memory.cupy.__version__, "nvrtc": compiler.version()}


def _count_devices() -> int:
    cuda = _memory.cupy.cuda.runtime
    if cuda.is_hip:
        raise RuntimeError("this CuPy is built for ROCm: its arrays go to the portable backend")
    try:
        count: int = cuda.getDeviceCount()
    except cuda.CUDARuntimeError as error:
        raise RuntimeError(f"CuPy finds no NVIDIA GPU with a working driver: {error}") from error
    return count


backend = CudaBackend()

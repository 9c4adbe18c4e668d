"""The backend of `cupy.ndarray`."""

import operator
from collections.abc import Hashable
from functools import cache, partial
from typing import Any

from numpy.typing import NDArray

from xscan.contract import PROTOCOL_VERSION, Array, Plan, Problem, Spec, Traits
from xscan.contract.arrays import strided_spec
from xscan.contract.direct import DirectPlan
from xscan.contract.once import built_once
from xscan_cuda import compiler, runtime
from xscan_cuda.engines import kernels
from xscan_cuda.memory import CupyMemory, library

_PROBE = 'extern "C" __global__ void probe(char* flag) { *flag = 1; }'


class CudaBackend:
    """Implements `Backend`."""

    name = "cuda"
    protocol = PROTOCOL_VERSION
    library = "cupy.ndarray"

    def owns(self, x: object) -> bool:
        """Return whether `x` is a CuPy array."""
        return isinstance(x, library().ndarray)

    def describe(self, x: Array) -> Spec:
        """Describe an array."""
        return strided_spec(self.sketch(x))

    @staticmethod
    def sketch(x: Array) -> tuple[Any, ...]:
        """Return what settles an array's description."""
        pointer = x.data
        return x.shape, x.dtype, pointer.device_id, x.strides, pointer.ptr % 16

    spec_of = staticmethod(strided_spec)

    def traits(self, device: Hashable) -> Traits:
        """Every GPU has every type."""
        return Traits(self.name)

    def is_writable(self, x: Array) -> bool:
        """CuPy has no read-only arrays."""
        return True

    def peek(self, x: Array) -> None:
        """Reading an array back would wait for the GPU."""

    def upload(self, x: Array, like: Array) -> Array:
        """Put an array on the GPU of `like`."""
        return self.asarray(x, like.data.device_id)

    def plan(self, problem: Problem) -> Plan:
        """Schedule a problem."""
        memory = _memory_of(problem.device)
        return DirectPlan(problem, kernels, memory, partial(memory.empty, temporary=True))

    def asarray(self, x: Array, device: Any = None) -> Array:
        """Put an array on a GPU: by default the one it is on, or else the current one."""
        cupy, count = library(), _count_devices()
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
                source, x = x, library().empty(x.shape, x.dtype.name)
            CupyMemory.assign(x, source)
        host: NDArray[Any] = x.get()
        return host

    def devices(self) -> list[str]:
        """Name the GPUs that have run a kernel. One stands for the others of its architecture.

        Each GPU that is tried gets a context, which takes some hundred MB of its memory.
        """
        cuda, ordinals = library().cuda.runtime, range(_count_devices())
        architectures = [runtime.device(ordinal).architecture for ordinal in ordinals]
        samples = {architectures[ordinal]: ordinal for ordinal in (*ordinals, cuda.getDevice())}
        targets, failures = {}, []
        for architecture, ordinal in samples.items():
            try:
                targets[architecture] = _probe(ordinal)
            except Exception as error:  # CuPy's errors share no base class.
                failures.append(f"GPU {ordinal} cannot run kernels: {error}")
        if not targets:
            raise RuntimeError("; ".join(failures))
        return [
            f"{cuda.getDeviceProperties(ordinal)['name'].decode()} ({targets[architecture]})"
            for ordinal, architecture in enumerate(architectures)
            if architecture in targets
        ]

    def versions(self) -> dict[str, str]:
        """Return the versions of CuPy and NVRTC."""
        return {"cupy": library().__version__, "nvrtc": compiler.version()}


_memory_of = cache(CupyMemory)


@built_once(None)
def _probe(ordinal: int) -> str:
    """Run a kernel of ours and one of CuPy's, and return the target that was compiled for."""
    cupy, device = library(), runtime.device(ordinal)
    target = compiler.target_for(device.architecture)
    with cupy.cuda.Device(ordinal):
        flag = cupy.zeros((), "int8")
        kernel = runtime.Kernel(_PROBE, "probe", device, layout="P", threads=1)
        kernel.launch(1, _memory_of(ordinal).current_stream(), [flag.data.ptr])
        if not bool(flag == 1):
            raise RuntimeError("a kernel was launched, and did nothing")
    return target


def _count_devices() -> int:
    cuda = library().cuda.runtime
    if cuda.is_hip:
        raise RuntimeError("this CuPy is built for ROCm: its arrays go to the portable backend")
    try:
        count: int = cuda.getDeviceCount()
    except cuda.CUDARuntimeError as error:
        raise RuntimeError(f"CuPy finds no NVIDIA GPU with a working driver: {error}") from error
    return count


backend = CudaBackend()

"""NumPy's arrays: how they are described, allocated and addressed."""

import ctypes
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xscan.contract import PROTOCOL_VERSION, Kernels, Plan, Problem, Spec, Traits
from xscan.contract.arrays import strided_spec
from xscan.contract.direct import DirectPlan
from xscan.operators.dtypes import numpy_dtype
from xscan_numpy import compiler, pool

_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__
"""The data pointer follows the object header: part of NumPy's C ABI."""


def address(x: NDArray[Any]) -> int:
    """Return where the first element is. The array interface takes as long as a short scan."""
    return _word_at(id(x) + _DATA_FIELD).value


class HostMemory:
    """The `FlatMemory` of NumPy's arrays."""

    buffer = staticmethod(address)
    current_device = current_stream = type(None)

    def empty(self, spec: Spec, like: NDArray[Any]) -> NDArray[Any]:
        """Allocate an array that owns its memory."""
        return self.allocator(spec)()

    def allocator(self, spec: Spec, *, temporary: bool = False) -> Callable[[], NDArray[Any]]:
        """Return what makes such an array."""
        new: Any = np.ndarray
        return partial(new, spec.shape, numpy_dtype(spec.dtype), None, 0, spec.strides)

    def stream(self, like: NDArray[Any]) -> None:
        """Return nothing: a call has finished when it returns."""

    def locate(self, x: NDArray[Any]) -> tuple[Hashable, int]:
        """Return the one address space, and the address."""
        return None, address(x)

    def assign(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        """Copy, swapping bytes if need be."""
        np.copyto(target, source)


class NumPyBackend:
    """The `Backend` of `numpy.ndarray`."""

    name = "numpy"
    library = "numpy.ndarray"
    protocol = PROTOCOL_VERSION

    def __init__(self, kernels: Kernels) -> None:
        self._kernels, self._memory = kernels, HostMemory()
        self._traits = Traits(self.name)

    def owns(self, x: object) -> bool:
        """Return whether this is a NumPy array."""
        return isinstance(x, np.ndarray)

    def describe(self, x: NDArray[Any]) -> Spec:
        """Describe an array."""
        return strided_spec(self.sketch(x))

    @staticmethod
    def sketch(x: NDArray[Any]) -> tuple[Any, ...]:
        """Return what settles an array's description."""
        return x.shape, x.dtype, None, x.strides, address(x) % 16

    spec_of = staticmethod(strided_spec)

    def traits(self, device: Hashable) -> Traits:
        """Describe the host."""
        return self._traits

    def is_writable(self, x: NDArray[Any]) -> bool:
        """Return whether this array may be given as `out`."""
        return x.flags.writeable

    def peek(self, x: NDArray[Any]) -> NDArray[Any]:
        """Return the array itself."""
        return x

    def upload(self, x: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
        """Return the array itself."""
        return x

    def plan(self, problem: Problem) -> Plan:
        """Solve a problem."""
        pool.chosen_threads()  # A bad number is refused whatever the size.
        return DirectPlan(problem, self._kernels, self._memory)

    def asarray(self, x: NDArray[Any], device: Any = None) -> NDArray[Any]:
        """Return the array itself."""
        if device not in (None, "cpu"):
            raise ValueError(f"device is {device!r}, but the numpy backend has only 'cpu'")
        return x

    def to_numpy(self, x: NDArray[Any]) -> NDArray[Any]:
        """Copy an array."""
        return np.array(x)

    def devices(self) -> list[str]:
        """Name the processor."""
        target = compiler.target()
        return [f"{target.cpu}, {8 * target.vector_bytes}-bit vectors, {pool.threads()} threads"]

    def versions(self) -> dict[str, str]:
        """Name the libraries underneath."""
        from importlib.metadata import version

        return {name: version(name) for name in ("numpy", "llvmlite")}

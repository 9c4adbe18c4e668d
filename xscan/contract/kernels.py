"""The two halves of a compiled backend: kernels that own no memory, and memory with no kernels.

`StridedPlan` joins them. Any `Memory` whose buffers the kernels understand will do, which is how
torch's tensors run the kernels written for NumPy's and CuPy's arrays.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

from xscan.contract.backend import Array
from xscan.contract.geometry import Geometry, ReduceGeometry, ScanGeometry
from xscan.contract.groups import GroupGeometry
from xscan.contract.problems import Spec


class Launch(Protocol):
    """The kernels for one problem, with their sizes and strides filled in."""

    @property
    def source(self) -> str:
        """The code that is compiled."""

    @property
    def schedule(self) -> str:
        """One line that tells a person how the work is divided."""

    @property
    def scratch_bytes(self) -> int:
        """The temporary memory that a call needs."""

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        """Run, compiling first if need be.

        Args:
            buffers: The operands and then the results. Arrays have been through `Memory.buffer`;
                NumPy scalars and `None`s are as they were.
            stream: From `Memory.stream`.
            scratch: The buffer of `scratch_bytes` uninitialised bytes, aligned to 16, or `None`.
        """


class Kernels(Protocol):
    """A backend's engines. Every array that they see has strides and is aligned to its type.

    Results that xscan allocates are dense and aligned to 16 bytes on a GPU. A layer's are
    row-major.
    """

    @property
    def name(self) -> str:
        """The backend's name."""

    def scan(self, geometry: ScanGeometry, device: Hashable) -> Launch:
        """Schedule a scan."""

    def reduce(self, geometry: ReduceGeometry, device: Hashable) -> Launch:
        """Schedule a reduction."""

    def map(self, geometry: Geometry, device: Hashable) -> Launch:
        """Schedule an elementwise function. An output may be an input, element for element."""

    @property
    def groupings(self) -> Mapping[type, Callable[[GroupGeometry, Hashable], Launch]]:
        """The planner of each kind of `Grouping`. Any other runs on `portable`."""

    @property
    def layers(self) -> Mapping[str, Callable[[Any], Launch]]:
        """The planner of each `LayerProblem.function` that this backend has kernels for.

        Any other runs in its Array API form, as does a problem whose planner raises
        `UnsupportedError`. One of a problem's results may be empty.
        """


class Memory(Protocol):
    """An array library's allocator and addresses."""

    def empty(self, spec: Spec, like: Array) -> Array:
        """Allocate beside `like`. The strides of `spec` are dense, in some order of the axes."""

    def buffer(self, x: Array) -> Any:
        """Return what kernels take: for `numpy` and `cuda`, the address of the first element."""

    def stream(self, like: Array) -> Any:
        """Return where to run: for `cuda` the stream's handle, for `numpy` nothing."""

    def locate(self, x: Array) -> tuple[Hashable, int]:
        """Return an address space, and the address in it of the first element, to find overlaps."""

    def assign(self, target: Array, source: Array) -> None:
        """Copy between separate arrays of one shape and type, however they are laid out."""

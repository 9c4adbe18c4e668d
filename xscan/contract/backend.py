"""The backend protocol. It is provisional: `PROTOCOL_VERSION` rises when it changes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from xscan.contract.problems import Problem, Spec
from xscan.operators import DType, dtypes

PROTOCOL_VERSION = 2

Array: TypeAlias = Any
"""An array of any library. They share no base class."""


class UnsupportedError(NotImplementedError):
    """Raised by `plan` for a kind of problem that a backend does not solve."""


@dataclass(frozen=True)
class Traits:
    """What the frontend must know of one library on one device."""

    backend: str
    dtypes: frozenset[DType] = frozenset(dtypes.ALL)
    default_float: DType = "float64"
    default_int: DType = "int64"
    mutable: bool = True
    """Whether `out` and `inplace` are allowed."""


@dataclass(frozen=True)
class Explanation:
    """How a call would run. `backend`, `copies` and `source` are stable."""

    backend: str
    copies: int
    """The number of arrays that would be copied, before or after the kernels."""
    source: str = field(repr=False)
    """The code of the kernels."""
    schedule: str = ""
    scratch_bytes: int = 0

    def __str__(self) -> str:
        """Return a summary for a person to read."""
        return (
            f"backend   {self.backend}\n"
            f"schedule  {self.schedule}\n"
            f"scratch   {self.scratch_bytes:,} bytes\n"
            f"copies    {self.copies}"
        )


class Plan(Protocol):
    """A solved problem, ready for any operands that fit it. Plans are shared among threads."""

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        """Return the results. `out` lines up with `problem.given`, and may overlap the operands."""

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        """Say what the same call would do, without doing it."""


class Adapter(Protocol):
    """The link to one array library. torch, JAX and Dask have adapters but no kernels."""

    @property
    def library(self) -> str:
        """The array type as users know it, such as `cupy.ndarray`."""

    def __hash__(self) -> int:
        """Hash as any object does by default: plans are cached by adapter."""

    def describe(self, x: Array) -> Spec:
        """Describe an array. This runs at every call, and is the key of the plan cache.

        A type outside `dtypes.ALL` is passed on under any name, for the frontend to refuse.
        """

    def traits(self, device: Hashable) -> Traits:
        """Describe a device that `describe` has named."""

    def is_writable(self, x: Array) -> bool:
        """Return whether this array may be given as `out`."""

    def peek(self, x: Array) -> NDArray[Any] | None:
        """Return an array's values if they are in host memory already, so they can be checked."""

    def upload(self, x: Array, like: Array) -> Array:
        """Put a NumPy array, or one of this library's, where `like` is. One that is there stays."""

    def to_numpy(self, x: Array) -> NDArray[Any]:
        """Copy an array of any layout to the host."""

    def plan(self, problem: Problem) -> Plan:
        """Solve a problem. Compiling should wait for the plan's first call."""


class Backend(Adapter, Protocol):
    """An array type and the kernels for it: what an `xscan.backends` entry point names."""

    @property
    def name(self) -> str:
        """The name that `asarray` takes, which is also that of the entry point."""

    @property
    def protocol(self) -> int:
        """The `PROTOCOL_VERSION` that this backend was written for."""

    def owns(self, x: object) -> bool:
        """Return whether arrays of this object's type are this backend's."""

    def asarray(self, x: Array, device: Any = None) -> Array:
        """Put a NumPy array or one of this backend's own on a device. One that is there stays."""

    def devices(self) -> list[str]:
        """Name the devices that can run. If there is none, raise an error that says why."""

    def versions(self) -> dict[str, str]:
        """Name the libraries underneath, with their versions."""

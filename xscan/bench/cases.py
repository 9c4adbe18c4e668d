"""What a suite states, and what the runner makes of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from xscan.bench.devices import Device, Index
from xscan.contract import Array, Shape

Call: TypeAlias = Callable[[], Any]
Binder: TypeAlias = Callable[..., Call]
"""From a case's inputs, as one library's arrays, to the call that is timed."""

Fetch: TypeAlias = Callable[[Array, Index], NDArray[Any]]
Check: TypeAlias = Callable[[Any, Fetch], float]
"""From a result, and the means to sample it, to its relative error."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """One piece of work, and how each library does it. Holds no arrays."""

    function: str
    label: str
    inputs: Callable[[], Sequence[Array]]
    """Makes the operands on the device."""
    calls: Mapping[str, Binder]
    """By library: `xscan`, and any peers."""
    expect: Callable[..., Check]
    """From the operands to the check of a first call's result."""
    tolerance: float = 1e-4
    memory_bound: bool = True
    """Whether to compare its time with that of a copy of its inputs and results."""
    in_place: int = 0
    """How many of its last results are updated in place."""
    exclusive: bool = False
    """Whether its first call must have the device to itself."""
    length: int | None = None
    """Its place in a sweep."""
    series: str = ""
    """The line of the sweep that it belongs to."""
    arrays: str = "native"
    """The arrays that xscan is given."""
    times_itself: bool = False
    """Whether the call returns its own duration."""

    @property
    def name(self) -> str:
        """As the table prints it."""
        return f"{self.function} {self.label}"


def label(shape: Shape) -> str:
    """Return a shape as the table prints it."""
    sizes = (f"2^{n.bit_length() - 1}" if n > 1 << 16 and n.bit_count() == 1 else n for n in shape)
    return f"({', '.join(map(str, sizes))})"


Suite: TypeAlias = Callable[[Device, bool], Iterable[Case]]
"""From a device, and whether the run is a full one, to the cases."""


@dataclass(kw_only=True)
class Row:
    """How one library did on one case."""

    backend: str
    suite: str
    function: str
    label: str
    library: str
    series: str = ""
    length: int | None = None
    seconds: float | None = None
    share: float | None = None
    """The time that the bytes take at the speed of a copy, over `seconds`."""
    extra_bytes: int | None = None
    """The peak memory of a call, beyond its results."""
    error: float | None = None
    note: str = ""

    @property
    def name(self) -> str:
        """As the table prints it."""
        return f"{self.function} {self.label}"

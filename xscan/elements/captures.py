"""Which values from closures are compiled in, and which are passed to the kernel at each call."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xscan.contract import Shape

MAX_PARAMETERS = 64
"""Kernels take only so many bytes of arguments."""
MAX_CONSTANT = 65_536


class Constant(NamedTuple):
    """A host array in a form that hashes."""

    shape: Shape
    dtype: np.dtype[Any]
    data: bytes

    @classmethod
    def of(cls, x: NDArray[Any]) -> "Constant":
        """Freeze an array."""
        if x.size > MAX_CONSTANT:
            raise ValueError(
                f"a constant has {x.size:,} numbers, and the limit is {MAX_CONSTANT:,}: "
                "make a larger array a member of xs"
            )
        return cls(x.shape, x.dtype, x.tobytes())

    def array(self) -> NDArray[Any]:
        """Return the values."""
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


Source: TypeAlias = int | Constant
"""A Python int is its own. For any other value an int is the place of its first float."""


def sorted_out(captured: Sequence[Any]) -> tuple[tuple[Source, ...], list[Any]]:
    """Return the source of each value, and the floats to pass.

    Single floats get places first. An array gets them if all of it fits, unless it holds only whole
    numbers, as an identity matrix does.
    """
    floats: list[Any] = []
    sources: list[Source] = []
    arrays = []
    for x in captured:
        if isinstance(x, int) and not isinstance(x, bool):
            sources.append(int(x))
        elif _is_one_float(x) and len(floats) < MAX_PARAMETERS:
            sources.append(len(floats))
            floats.append(x.item() if isinstance(x, np.ndarray) else x)
        else:
            x = np.asarray(x)
            if x.dtype.kind in "fc":
                arrays.append((len(sources), x))
            sources.append(Constant.of(x))
    places: dict[Source, int] = {}
    for number, x in arrays:
        source = sources[number]
        if source not in places and len(floats) + x.size <= MAX_PARAMETERS:
            values = x.ravel().tolist()
            if x.dtype.kind == "c" or not all(map(float.is_integer, values)):
                places[source] = len(floats)
                floats += values
        sources[number] = places.get(source, source)
    return tuple(sources), floats


def _is_one_float(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return not x.ndim and x.dtype.kind not in "biu"
    return isinstance(x, float | complex)

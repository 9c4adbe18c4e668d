"""What adapters share: recognising a library's array, and saying where its bytes lie."""

import sys
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from xscan.contract.problems import Shape, Spec
from xscan.operators import DType


def is_instance(x: object, module: str, name: str) -> bool:
    """Test for a library's type without importing the library."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def alignment_of(address: int) -> int:
    """Return the `Spec.alignment` of an address."""
    bits = address | 16
    return bits & -bits


def describe_strided(x: Any, device: Hashable, address: int) -> Spec:
    """Describe an array that has NumPy's `shape`, `dtype` and `strides`."""
    return strided_spec((x.shape, x.dtype, device, x.strides, address))


def strided_spec(sketch: tuple[Any, ...]) -> Spec:
    """Do likewise, from the shape, dtype, device, strides, and at least the address's last bits."""
    shape, dtype, device, strides, address = sketch
    name, native = _name_and_order(dtype)
    alignment = (address | 16) & -(address | 16) if native else 0
    # This may run for each operand of each call, so it spells out `alignment_of` and `Spec(...)`.
    return tuple.__new__(Spec, (shape, name, device, strides, alignment, False))


def byte_span(shape: Shape, strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Return the first byte of an array and the one after its last, from its first element."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    return low, sum(reaches) - low + itemsize


@lru_cache(maxsize=256)
def _name_and_order(dtype: np.dtype[Any]) -> tuple[DType, bool]:
    return dtype.name, dtype.isnative

"""Data types, named by strings so that no array library's own objects cross a layer."""

from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = str

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = FLOATS + COMPLEX
REALS = ("bool", *INTEGERS, *FLOATS)
ALL = REALS + COMPLEX

ITEMSIZE: dict[DType, int] = {
    name: 1 if name == "bool" else int("".join(filter(str.isdigit, name))) // 8 for name in ALL
}

PART: dict[DType, DType] = {"complex64": "float32", "complex128": "float64"}
"""The type of a complex number's real and imaginary parts."""

PAIR: dict[DType, DType] = {part: whole for whole, part in PART.items()}
"""The complex type made of two floats."""


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """Return NumPy's type of that name."""
    if dtype == "bfloat16":
        import_module("ml_dtypes")  # It teaches NumPy the name.
    return np.dtype(dtype)


def computed_as(dtype: DType) -> DType:
    """Return the type that arithmetic on `dtype` is done in: half types are storage only."""
    return "float32" if dtype in HALVES else dtype


def widened(dtype: DType) -> DType:
    """Return the double-precision type of the same kind. Integers and bool stay as they are."""
    return "float64" if dtype in FLOATS else "complex128" if dtype in COMPLEX else dtype


def extremes(dtype: DType) -> tuple[float, float]:
    """Return the lowest and the highest value of a real type."""
    if dtype in FLOATS:
        return float("-inf"), float("inf")
    bits = 1 if dtype == "bool" else 8 * ITEMSIZE[dtype]
    if dtype in SIGNED:
        return -(1 << bits - 1), (1 << bits - 1) - 1
    return 0, (1 << bits) - 1

"""The names of the types and functions, and seeded random data for them."""

from math import prod
from typing import Any

import numpy as np

from xscan.conformance.catalogue import BUILT_IN
from xscan.conformance.reference import Host
from xscan.contract import Shape

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
REALS = ["bool", *INTEGERS, *FLOATS]

SCANS = [name for name in BUILT_IN if name.startswith("cumulative")]
REDUCTIONS = [name for name in BUILT_IN if name not in SCANS]

DIRECTIONS: dict[str, dict[str, bool]] = {
    "inclusive": {},
    "exclusive": {"exclusive": True},
    "reverse": {"reverse": True},
    "both": {"exclusive": True, "reverse": True},
    "include_initial": {"include_initial": True},
    "include_initial-reverse": {"include_initial": True, "reverse": True},
}


def values(shape: Shape, dtype: Any = "float32", seed: int = 0) -> Host:
    """Return normal floats, or integers from the type's whole range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if dtype.kind == "c":
        return np.asarray(random.normal(size=shape) + 1j * random.normal(size=shape), dtype)
    return np.asarray(random.normal(size=shape)).astype(dtype)


def factors(shape: Shape, dtype: Any = "float32", seed: int = 0) -> Host:
    """Return values whose products neither vanish nor overflow: odd, or of size near one."""
    x = values(shape, dtype, seed)
    if x.dtype.kind in "biu":
        return np.asarray(x | x.dtype.type(1) if x.dtype.kind != "b" else x | np.roll(x, 1))
    sizes = np.exp(values(shape, "float64", seed + 1) / np.sqrt(4 + prod(shape)))
    return np.asarray(sizes * np.sign(x.astype(complex if x.dtype.kind == "c" else float)), dtype)


def suited(function: str, shape: Shape, dtype: Any = "float32", seed: int = 0) -> Host:
    """Return an input of which no part is lost in this function's result."""
    if function.endswith("prod"):
        return factors(shape, dtype, seed)
    x = values(shape, dtype, seed)
    if x.dtype.kind in "iu" and function.endswith("logsumexp"):
        return np.asarray(x % 7)
    if x.dtype.kind == "f" and function in ("cumulative_max", "cumulative_min"):
        # A drift, so that new extremes keep coming.
        drift = sum(np.indices(shape, sparse=True)) * (0.01 if "max" in function else -0.01)
        return np.asarray(x + drift, dtype)
    return x


def decays(shape: Shape, dtype: Any = "float32", seed: int = 1) -> Host:
    """Return coefficients of a recurrence whose memory spans many tiles."""
    random = np.random.default_rng(seed)
    sizes = 1 - 10 ** random.uniform(-7, -2, shape)
    signs = np.sign(values(shape, dtype if np.dtype(dtype).kind == "c" else "float64", seed))
    return np.asarray(sizes * signs).astype(dtype)


def maps(shape: Shape, seed: int = 0) -> tuple[Host, Host]:
    """Return operands for `reference.compose`."""
    return factors(shape, "uint32", seed), values(shape, "uint32", seed + 1)


def segments(shape: Shape, axis: int = -1, mean: float = 5, seed: int = 2) -> Host:
    """Return int32 ids in runs of about `mean`. They recur, and are in no order."""
    starts = np.random.default_rng(seed).random(shape) < 1 / mean
    return np.asarray(np.cumsum(starts, axis) % 3 - 1, np.int32)

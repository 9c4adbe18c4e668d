"""Random operands. One block is drawn on the host, and the device repeats it."""

import zlib
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xscan.bench.devices import Device
from xscan.contract import Array, Shape
from xscan.operators.dtypes import numpy_dtype

_PERIOD = 1_048_573  # a prime, so that rows do not repeat each other

HAS_BFLOAT16 = find_spec("ml_dtypes") is not None


def _normal(rng: np.random.Generator) -> NDArray[Any]:
    """Centred, or running sums would drift with every repeat."""
    values = rng.standard_normal(_PERIOD)
    return np.asarray(values - values.mean())


_DISTRIBUTIONS: dict[str, Callable[[np.random.Generator], NDArray[Any]]] = {
    "normal": _normal,
    "factors": lambda rng: np.exp(1e-4 * _normal(rng)),
    "whole normal": lambda rng: rng.integers(0, 100, _PERIOD),
    "whole factors": lambda rng: np.ones(_PERIOD),
    "gappy": lambda rng: np.where(rng.random(_PERIOD) < 0.05, np.nan, 1 + _normal(rng)),
    "flags": lambda rng: rng.random(_PERIOD) < 0.5,
    "gates": lambda rng: rng.uniform(0.9, 1, _PERIOD),
    "ids": lambda rng: np.cumsum(rng.random(_PERIOD) < 1e-3),
    "rates": lambda rng: rng.uniform(-16, -1, _PERIOD),
    "steps": lambda rng: np.exp(rng.uniform(np.log(1e-3), np.log(0.1), _PERIOD)),
    "raw steps": lambda rng: rng.uniform(-2.3, 2.3, _PERIOD),
    "biases": lambda rng: rng.uniform(-4.7, -4.5, _PERIOD),
    "keys": lambda rng: _normal(rng) / np.sqrt(128),  # About a unit long, at the usual size.
    "sigmoids": lambda rng: 1 / (1 + np.exp(_normal(rng))),
    "log decays": lambda rng: -np.exp(rng.uniform(np.log(1e-4), np.log(0.1), _PERIOD)),
    "strong log decays": lambda rng: -np.exp(rng.uniform(np.log(1e-2), np.log(10), _PERIOD)),
}


def random(
    device: Device, kind: str, shape: Shape, dtype: str, *, seed: str = "", offset: int = 0
) -> Array:
    """Return a new array of one of the distributions above, the same for the same seed."""
    return device.tiled(_block(kind, dtype, seed), shape, offset)


@cache
def _block(kind: str, dtype: str, seed: str) -> NDArray[Any]:
    rng = np.random.default_rng(zlib.crc32(f"{kind} {seed}".encode()))
    return _DISTRIBUTIONS[kind](rng).astype(numpy_dtype(dtype))

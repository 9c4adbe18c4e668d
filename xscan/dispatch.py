"""From an array's type to the adapter that handles it."""

import sys
import warnings
from importlib import import_module
from typing import Any, cast

import numpy as np

from xscan.contract import PROTOCOL_VERSION, Adapter, Backend
from xscan.contract.arrays import is_instance
from xscan.contract.once import delaying_fork

ENTRY_POINT_GROUP = "xscan.backends"
BUILT_IN = ("numpy", "cuda", "opencl", "portable")

# An array's module is imported already, so looking in `sys.modules` never imports a library.
_KNOWN_TYPES = (
    ("numpy", "ndarray", "xscan_numpy", "backend"),
    ("cupy", "ndarray", "xscan_cuda", "backend"),
    ("pyopencl.array", "Array", "xscan_opencl", "backend"),
    ("torch", "Tensor", "xscan.interop.torch", "adapter"),
    ("jax", "Array", "xscan.interop.jax", "adapter"),
    ("dask.array", "Array", "xscan.interop.dask", "adapter"),
)

adapters: dict[type, Adapter] = {}
"""Every array type seen so far."""


def adapter_for(x: object) -> Adapter | None:
    """Return the adapter of an array, or `None` for anything else, such as a list."""
    adapter = adapters.get(type(x))
    if adapter is None and not _is_plain(x) and (adapter := _search(x)) is not None:
        adapters[type(x)] = adapter
    return adapter


def names() -> list[str]:
    """Return the name of every installed backend, whether or not it can run."""
    return list(dict.fromkeys([*BUILT_IN, *_entry_points()]))


@delaying_fork()
def load(name: str) -> Backend:
    """Return a backend by name."""
    if name in BUILT_IN:
        backend = import_module(f"xscan_{name}").backend
    elif isinstance(name, str) and name in (installed := _entry_points()):
        backend = installed[name].load()
    else:
        raise ValueError(f"backend is {name!r}, but must be one of {', '.join(names())}")
    if backend.protocol != PROTOCOL_VERSION:
        raise RuntimeError(
            f"the {name} backend is written for protocol {backend.protocol}, "
            f"but this xscan speaks protocol {PROTOCOL_VERSION}"
        )
    return cast(Backend, backend)


@delaying_fork()
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _is_plain(x: object) -> bool:
    return type(x) in (list, tuple) or isinstance(x, np.generic | int | float | complex)


@delaying_fork()
def _search(x: object) -> Adapter | None:
    if is_instance(x, "numpy.ma", "MaskedArray"):
        raise TypeError(
            "masked arrays are not supported: fill the gaps first, with `.filled(value)`"
        )
    if is_instance(x, "cupy", "ndarray") and sys.modules["cupy"].cuda.runtime.is_hip:
        return load("portable")
    for module, name, home, attribute in _KNOWN_TYPES:
        if is_instance(x, module, name):
            adapter: Adapter = getattr(import_module(home), attribute)
            return adapter
    for name in names()[len(BUILT_IN) :]:
        try:
            plugin = load(name)
        except Exception as error:  # One broken plugin must not hide the others.
            warnings.warn(
                f"skipping the xscan backend {name}: {error}", RuntimeWarning, stacklevel=2
            )
            continue
        if plugin.owns(x):
            return plugin
    import array_api_compat

    return load("portable") if array_api_compat.is_array_api_obj(x) else None

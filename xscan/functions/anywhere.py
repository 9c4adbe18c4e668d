"""Runs a function of `xscan.math` on whatever it is given: elements, arrays or numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xscan import dispatch
from xscan.arrayapi.space import ArrayDevice
from xscan.elements.element import Element, apply, dtype_name
from xscan.elements.whole import solve
from xscan.frontend.calls import under_dynamo
from xscan.functions.associative import map
from xscan.operators import dtypes

_OVER_AXES = ("sum", "max", "min", "inexact", "stack", "solve")
_NUMBERS = (int, float, complex, np.generic)


def call(name: str, *operands: Any, **options: Any) -> Any:
    """Call the function of that name. "inexact" casts bool and integers to floats."""
    for x in operands:
        if isinstance(x, Element):
            return _on_elements(name, operands, options)
    others = [x for x in operands if not isinstance(x, (np.ndarray, list, tuple, *_NUMBERS))]
    if not others:
        return _on_host(name, operands, options)
    if (place := _place(others, operands)) is not None:
        return _on_arrays(place[0], name, _as_arrays(*place, name, operands), options)
    if (adapter := dispatch.adapter_for(others[0])) is None:
        return _on_host(name, operands, options)
    if name in _OVER_AXES:
        raise TypeError(
            f"of xscan.math, only the elementwise functions take a {adapter.library}: use xscan's "
            "own reductions, or call the function inside xscan.map with element_ndim"
        )
    return map(lambda *elements: call(name, *elements, **options), *operands)


def _place(others: Sequence[Any], operands: Sequence[Any]) -> tuple[Any, Any] | None:
    """Return the namespace and the device of the operands. The `others` are not the host's."""
    if under_dynamo():  # It cannot read how array-api-compat recognises an array.
        from array_api_compat import torch

        if isinstance(others[0], torch.Tensor):
            return torch, others[0].device
    import array_api_compat

    if not array_api_compat.is_array_api_obj(others[0]):
        return None
    arrays = [x for x in operands if not isinstance(x, (list, tuple, *_NUMBERS))]
    return array_api_compat.array_namespace(*arrays), ArrayDevice.of(others[0]).device


def _on_elements(name: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    x = operands[0]
    if name == "inexact":
        return x if x.type[1] in dtypes.INEXACT else x.astype("float64")
    if name in ("sum", "max", "min", "astype"):
        return getattr(x, name)(**options)
    return apply(name, operands, options.get("axis"))


def _on_host(name: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    x = operands[0]
    if name == "inexact":
        return np.multiply(x, 1.0)
    if name == "astype":
        return np.asarray(x).astype(dtypes.numpy_dtype(dtype_name(options["dtype"])))[()]
    if name == "stack":
        return _on_arrays(np, name, _as_arrays(np, None, name, operands), options)
    return getattr(np.linalg if name == "solve" else np, name)(*operands, **options)


def _on_arrays(xp: Any, name: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """Fill the gaps between the Array API standard and NumPy."""
    x, y = operands[0], operands[-1]
    if name == "inexact":
        real = xp.__array_namespace_info__().default_dtypes()["real floating"]
        return xp.astype(x, real) if xp.isdtype(x.dtype, ("bool", "integral")) else x
    if name == "astype":
        return xp.astype(x, getattr(xp, dtype_name(options["dtype"])))
    if name == "stack":
        return xp.stack(xp.broadcast_arrays(*operands), **options)
    if name == "solve":
        return solve(xp, x, y)
    if name in ("fmax", "fmin"):
        return xp.where((x >= y if name == "fmax" else x <= y) | (y != y), x, y)
    if name in ("real", "imag", "conj") and not xp.isdtype(x.dtype, "complex floating"):
        return xp.zeros_like(x) if name == "imag" else x
    return getattr(xp, name)(*operands, **options)


def _as_arrays(xp: Any, device: Any, name: str, operands: Sequence[Any]) -> Sequence[Any]:
    """Give numbers the type that they yield to, since not every library's functions take them."""
    plain = [x.item() if isinstance(x, np.generic) and xp is not np else x for x in operands]
    plain = [np.asarray(x) if isinstance(x, (list, tuple, np.generic)) else x for x in plain]
    arrays = [x for x in plain if not isinstance(x, _NUMBERS)]
    if name == "where" or len(arrays) in (0, len(plain)):
        return plain
    zero = xp.zeros((), dtype=arrays[0].dtype, device=device)
    return [xp.where(zero == zero, x, zero) if isinstance(x, _NUMBERS) else x for x in plain]

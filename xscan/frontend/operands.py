"""Sorts a call's operands into arrays and scalars, and finds the one library they belong to."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xscan import dispatch
from xscan.contract import Adapter, ByOffsets, Described, Scalar
from xscan.operators import DType, dtypes

_SCALARS: dict[type, Scalar] = {
    bool: Scalar("bool", weak=True),
    int: Scalar("int64", weak=True),
    float: Scalar("float64", weak=True),
    complex: Scalar("complex128", weak=True),
}

Sketch: TypeAlias = Described | tuple[Any, ...]
"""A description, or a plain tuple that settles one, and that is cheaper to make.

An adapter that has such tuples makes them in `sketch(x)`, and reads them in `spec_of(sketch)`.
"""


def sketch(operands: Sequence[Any]) -> tuple[Adapter, Sequence[Any], tuple[Sketch, ...]]:
    """Return the adapter, the operands with lists turned into arrays, and their sketches."""
    adapter: Adapter | None = None
    sketches: list[Sketch] = []
    for x in operands:
        if x is None:
            sketches.append(None)
        elif (own := dispatch.adapters.get(type(x))) is not None:
            if own is not adapter:
                if adapter is not None:
                    raise mixed(adapter.library, own.library)
                adapter, sketch_of = own, getattr(own, "sketch", None) or own.describe
            sketches.append(sketch_of(x))
        elif scalar := _SCALARS.get(type(x)):
            sketches.append(scalar)
        else:
            return sketch([x if x is None else _recognised(x) for x in operands])
    if adapter is None:
        return sketch([on_host(operands[0]), *operands[1:]])
    return adapter, operands, tuple(sketches)


def completed(adapter: Any, sketches: Sequence[Sketch]) -> tuple[Any, ...]:
    """Return the descriptions that sketches stand for."""
    return tuple([adapter.spec_of(each) if type(each) is tuple else each for each in sketches])


def describe(operands: Sequence[Any]) -> tuple[Adapter, Sequence[Any], tuple[Described, ...]]:
    """Do as `sketch`, but return descriptions."""
    adapter, operands, sketches = sketch(operands)
    return adapter, operands, completed(adapter, sketches)


def mixed(one: str, other: str) -> TypeError:
    """Return the error for arrays that cannot meet in one call."""
    return TypeError(
        f"one call takes arrays of one library on one device, but got {one} and {other}; "
        "move one to the other with xscan.asarray(one, like=other)"
    )


def check_offsets(problem: Any, peek: Callable[[int], Any]) -> None:
    """Refuse bad offsets of groups, if `peek` finds the operand in a slot on the host."""
    by = getattr(problem, "by", None)
    if isinstance(by, ByOffsets) and (host := peek(by.slot)) is not None:
        offsets, length = np.asarray(host), problem.shape[problem.axis]
        if (falls := offsets[1:] < offsets[:-1]).any():
            at = int(falls.argmax())
            raise ValueError(
                f"offsets must not fall, but {offsets[at]} at index {at} is followed by less"
            )
        if offsets[0] < 0 or offsets[-1] > length:
            raise ValueError(
                f"offsets go from {offsets[0]} to {offsets[-1]}, but must stay within 0 and the "
                f"axis's length, {length}"
            )


def on_host(x: Any) -> NDArray[Any]:
    """Convert a list, a number or an object with `__array__`."""
    array = np.asarray(x)
    if array.dtype.name not in dtypes.ALL:
        raise TypeError(
            f"got a {type(x).__name__} of dtype {array.dtype}, but need an array of numbers"
        )
    dispatch.adapter_for(array)
    return array


def cast_scalar(value: Any, dtype: DType) -> np.generic:
    """Cast a scalar operand for a kernel. One that does not fit an integer type is an error."""
    if isinstance(value, np.generic):
        value = value.item()
    try:
        if dtype in dtypes.INTEGERS:
            value = int(value)
        elif abs(value) > _LARGEST_FLOAT32:
            with np.errstate(over="ignore"):
                return np.array(value, dtype)[()]  # type: ignore[return-value]
        scalar: np.generic = np.dtype(dtype).type(value)
    except (OverflowError, ValueError):
        raise ValueError(
            f"the scalar {value!r} (initial, identity or an operand) does not fit in {dtype}"
        ) from None
    return scalar


_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def _recognised(x: Any) -> Any:
    """Return `x` as a type that is in one of the two tables, which learn as they go."""
    if type(x) in _SCALARS or dispatch.adapter_for(x):
        return x
    if isinstance(x, np.generic) and x.dtype.name in dtypes.ALL:
        _SCALARS[type(x)] = Scalar(x.dtype.name)
        return x
    for number, scalar in list(_SCALARS.items()):
        if scalar.weak and isinstance(x, number):
            return number(x)
    return on_host(x)

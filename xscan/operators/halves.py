"""Converts to float16 and bfloat16 in one rounding, with only the conversions from float32.

Rounding to float32 first may land on a tie that the number itself was not on. Rounding to odd,
which takes the neighbour whose last bit is set unless the number is exact, never does.
"""

from functools import cache

from xscan.operators import dtypes
from xscan.operators.dtypes import DType
from xscan.operators.graph import Graph
from xscan.operators.tracer import Trace, Traced, apply, primitive, where

_FLOAT32_BITS = 24
_KEPT_BITS = 10
"""Two more than bfloat16 has."""


def toward(x: Traced, half: DType) -> Traced:
    """Return a float32 that rounds to a half type as the real number `x` itself would."""
    if x.dtype == "float64":
        return _odd_float(x)
    # An integer that float32 rounds is infinite in float16.
    rounds = half == "bfloat16" and x.dtype in dtypes.INTEGERS and dtypes.ITEMSIZE[x.dtype] > 2
    return (_odd_integer(x) if rounds else x).astype("float32")


@cache
def graph_toward(source: DType, half: DType) -> Graph:
    """Return `toward` as a graph."""
    trace = Trace()
    return trace.graph([toward(trace.argument(source), half)])


def _odd_float(x: Traced) -> Traced:
    nearest = x.astype("float32")
    back = nearest.astype("float64")
    # Between 0.625 and 1.25 of the gap to the next float32, so adding it rounds to that one.
    step = apply("maximum", abs(back) * (1.25 * 2.0**-_FLOAT32_BITS), 2.0**-149)
    other = (back + primitive("copysign", step, x - back)).astype("float32")
    is_even = ((back + other) * 0.5).astype("float32") == nearest
    return where(is_even & (x != back), other, nearest)


def _odd_integer(x: Traced) -> Traced:
    """Fold the low bits into the one above them, so that float32 holds what is left."""
    size, low = abs(x.astype("float32")), x.trace.value(0, x.dtype)
    step = _FLOAT32_BITS - _KEPT_BITS
    for dropped in range(step, 8 * dtypes.ITEMSIZE[x.dtype] - _KEPT_BITS, step):
        low = where(size >= 2.0 ** (dropped + _KEPT_BITS), (1 << dropped) - 1, low)
    return (x | ((x & low) + low)) & ~low

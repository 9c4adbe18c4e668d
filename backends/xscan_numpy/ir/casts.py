"""Conversions between dtypes, with NumPy's results."""

from xscan.operators import DType, dtypes
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy import compiler
from xscan_numpy.ir import Value

_INFINITY = 0x7F800000
_HALF_INFINITY = 0x7C00
_HALF_REBIAS = (127 - 15) << 23
"""What turns float16's exponent into float32's, once it is in float32's place."""


def cast(x: Value, dtype: DType) -> Value:
    """Convert a scalar or a vector between real types, rounding once."""
    if x.dtype == dtype:
        return x
    if x.dtype in dtypes.HALVES:
        return cast(_from_float16(x) if x.dtype == "float16" else _from_bfloat16(x), dtype)
    if dtype in dtypes.HALVES:
        single = x if x.dtype == "float32" else _rounded_to_odd(cast(x, "float64"))
        return _to_float16(single) if dtype == "float16" else _to_bfloat16(single)
    if dtype == "bool":
        return x.differs(0)
    if x.dtype in dtypes.FLOATS:
        if dtype in dtypes.FLOATS:
            return x.convert("fpext" if dtype == "float64" else "fptrunc", dtype)
        return _to_integer(x, dtype)
    signed = x.dtype in dtypes.SIGNED
    if dtype in dtypes.FLOATS:
        return x.convert("sitofp" if signed else "uitofp", dtype)
    if x.dtype == "bool" or ITEMSIZE[x.dtype] < ITEMSIZE[dtype]:
        return x.convert("sext" if signed else "zext", dtype)
    return x.view(dtype) if ITEMSIZE[x.dtype] == ITEMSIZE[dtype] else x.convert("trunc", dtype)


def _to_integer(x: Value, dtype: DType) -> Value:
    """Truncate and wrap. What is out of all range gives some integer, not LLVM's poison."""
    whole = x.convert("fptosi", "int64" if ITEMSIZE[dtype] == 8 or dtype == "uint32" else "int32")
    if dtype == "uint64":
        whole = (x < 0).where(whole, x.convert("fptoui", "int64"))
    return cast(x.function.assign(whole.type, f"freeze {whole}"), dtype)


def _rounded_to_odd(x: Value) -> Value:
    """Return a float32 that rounds to a half type as the float64 itself would."""
    nearest = cast(x, "float32")
    back, bits = cast(nearest, "float64"), nearest.view("uint32")
    truncated = (back.intrinsic("fabs") > x.intrinsic("fabs")).where(bits - 1, bits)
    return (truncated | cast(back.differs(x), "uint32")).view("float32")


def _from_bfloat16(x: Value) -> Value:
    return (x.convert("zext", "uint32") << 16).view("float32")


def _to_bfloat16(x: Value) -> Value:
    bits = x.view("uint32")
    rounded = x.differs(x).where(bits | 0x400000, bits + (bits >> 16 & 1) + 0x7FFF)
    return (rounded >> 16).convert("trunc", "bfloat16")


def _converts_float16() -> bool:
    target = compiler.target()
    return target.has("f16c") or target.is_arm


def _from_float16(x: Value) -> Value:
    if _converts_float16():
        return x.view("half").convert("fpext", "float32")
    bits = x.convert("zext", "int32")
    magnitude = bits & 0x7FFF
    subnormal = (cast(magnitude, "float32") * 2.0**-24).view("int32")
    moved = magnitude << 13
    normal = (magnitude < _HALF_INFINITY).where(moved + _HALF_REBIAS, moved | _INFINITY)
    return ((magnitude < 0x400).where(subnormal, normal) | (bits & 0x8000) << 16).view("float32")


def _to_float16(x: Value) -> Value:
    if _converts_float16():
        return x.convert("fptrunc", "half").view("float16")
    size = x.intrinsic("fabs")
    bits = size.view("int32")
    subnormal = (size + 0.5).view("int32") - size.like(0.5).view("int32")
    normal = ((bits - _HALF_REBIAS + (bits >> 13 & 1) + 0xFFF) >> 13).at_most(_HALF_INFINITY)
    magnitude = x.differs(x).where(0x7E00, (size < 2.0**-14).where(subnormal, normal))
    return (magnitude | x.view("int32") >> 16 & 0x8000).convert("trunc", "float16")

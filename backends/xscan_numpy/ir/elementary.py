"""What would be a library call for each lane, in vector instructions. Right to about two ulps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xscan.operators import DType
from xscan_numpy import compiler
from xscan_numpy.ir import Value, mad

_LN2_HIGH = 0.693359375
"""ln 2 to nine bits, so that its product with any exponent is exact."""
_LN2_LOW = -2.1219444005469058277e-4


class _Format(NamedTuple):
    """A floating-point format, and how many terms of each series reach its precision."""

    bits: DType
    fraction: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {
    "float32": _Format("int32", fraction=23, bias=127, exp_terms=7, log_terms=4),
    "float64": _Format("int64", fraction=52, bias=1023, exp_terms=13, log_terms=10),
}


def exp(x: Value) -> Value:
    """Return e ** x, subnormal results included."""
    form = _FORMATS[x.dtype]
    reach = (form.bias + form.fraction + 2) * math.log(2)
    power, r = _split_exp(x.at_least(-reach).at_most(reach))
    half = power >> 1
    return _exp_near_zero(r) * _two_to(half, x.dtype) * _two_to(power - half, x.dtype)


def decay(x: Value) -> Value:
    """Return e ** x for x <= 0 or NaN, and zero where that is below the normal numbers."""
    power, r = _split_exp(x.at_least(-_FORMATS[x.dtype].bias * math.log(2)))
    return _exp_near_zero(r) * _two_to(power, x.dtype)


def exp2_factors(x: Value, *, finite: bool) -> tuple[Value, Value]:
    """Return a power of two and a rest, such that 2 ** x = power * (1 + rest).

    Near x = 0 they have far more digits than one number. Below the normal numbers the power is
    zero. Above them it is infinite, or else the largest that is `finite`.
    """
    form = _FORMATS[x.dtype]
    x, rounder = x.at_least(-form.bias).at_most(form.bias + (not finite)), 1.5 * 2.0**form.fraction
    shifted = x + (rounder + form.bias)  # This leaves the biased exponent in the lowest bits.
    r = x - (shifted - (rounder + form.bias))
    series = [term * math.log(2) ** n for n, term in enumerate(_exp_series(x.dtype))]
    power = (shifted.view(form.bits) << form.fraction).view(x.dtype)
    return power, r * _polynomial(r, series[1:-1])


def expm1(x: Value) -> Value:
    """Return e ** x - 1."""
    form = _FORMATS[x.dtype]
    lowest, highest = -(form.fraction + 3) * math.log(2), (form.bias + 1.25) * math.log(2)
    power, r = _split_exp(x.at_least(lowest).at_most(highest))
    rest = mad(r * r, _polynomial(r, _exp_series(x.dtype)[2:]), r)
    half = _two_to(power - 1, x.dtype)  # The whole power may overflow where the result does not.
    tiny = x.intrinsic("fabs") < 2.0 ** -(form.fraction + 1)
    return tiny.where(x, mad(half, rest, half - 0.5) * 2)


def log(x: Value) -> Value:
    """Return the natural logarithm."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    power, mantissa = _split_log(subnormal.where(x * 2.0**form.fraction, x))
    power = subnormal.where(power - form.fraction, power)
    return _with_log_limits(x, _log_from(power, mantissa - 1))


def log1p(x: Value) -> Value:
    """Return log(1 + x)."""
    form, whole = _FORMATS[x.dtype], x + 1
    power, mantissa = _split_log(whole)
    # Where the one matters, the mantissa is taken from x and not from the rounded sum.
    scale = _two_to(-power, x.dtype)
    f = (x < 2.0**form.fraction).where(mad(x, scale, scale - 1), mantissa - 1)
    return _with_log_limits(whole, _log_from(power, f)).intrinsic("copysign", x)


def fma(a: Value, b: Value, c: Value) -> Value:
    """Return a * b + c, as if the product were not rounded."""
    target = compiler.target()
    if target.has("fma") or target.is_arm:
        return a.intrinsic("fma", b, c)
    if a.dtype == "float32":
        a, b, c = (x.convert("fpext", "float64") for x in (a, b, c))
        return (a * b + c).convert("fptrunc", "float32")
    # Dekker's product and Knuth's sum give what each rounding lost, unless it overflowed.
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    share = total - product
    lost += (product - (total - share)) + (c - share)
    return (lost.differs(0) & (lost.intrinsic("fabs") < math.inf)).where(total + lost, total)


def floor(x: Value) -> Value:
    """Round down."""
    target = compiler.target()
    if target.has("sse4.1") or target.is_arm:
        return x.intrinsic("floor")
    size, whole = x.intrinsic("fabs"), 2.0 ** _FORMATS[x.dtype].fraction
    nearest = (size < whole).where(size + whole - whole, size).intrinsic("copysign", x)
    return (nearest > x).where(nearest - 1, nearest)


def _halves(x: Value) -> tuple[Value, Value]:
    """Split a float64 into two of 26 bits each."""
    high = (x.view("int64") + (1 << 26) & -(1 << 27)).view("float64")
    return high, x - high


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = mad(result, x, coefficient)
    return result


def _two_to(power: Value, dtype: DType) -> Value:
    """Return 2 ** power. One step below the normal numbers, that is zero."""
    form = _FORMATS[dtype]
    return ((power + form.bias) << form.fraction).view(dtype)


def _exp_series(dtype: DType) -> list[float]:
    return [1 / math.factorial(n) for n in range(_FORMATS[dtype].exp_terms + 1)]


def _exp_near_zero(r: Value) -> Value:
    return _polynomial(r, _exp_series(r.dtype))


def _split_exp(x: Value) -> tuple[Value, Value]:
    """Return an integer k, and r within ln(2) / 2 of zero, such that x = k ln 2 + r."""
    form = _FORMATS[x.dtype]
    rounder = x.like(1.5 * 2.0**form.fraction)  # Adding it leaves an integer in the lowest bits.
    shifted = mad(x, 1 / math.log(2), rounder)
    k = shifted - rounder
    r = mad(k, -_LN2_LOW, mad(k, -_LN2_HIGH, x))
    return shifted.view(form.bits) - rounder.view(form.bits), r


def _split_log(x: Value) -> tuple[Value, Value]:
    """Return an integer k, and m within a factor of sqrt(2) of one, such that x = 2 ** k * m."""
    form = _FORMATS[x.dtype]
    bits = x.view(form.bits)
    power = (bits - x.like(math.sqrt(0.5)).view(form.bits)) >> form.fraction
    return power, (bits - (power << form.fraction)).view(x.dtype)


def _log_from(power: Value, f: Value) -> Value:
    """Return log(2 ** power * (1 + f)), by the series of 2 atanh(s) with s = f / (2 + f)."""
    s = f / (f + 2)
    z = s * s
    series = [2 / (2 * n + 3) for n in range(_FORMATS[f.dtype].log_terms)]
    small = mad(s, mad(z, _polynomial(z, series), -f), f)
    k = (power if power.dtype == "int32" else power.convert("trunc", "int32")).convert(
        "sitofp", f.dtype
    )
    return mad(k, _LN2_HIGH, mad(k, _LN2_LOW, small))


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    """Correct the logarithm of `x` at zero, below it, at infinity and at NaN."""
    outside = x.equals(0).where(x.like(-math.inf), math.nan)
    return (x > 0).where(x.equals(math.inf).where(x, logarithm), outside)

"""Each operation in a user's operator means what it means in NumPy 2.

A scan of two elements applies the operator once, so it need not be associative. A tuple carries
one expression in each member, so that one kernel tests many.
"""

import numpy as np
import pytest
from numpy import inf, nan

import xscan
from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, assert_within, precise

# Each expression takes a namespace, NumPy or xscan.math, and two operands.
INTEGER = {
    "ring": lambda m, a, b: a * b - a + 3,
    "negative": lambda m, a, b: -a + (+b),
    "abs": lambda m, a, b: abs(a),
    "floor_divide": lambda m, a, b: a // b,
    "remainder": lambda m, a, b: a % b,
    "by constants": lambda m, a, b: a // 3 + 100 % b + a % 8,
    "power": lambda m, a, b: a ** (b & 7) + b**2,
    "left_shift": lambda m, a, b: a << b,
    "right_shift": lambda m, a, b: a >> b,
    "bits": lambda m, a, b: (a & b) ^ (~a | 5),
    "extrema": lambda m, a, b: m.maximum(a, b) - 2 * np.minimum(a, b),
    "order": lambda m, a, b: (a < b) + 2 * (a <= b) + 4 * (a > b) + 8 * (a >= b) == 3,
    "equality": lambda m, a, b: m.where(a == b, a, m.where(a != 1, b, 7)),
    "wrapping": lambda m, a, b: (a + b < a) ^ (a * b > 0),
    "predicates": lambda m, a, b: m.isnan(a) | m.isinf(b) | ~np.isfinite(a),
    "sign": lambda m, a, b: np.sign(a) + np.fmax(a, b) - np.fmin(a, 3) + np.conj(b),
}
BOOLEAN = {
    "add": lambda m, a, b: a + b,
    "multiply": lambda m, a, b: a * b,
    "bits": lambda m, a, b: (a & ~b) | (~a ^ b),
    "invert": lambda m, a, b: ~a,
    "logic": lambda m, a, b: np.logical_xor(np.logical_and(a, b), np.logical_not(b)),
    "maximum": lambda m, a, b: m.maximum(a, b),
    "minimum": lambda m, a, b: m.minimum(a, b),
    "order": lambda m, a, b: m.where(a < b, True, a >= b) == (a > b),
}
EXACT = {
    "add": lambda m, a, b: a + b,
    "subtract": lambda m, a, b: 2 - a,
    "unfused": lambda m, a, b: a * b - a * b + (a * a - b),
    "signs": lambda m, a, b: -abs(a),
    "remainder": lambda m, a, b: a % b,
    "maximum": lambda m, a, b: m.maximum(a, b),
    "minimum": lambda m, a, b: m.minimum(a, b),
    "less": lambda m, a, b: m.where(a < b, a, m.where(a >= b, 1, 2.5)),
    "greater": lambda m, a, b: m.where(a > b, a, m.where(a <= b, 1, -inf)),
    "equal": lambda m, a, b: m.where(a == b, 1.0, b) + (a != a),
    "isnan": lambda m, a, b: m.isnan(a),
    "isinf": lambda m, a, b: np.isinf(b),
    "isfinite": lambda m, a, b: np.isfinite(b),
    "fmax and fmin": lambda m, a, b: m.where(a == 1, np.sign(b), np.fmax(a, b) - np.fmin(b, a) / 2),
    "floor": lambda m, a, b: np.floor(a),
    "ceil": lambda m, a, b: np.ceil(a),
}
ROUNDED = {
    "divide": lambda m, a, b: a / b,
    "floor_divide": lambda m, a, b: a // b,
    "power": lambda m, a, b: a**b,
    "square": lambda m, a, b: a**2,
    "sqrt": lambda m, a, b: m.sqrt(a),
    "exp": lambda m, a, b: m.exp(a),
    "expm1": lambda m, a, b: m.expm1(a),
    "log": lambda m, a, b: m.log(a),
    "log1p": lambda m, a, b: m.log1p(a),
    "logaddexp": lambda m, a, b: m.logaddexp(a, b),
    "sin": lambda m, a, b: np.sin(a),
    "cos": lambda m, a, b: np.cos(a),
    "tanh": lambda m, a, b: np.tanh(a),
    "ufuncs": lambda m, a, b: np.multiply(np.exp(np.negative(a)), np.sqrt(np.abs(b))),
}
COMPLEX = {
    "ring": lambda m, a, b: a * b - 2 * a + 1j,
    "divide": lambda m, a, b: -a / b,
    "abs": lambda m, a, b: abs(a),
    "where": lambda m, a, b: m.where((a == b) | m.isnan(a) | m.isinf(b), 1, b),
    "exp": lambda m, a, b: m.exp(a),
    "log": lambda m, a, b: m.log(a),
    "sqrt": lambda m, a, b: m.sqrt(a),
    "expm1": lambda m, a, b: m.expm1(a),
    "log1p": lambda m, a, b: m.log1p(a),
    "sin": lambda m, a, b: np.sin(a),
    "cos": lambda m, a, b: np.cos(a),
    "tanh": lambda m, a, b: np.tanh(a),
    "sign": lambda m, a, b: np.sign(a - 2),
    "conj": lambda m, a, b: np.conj(a) * np.isfinite(b),
}


def pairs(values):
    """Return every ordered pair of the values, as the two rows of an array."""
    return np.stack(np.meshgrid(values, values)).reshape(2, -1)


def edges(dtype):
    """Return the integers of a type at which division, shifts and wrapping go wrong."""
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    values = [
        low,
        low + 1,
        -7,
        -2,
        -1,
        0,
        1,
        2,
        3,
        7,
        bits - 1,
        bits,
        bits + 1,
        100,
        high - 1,
        high,
    ]
    return np.array([value for value in values if value >= low], dtype)


def floats(dtype):
    values = [nan, inf, -inf, 0.0, -0.0, 1, -1, 0.1, 0.3, -0.75, 2, 3, -7, 1e-10, -1e-10, 10.3, 80]
    return np.array(values, dtype)


@np.errstate(all="ignore")
def check(target, expressions, x, ulps=0):
    """Require each expression of the two rows of `x` to give what NumPy gives."""

    def fn(earlier, later):
        operands = zip(expressions.values(), earlier, later, strict=True)
        return tuple(expression(xscan.math, a, b) for expression, a, b in operands)

    results, faults = target.run("associative_scan", fn, (x,) * len(expressions), axis=0), []
    for (name, expression), result in zip(expressions.items(), results, strict=True):
        assert_equal(result[0], x[0])
        expected = precise(expression(np, *x).astype(x.dtype))
        try:
            if ulps:
                # Sums that cancel are held to the size of their terms.
                scale, limits = abs(expected) + (name in ("logaddexp", "ring")), np.finfo(x.dtype)
                assert_within(result[1], expected, ulps * limits.eps * scale + limits.tiny)
            else:
                assert_equal(result[1], expected, x.dtype)
        except AssertionError as fault:
            faults.append(f"{name}: {fault}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", samples.INTEGERS)
def test_integers(target, dtype):
    check(target, INTEGER, pairs(edges(dtype)))


def test_booleans(target):
    check(target, BOOLEAN, pairs([False, True]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_float_operations(target, dtype):
    check(target, EXACT, pairs(floats(dtype)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounded_float_operations(target, dtype):
    check(target, ROUNDED, pairs(floats(dtype)), ulps=16)


@pytest.mark.parametrize("dtype", samples.COMPLEX)
def test_complex_operations(target, dtype):
    values = np.array([2, -4, 3j, 1 + 2j, -3 - 0.5j, 0.1 - 7j], dtype)
    check(target, COMPLEX, pairs(values), ulps=16)


def test_types_promote_as_numpys_do(target):
    def fn(earlier, later):
        (i8, u8, i32, u64, f32, *_), (j8, v8, j32, *_) = earlier, later
        return (
            i8 * j32,  # Computed in int32, and wrapped only when stored.
            u8 + 200,  # A Python number yields.
            (i8 + v8) * (u8 * v8),  # int16 times uint8.
            u64 + (i32 < u64),  # Signed and unsigned compare exactly.
            f32 * 0.1 + i8,
            i32 * f32,  # float64, which holds every int32.
            (i8 | 1) / (j8 | 1) + f32 * np.float64(0.1) + (u8 > 1000),
        )

    target.needs("float64")
    dtypes = ["int8", "uint8", "int32", "uint64", "float32", "float64", "float64"]
    members = tuple(samples.values((2, 50), dtype, seed) for seed, dtype in enumerate(dtypes))
    actual = target.run("associative_scan", fn, members, axis=0)
    for result, right in zip(actual, fn(*zip(*members, strict=True)), strict=True):
        assert_equal(result[1], right.astype(result.dtype))
    assert [result.dtype for result in actual] == dtypes

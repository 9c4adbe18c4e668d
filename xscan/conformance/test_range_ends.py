"""Numbers at the ends of their type's range and precision, where an extra step would spoil them."""

from fractions import Fraction

import numpy as np
import pytest
from numpy import inf

import xscan
from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, assert_within, precise

HALVES = ["float16", "bfloat16"]


def cast(target, x, dtype):
    target.needs(dtype)
    return target.run("sum", x[:, None], axis=1, dtype=np.dtype(dtype))


def neighbours(dtype):
    """Return each finite half that is not negative, the next one up, and the tie between them."""
    bits = np.arange(int(np.array(inf, dtype).view(np.uint16)) + 1, dtype=np.uint16)
    values = bits.view(dtype).astype(np.float64)
    gaps = np.diff(values[:-1])
    return values[:-1], values[1:], values[:-1] + np.append(gaps, gaps[-1]) / 2


@pytest.mark.parametrize("dtype", HALVES)
def test_float64_rounds_once_to_a_half_type(target, dtype):
    lower, upper, ties = neighbours(dtype)
    even = np.where(lower.astype(dtype).view(np.uint16) % 2, upper, lower)
    x = np.stack([ties * (1 + off) for off in (-1e-7, -1e-12, 0, 1e-12, 1e-7)])
    expected = np.stack([lower, lower, even, upper, upper])
    normal = ties > np.finfo(np.float32).tiny
    x, expected = (np.append(each[:, normal], [0, inf, np.nan]) for each in (x, expected))
    assert_equal(cast(target, np.append(x, -x), dtype), np.append(expected, -expected), dtype)


def test_just_below_the_overflow_of_float16(target):
    assert_equal(cast(target, np.array([65519.999, 1e300]), "float16"), [65504, inf], "float16")


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_round_once_to_bfloat16(target, dtype):
    limits, cases = np.iinfo(dtype), {}
    for power in range(1, limits.bits - 8):
        for tie in (257, 259, 511):
            for x in ((tie << power) + off for off in (-1, 0, 1)):
                rounded = round(Fraction(x, 2 << power)) * 2.0 ** (power + 1)
                cases |= {x: rounded, -x: -rounded}
    held = [x for x in cases if limits.min <= x <= limits.max]
    assert_equal(
        cast(target, np.array(held, dtype), "bfloat16"), [*map(cases.get, held)], "bfloat16"
    )


def applied(target, function, a, b):
    """Return `function(a, b)` as an operator computes it."""
    return target.run("associative_scan", function, np.stack([a, b]), axis=0)[1]


def extremes(dtype):
    """Return, for each function, operands at which a plain formula overflows or underflows."""
    limits = np.finfo(dtype)
    most, least = float(limits.max) * 0.9, float(limits.tiny) * 1.5
    corners = [most + most * 1j, -most + most * 1j, -most - 1j, least - least * 1j, -least + 0j]
    edge = np.log(most) + 0.3
    return {
        "sqrt": corners,
        "log": [*corners, 1 + 1e-4j],
        "log1p": corners[:3],
        "sin": [0.8 + (edge + 0.6) * 1j, 2.4 - (edge + 0.6) * 1j],
        "cos": [0.8 + (edge + 0.6) * 1j, 2.4 - (edge + 0.6) * 1j],
        "tanh": [edge + 1j, -most + 1j],
        "exp": [edge + 0.8j, edge - 2.4j],
        "expm1": [edge + 0.8j, edge - 2.4j],
    }


@pytest.mark.parametrize("dtype", samples.COMPLEX)
@pytest.mark.parametrize("name", extremes("complex64"))
def test_complex_functions_do_not_overflow_on_the_way(target, name, dtype):
    x = np.array(extremes(dtype)[name], dtype)
    if name in ("log1p", "expm1"):  # NumPy's own overflow. The one is lost at these sizes.
        target.needs_compiled()
    expected = precise(getattr(np, {"log1p": "log", "expm1": "exp"}.get(name, name))(x))
    actual = applied(target, lambda a, b: getattr(np, name)(b), x, x)
    assert_within(actual, expected, abs(expected * (16 * np.finfo(dtype).eps)))


@pytest.mark.parametrize("dtype", samples.COMPLEX)
def test_complex_quotients_and_powers_do_not_overflow_on_the_way(target, dtype):
    target.needs_compiled()
    limits = np.finfo(dtype)
    huge = float(limits.max) * 0.9 * (1 + 1j)
    a, b = np.array([[huge, huge, huge.real], [huge, 2 + 2j, huge.conjugate()]], dtype)
    expected = np.array([1, huge.real / 2, 0.5 + 0.5j])
    assert_within(applied(target, np.divide, a, b), expected, 4 * limits.eps * abs(expected))

    signs = applied(target, lambda a, b: np.sign(b), a, a)
    assert_within(signs, np.array([0.5**0.5 * (1 + 1j)] * 2 + [1]), 4 * limits.eps)

    root = np.sqrt(a)
    powers = applied(target, np.power, a, np.full(3, 0.5, dtype))
    assert_within(powers, precise(root), 1000 * limits.eps * abs(root))
    assert_within(applied(target, lambda a, b: b**-3, a, a), np.zeros(3), 0)


@pytest.mark.parametrize("dtype", samples.COMPLEX)
def test_complex_log1p_keeps_a_small_real_part(target, dtype):
    target.needs_compiled()
    x = np.array([1e-20 + 1e-20j], dtype)
    actual = applied(target, lambda a, b: xscan.math.log1p(b), x, x)
    assert_within(actual, precise(x), 4 * np.finfo(dtype).eps * abs(x))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_many_integer_powers_make_a_small_kernel(target, dtype):
    def powers(count):
        def fn(a, b):
            for step in range(count):
                a = a ** (b ^ step) | 1
            return a + 2 * (a**99)

        return fn

    x = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (2, 40), dtype)
    x[0] |= 1
    assert_equal(applied(target, powers(100), *x), powers(100)(*x))
    few, many = (
        target.explain("associative_scan", powers(count), target.put(x), axis=0).source.count("\n")
        for count in (50, 100)
    )
    assert many - few < 50 * 60

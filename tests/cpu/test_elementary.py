"""The polynomials and the conversions, against NumPy, on this processor and on a plain one."""

import struct
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from xscan_numpy import compiler
from xscan_numpy.ir import POINTER, WORD, Function, Module, Type, casts, elementary

LANES = 8

pytestmark = pytest.mark.usefixtures("each_processor")


def mapped(function, x, dtype):
    """Compile a function of one vector, and apply it to an array."""
    padded = np.resize(x, -(-x.size // LANES) * LANES)
    result, module = np.empty(padded.size, dtype), Module()
    f = Function(module, (POINTER, WORD, WORD, WORD))
    words, start, stop, _ = f.parameters
    source, target = (words.offset(number, WORD).load(POINTER) for number in range(2))
    with f.loop(start, stop) as at:
        kind = Type(x.dtype.name, LANES)
        y = function(source.offset(at, kind).load(kind))
        target.offset(at, y.type).store(y)
    f.close("kernel")
    arguments = struct.pack("2Q", padded.ctypes.data, result.ctypes.data)
    compiler.load([str(module)])(arguments, 0, padded.size // LANES, 0)
    return result[: x.size]


def awkward(dtype):
    """Return values of every exponent, many of moderate size, and the special ones."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anywhere = np.frombuffer(rng.bytes(20_000 * info.bits // 8), dtype)
    reach = 1.3 * np.log(info.max)
    moderate = [rng.uniform(-size, size, 20_000) for size in (1e-3, 1.0, 4.0, reach)]
    special = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    return np.concatenate([anywhere, *(np.asarray(x, dtype) for x in (*moderate, special))])


def assert_within_ulps(actual, expected, most):
    finite = np.isfinite(expected) & (expected != 0)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], most)
    zero = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_polynomials(name, dtype):
    x = awkward(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    assert_within_ulps(mapped(getattr(elementary, name), x, dtype), expected, 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_decay_is_exp_down_to_the_normal_numbers(dtype):
    x, tiny = -np.abs(awkward(dtype)), np.finfo(dtype).smallest_normal
    with np.errstate(all="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    actual, below = mapped(elementary.decay, x, dtype), expected < tiny
    assert_within_ulps(actual[~below], expected[~below], 2)
    assert np.all((actual[below] >= 0) & (actual[below] <= tiny))
    assert np.all(actual[x == -np.inf] == 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floor(dtype):
    x = awkward(dtype)
    with np.errstate(all="ignore"):
        assert_within_ulps(mapped(elementary.floor, x, dtype), np.floor(x), 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fma_gives_what_a_product_lost(dtype):
    x, factor = (
        np.random.default_rng(0).standard_normal(1000).astype(dtype),
        np.dtype(dtype).type(0.7),
    )
    lost = mapped(lambda v: elementary.fma(v, v.like(factor), -(v * factor)), x, dtype)
    exact = [Fraction(float(a)) * Fraction(float(factor)) - Fraction(float(a * factor)) for a in x]
    assert lost.tolist() == exact
    x = np.array([np.inf, -np.inf, np.nan, -0.0, np.finfo(dtype).max], dtype)
    assert_within_ulps(mapped(lambda v: elementary.fma(v, v.like(1), v.like(-0.0)), x, dtype), x, 0)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_types_convert_exactly(half):
    name, every = np.dtype(half).name, np.arange(1 << 16, dtype="uint16").view(half)
    with np.errstate(all="ignore"):
        singles = every.astype("float32")
        ordered = np.sort(singles[np.isfinite(singles)])
        ties = ordered[:-1] / 2 + ordered[1:] / 2
        x = np.concatenate([singles, ties, np.nextafter(ties, np.inf), awkward("float32")])
        expected = x.astype(half).astype("float32")
    assert_within_ulps(mapped(lambda v: casts.cast(v, "float32"), every, "float32"), singles, 0)
    actual = mapped(lambda v: casts.cast(v, name), x, half).astype("float32")
    assert_within_ulps(actual, expected, 0)


@pytest.mark.parametrize(("half", "ulp"), [(np.float16, 2.0**-10), (ml_dtypes.bfloat16, 2.0**-7)])
def test_doubles_round_to_half_types_once(half, ulp):
    x = 1 + np.array([ulp / 2 - 2.0**-40, ulp / 2, ulp / 2 + 2.0**-40, 3 * ulp / 2 - 2.0**-40])
    actual = mapped(lambda v: casts.cast(v, np.dtype(half).name), x, half)
    assert actual.astype("float64").tolist() == [1, 1, 1 + ulp, 1 + ulp]

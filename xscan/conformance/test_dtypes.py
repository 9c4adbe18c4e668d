"""Every type, and the Array API's rules for the type of a result."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.catalogue import BUILT_IN
from xscan.conformance.checks import assert_equal, check, result_dtype
from xscan.conformance.samples import COMPLEX, REALS, REDUCTIONS, SCANS

PAIRS = [
    (function, dtype)
    for function in SCANS + REDUCTIONS
    for dtype in REALS + COMPLEX * BUILT_IN[function].takes_complex
]
USUAL = {
    "cumulative_sum": REALS + COMPLEX,
    "cumulative_prod": ["bool", "int16", "uint64", "float16", "float64", *COMPLEX],
    "cumulative_max": ["uint8", "int32", "bfloat16"],
    "cumulative_min": ["int16", "uint64", "float64"],
    "cumulative_logsumexp": ["int32", "float16"],
    "sum": ["bool", "int8", "uint32", "float16", "complex128"],
    "prod": ["int32", "bfloat16", "complex64"],
    "max": ["bool", "int8", "uint64", "float16"],
    "min": ["bool", "uint16", "int64"],
    "logsumexp": ["uint8", "bfloat16"],
    "argmax": ["bool", "uint64", "bfloat16"],
    "argmin": ["int8", "uint32", "float64"],
}


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        pytest.param(name, dtype, marks=() if usual else pytest.mark.exhaustive)
        for name, dtype in PAIRS
        for usual in [dtype in USUAL.get(name, ["bool", "int32", "float16", "complex64"])]
    ],
)
def test_values(target, function, dtype):
    check(target, function, samples.suited(function, (150,), dtype))


@pytest.mark.parametrize("function", SCANS + REDUCTIONS)
def test_result_types(target, function):
    for dtype in target.traits.dtypes & {dtype for name, dtype in PAIRS if name == function}:
        y = target.run(function, np.ones((0, 3), dtype), axis=1)
        assert y.dtype == result_dtype(target, function, np.dtype(dtype)), dtype


@pytest.mark.parametrize(
    ("function", "dtype", "asked"),
    [
        ("cumulative_sum", "int8", "int8"),
        ("cumulative_sum", "int64", "uint16"),
        ("cumulative_sum", "float16", "float32"),
        ("cumulative_sum", "float32", "complex64"),
        ("cumulative_prod", "uint8", "uint8"),
        ("cumulative_logsumexp", "int16", "float32"),
        ("sum", "bool", "float32"),
        ("sum", "float32", "float64"),
        ("prod", "int32", "int16"),
    ],
)
def test_dtype(target, function, dtype, asked):
    target.needs(asked)
    check(target, function, samples.suited(function, (150,), dtype), dtype=np.dtype(asked))


def test_dtype_casts_before_computing(target):
    x = np.float32([0.9, 1.9, -2.9])
    assert_equal(target.run("cumulative_sum", x, dtype=np.int32), [0, 1, -1], "int32")
    x = np.float32([2049, -2048])
    target.needs("float16")
    assert_equal(target.run("sum", x, dtype=np.float16), 0, "float16")


def test_dtype_may_be_the_arrays_own(target):
    x, wide = target.put((np.float32([1, 2]), np.float64([0])))
    assert_equal(target.get(target.call("sum", x, dtype=wide.dtype)), 3, "float64")


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_wide_integers_never_pass_through_floats(target, dtype):
    x = np.array([2**62, 2**62 + 1, 2**62], dtype)
    check(target, "cumulative_max", x)
    assert target.run("argmax", x) == 1

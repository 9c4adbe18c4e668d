"""`skipna`, `min_count`, `reset`, and the functions that came with them."""

import numpy as np
import pytest
from numpy import inf, nan

from xscan.conformance import groups, samples
from xscan.conformance.checks import assert_equal


def gappy(shape, share=0.2, dtype="float32"):
    """Return numbers near 1, with ties, of which about this share are NaN."""
    x = 1 + np.round(samples.values(shape, "float64") * 4) / 32
    return np.where(np.random.default_rng(1).random(shape) < share, nan, x).astype(dtype)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert actual.dtype.kind == expected.dtype.kind
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("function", [*samples.REDUCTIONS, "var", "std"])
def test_a_reduction_skips(target, function):
    x = gappy((4, 300))
    x[0], x[1, 1:] = nan, nan
    y = target.run(function, x, axis=1, skipna=True)
    assert_close(y, groups.reduce(function, x, axis=1, skipna=True))


@pytest.mark.parametrize("function", [*samples.SCANS, "cumulative_argmax", "cumulative_argmin"])
def test_a_scan_skips(target, function):
    x = gappy((3, 70))
    x[0, :5] = nan
    y = target.run(function, x, axis=1, skipna=True)
    assert_close(y, groups.scan(function, x, axis=1, skipna=True))


def test_an_infinity_is_not_missing(target):
    assert target.run("argmax", np.float32([nan, -inf]), skipna=True) == 1
    assert target.run("max", np.float32([nan, -inf]), skipna=True) == -inf


def test_skipping_everything_or_nothing(target):
    assert np.isnan(target.run("max", np.float32([]), skipna=True))
    assert target.run("argmin", np.float32([]), skipna=True) == -1
    assert target.run("max", np.int32([1, 3]), skipna=True) == 3


def test_a_nan_is_skipped_before_the_cast_and_in_either_part(target):
    x = np.float32([1.5, nan, 2.5])
    y = target.run("cumulative_sum", x, skipna=True, dtype="int32", initial=1)
    assert_equal(y, [2, 2, 4], "int32")
    z = np.complex64([1j, complex(1, nan), 3j])
    assert_equal(target.run("mean", z, skipna=True), 2j, "complex64")


@pytest.mark.parametrize("function", ["sum", "max", "mean"])
def test_min_count_is_a_parameter(target, function):
    x, sources = np.float32([[1, nan, nan], [1, 2, nan], [1, 2, 3]]), set()
    for count in (1, 2, 4):
        options = {"axis": 1, "skipna": True, "min_count": count}
        assert_close(target.run(function, x, **options), groups.reduce(function, x, **options))
        sources.add(target.explain(function, target.put(x), **options).source)
    assert len(sources) == 1


def test_min_count_past_what_a_float_counts(target):
    x = target.put(np.ones(2**24 + 1, np.int8))
    found = [target.get(target.call("mean", x, min_count=2**24 + more)) for more in (1, 2)]
    assert_close(np.stack(found), np.array([1, nan]))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("cumulative_sum", {}),
        ("cumulative_prod", {"exclusive": True, "reverse": True, "skipna": True}),
        ("cumulative_argmin", {"reverse": True}),
        ("fill_forward", {"limit": 2}),
    ],
    ids=str,
)
def test_reset(target, function, options):
    x, reset = gappy((3, 150), 0.3 if options else 0), samples.values((150,)) > 1.5
    y = target.run(function, x, axis=1, reset=reset, **options)
    assert_close(y, groups.scan(function, x, axis=1, reset=reset, **options))


@pytest.mark.parametrize("numbers", [1, 129], ids=["compiled", "tree"])
def test_a_reset_takes_nothing_from_initial(target, numbers):
    if numbers > 1 and target.name == "opencl":
        pytest.skip("has no Array API namespace")
    options = {"axis": 1, "element_ndim": 1, "exclusive": True, "initial": 10, "identity": 0}
    x, reset = np.ones((2, 3, numbers), "f"), np.array([[True, False, False], [False, False, True]])
    y = target.run("associative_scan", np.add, x, reset=reset, **options)
    assert_equal(y[..., -1], [[0, 1, 2], [10, 11, 0]], "float32")


def test_the_done_flags_of_episodes_are_their_resets(target):
    done = [False, True, False, False]
    y = target.run("linear_recurrence", 0.5, np.ones(4, "f"), reverse=True, reset=done)
    assert_equal(y, [1.5, 1, 1.5, 1], "float32")


def test_fill_forward(target):
    x = np.float32([nan, 1, nan, nan, 4, nan])
    for options, expected in [
        ({}, [nan, 1, 1, 1, 4, 4]),
        ({"limit": 0}, x),
        ({"limit": 1}, [nan, 1, 1, nan, 4, 4]),
        ({"limit": 2**40, "reverse": True}, [1, 1, 4, 4, 4, nan]),
        ({"limit": 1, "initial": 7, "segment_ids": np.int8([0] * 5 + [1])}, [7, 1, 1, nan, 4, nan]),
    ]:
        assert_equal(target.run("fill_forward", x, **options), expected, "float32")
    assert_equal(target.run("fill_forward", np.int16([3, 0]), limit=1), [3, 0], "int16")


@pytest.mark.parametrize("function", ["count_nonzero", "any", "all"])
@pytest.mark.parametrize("dtype", ["bool", "complex64"])
def test_truth(target, function, dtype):
    x = np.array([[0, -0.0, 0], [0, nan, 1j], [1, 2, 1j]]).astype(dtype)
    kind = target.traits.default_int if function == "count_nonzero" else "bool"
    assert_equal(target.run(function, x, axis=1), getattr(np, function)(x, axis=1), kind)
    assert_equal(target.run(function, x[:0]), getattr(np, function)(x[:0]), kind)


@pytest.mark.parametrize(
    ("dtype", "alone", "per_mean"), [("float32", 4e-6, 2e-7), ("float64", 1e-12, 4e-16)]
)
@pytest.mark.parametrize(("shape", "axis"), [((4, 300_007), 1), ((30_011, 4), 0)], ids=str)
def test_the_variance_is_accurate(target, dtype, alone, per_mean, shape, axis):
    """Noise around zero, noise far from it, a trend, and one outlier first."""
    length = shape[axis]
    noise = samples.values((length,), "float64")
    lines = [noise, noise + 1e4, np.linspace(100, 101, length), np.r_[1e5, noise[1:]]]
    x = np.stack(lines, 1 - axis).astype(dtype)
    exact = np.moveaxis(x, axis, 1).astype("g", order="C")
    error = abs(target.run("var", x, axis=axis) / exact.var(1) - 1)
    assert (error <= alone + per_mean * abs(exact.mean(1)) / exact.std(1)).all()


def test_the_variance_at_its_edges(target):
    assert target.run("var", np.full(20_011, 0.1, "f")) == 0
    assert target.run("var", np.float32(1e4) + np.float32([0, 1, 2])) == np.float32(2 / 3)
    x = np.float32([[1, 3], [inf, 1], [nan, 1]])
    assert_equal(target.run("var", x, axis=1, correction=1.5), [4, nan, nan], "float32")
    assert np.isnan(target.run("var", x[0], correction=2))
    gaps = np.float32([[nan, inf, nan], [1, nan, -inf], [0.1, nan, 0.1], [nan, nan, 7]])
    assert_equal(target.run("var", gaps, axis=1, skipna=True), [nan, nan, 0, 0], "float32")
    assert np.isnan(target.run("var", x[0, :0]))
    y = target.run("std", np.int8([[1, 3], [1, 3]]), axis=(0, 1), keepdims=True)
    assert_equal(y, [[1]], target.traits.default_float)


@pytest.mark.parametrize(
    ("error", "function", "options", "word"),
    [
        (ValueError, "sum", {"min_count": -1}, "min_count"),
        (TypeError, "mean", {"min_count": 1.5}, "min_count"),
        (TypeError, "sum", {"min_count": 1, "dtype": "int32"}, "min_count"),
        (ValueError, "fill_forward", {"limit": -1}, "limit"),
        (TypeError, "cumulative_sum", {"reset": np.int8([0, 1])}, "reset has dtype"),
        (ValueError, "cumulative_sum", {"reset": [True] * 3}, "reset has shape"),
        (ValueError, "cumulative_sum", {"reset": [True] * 2, "include_initial": True}, "reset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(target, error, function, options, word):
    with pytest.raises(error, match=word):
        target.run(function, np.ones(2, "f"), **options)

"""Short lines and narrow tables, at the sizes that get kernels of their own."""

import itertools

import numpy as np
import pytest

import xscan
from xscan.conformance.reference import compose


def odd_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 30, shape, dtype="int32") | 1


def composed(a, b):
    """Return the running composition of affine maps down the columns, by a loop."""
    return np.stack([h for _, h in itertools.accumulate(zip(a, b, strict=True), compose)])


@pytest.mark.parametrize(
    ("function", "dtype", "shape", "axis", "direction"),
    [
        (xscan.sum, "float32", (9000, 17), 1, "across"),
        (xscan.sum, "float32", (9000, 40), 1, "along"),
        (xscan.prod, "float32", (9000, 200), 1, "across"),
        (xscan.cumulative_sum, "float32", (9000, 32), 1, "along"),
        (xscan.cumulative_prod, "float32", (9000, 32), 1, "across"),
        (xscan.cumulative_prod, "float32", (90, 5000), 1, "along"),
        (xscan.cumulative_prod, "float32", (900, 1024), 1, "along"),
        (xscan.cumulative_logsumexp, "float32", (9000, 32), 1, "along"),
        (xscan.cumulative_sum, "float32", (90_000, 7), 0, "across"),
        (xscan.cumulative_sum, "float64", (90_000, 2), 0, "along"),
    ],
)
def test_the_direction(function, dtype, shape, axis, direction):
    assert direction in xscan.explain(function, np.empty(shape, dtype), axis=axis).schedule


@pytest.mark.parametrize("rows", [37, 20_003])
@pytest.mark.parametrize("length", [5, 17, 63])
def test_short_rows_are_gathered_in_order(each_processor, rows, length):
    a, b = odd_numbers(rows, length), odd_numbers(rows, length + 2, seed=1)[:, 1:-1]
    expected = composed(a.T, b.T).T
    np.testing.assert_array_equal(xscan.associative_scan(compose, (a, b), axis=1)[1], expected)
    total = xscan.associative_reduce(compose, (a, b), axis=1)[1]
    np.testing.assert_array_equal(total, expected[:, -1])
    options = {"axis": 1, "reverse": True, "exclusive": True, "identity": (1, 0)}
    before = xscan.associative_scan(compose, (a[:, ::-1], b[:, ::-1]), **options)[1]
    np.testing.assert_array_equal(before[:, -2::-1], expected[:, :-1])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64", "complex64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_part_of_a_vector_leaves_its_neighbours_alone(each_processor, dtype, axis):
    whole = (odd_numbers(20_003, 9) >> 20 == 5).astype(dtype)
    expected, x = whole.copy(), whole[:-1, 1:8]
    expected[:-1, 1:8] = x.cumsum(axis, dtype)
    xscan.cumulative_sum(x, axis=axis, dtype=dtype, out=x)
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
@pytest.mark.parametrize("shape", [(3, 70_001), (19, 9001), (3001, 67), (9001, 13)])
def test_columns_that_two_vectors_share_count_once(each_processor, dtype, shape):
    x, out = odd_numbers(*shape).astype(dtype)[:, 1:], np.zeros(shape[1] + 1, dtype)
    xscan.sum(x, axis=0, dtype=dtype, out=out[1:-1])
    np.testing.assert_array_equal(out, np.pad(x.sum(0, dtype), 1))


@pytest.mark.parametrize("length", [256, 301, 2047, 2048, 2049, 4096 + 31, 8192 + 64])
def test_long_lines_are_reduced_in_order_by_groups_of_vectors(each_processor, length):
    a, b = (odd_numbers(600_000 // length, length, seed=seed) for seed in range(2))
    total = xscan.associative_reduce(compose, (a, b), axis=1)[1]
    np.testing.assert_array_equal(total, composed(a.T, b.T)[-1])


@pytest.mark.parametrize(("dtype", "width"), [("uint8", 70), ("float16", 21), ("float64", 3)])
def test_lines_of_one_element_are_copied_or_filled(dtype, width):
    x = (odd_numbers(6000, 1, width + 1) % 100).astype(dtype)[..., 1:]
    for name in "max", "argmax":
        expected = getattr(np, name)(x, 1)
        out = np.full((6000, width + 2), 7, expected.dtype)
        getattr(xscan, name)(x, axis=1, out=out[:, 1:-1])
        np.testing.assert_array_equal(out, np.pad(expected, ((0, 0), (1, 1)), constant_values=7))
        assert xscan.explain(getattr(xscan, name), x, axis=1).schedule.startswith("map")

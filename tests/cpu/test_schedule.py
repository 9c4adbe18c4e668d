"""The schedules, which are pure, and the engines under schedules of many passes."""

import itertools
import math

import numpy as np
import pytest

import xscan
import xscan_numpy
from xscan.conformance.reference import compose
from xscan.contract import Accessor, Loop, ReduceGeometry, ScanGeometry
from xscan.frontend.function import REGISTRY
from xscan.operators.recipe import Feed, build
from xscan_numpy import compiler, reduce, scan
from xscan_numpy.fold import tiling


def summing(dtype, outer, length, inner, scans=True, vector_bytes=64):
    """Schedule a sum along the middle axis of a row-major array."""
    operator = build(REGISTRY["sum"].recipe, (Feed(dtype, dtype),), (dtype,))
    loops = Loop(outer, (length * inner, (length if scans else 1) * inner)), Loop(inner, (1, 1))
    shared = {
        "operator": operator,
        "accessors": (Accessor(0, dtype, 0, 16), Accessor(1, dtype, 0, 16)),
        "parameters": (),
        "batch": tuple(loop for loop in loops if loop.size > 1),
    }
    if scans:
        axis = Loop(length, (inner, inner))
        geometry = ScanGeometry(**shared, axis=axis, exclusive=False, readable=length)
        return scan.schedule(geometry, vector_bytes)
    return reduce.schedule(ReduceGeometry(**shared, axes=(Loop(length, (inner, 0)),)), vector_bytes)


@pytest.mark.parametrize(
    ("shape", "across", "passes"),
    [
        ((1, 1024, 1), False, 1),
        ((4096, 4096, 1), False, 1),
        ((1, 1 << 24, 1), False, 3),
        ((1 << 20, 3, 1), True, 1),
        ((64, 500, 1000), True, 1),
        ((1, 1 << 18, 64), True, 3),
        ((1, 1 << 22, 2), False, 3),
    ],
)
def test_regimes(shape, across, passes):
    planned = summing("float32", *shape).passes
    assert (planned[-1].variant.across, len(planned)) == (across, passes)


@pytest.mark.parametrize("vector_bytes", [16, 64])
@pytest.mark.parametrize("scans", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_problems_are_shared_out_with_little_scratch(dtype, scans, vector_bytes):
    for shape in itertools.product([1, 3, 70_001], [2, 33, 5000, (1 << 26) + 1], [1, 2, 9, 5000]):
        passes, scratch, _ = summing(dtype, *shape, scans, vector_bytes)
        size = math.prod(shape)
        if size < 1 << 36:
            assert scratch <= min(size * np.dtype(dtype).itemsize / 50, 1 << 27), shape
        if 1 << 23 < size < 1 << 36:
            main = passes[-1 if scans else 0]
            assert main.tiles >= 8, shape
            assert math.prod(split.step for split in main.splits) <= 1 << 27, shape


def test_scratch_is_bounded_at_any_size():
    assert summing("float64", 1, 1 << 30, 1 << 14).scratch_bytes < 1 << 27


def test_float64_chains_are_short():
    for each in summing("float64", 1, 1 << 27, 100).passes:
        assert each.splits[1].step <= 8192 * (8 if each.variant.reduces else 1)


@pytest.fixture
def small_tiles(each_processor, forget_plans, monkeypatch):
    """Have small arrays take as many passes as huge ones do."""
    for name, value in {"_TILE": 1, "WORTH_SHARING": 0, "_SHORTEST_PIECE": 2}.items():
        monkeypatch.setattr(tiling, name, value)


def views(shape, rng):
    """Return odd integers in a random layout."""
    steps, order = rng.choice([1, 1, -1, 2], len(shape)), rng.permutation(len(shape))
    padded = [shape[axis] * abs(steps[axis]) for axis in order]
    base = (rng.integers(0, 1 << 30, padded, dtype="int32") | 1).transpose(np.argsort(order))
    return base[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize("seed", range(3))
def test_many_passes_keep_the_order(small_tiles, seed):
    rng = np.random.default_rng(seed)
    for shape in [(3, 2, 1100), (1, 17, 300), (2, 67, 5), (1, 1, 20_011)]:
        a, b = views(shape, rng), views(shape, rng)
        maps = [np.moveaxis(x, 2, 0) for x in (a, b)]
        states = itertools.accumulate(zip(*maps, strict=True), compose, initial=(1, 5))
        expected = np.stack([np.broadcast_to(h, shape[:2]) for _, h in states], axis=2)
        _, actual = xscan.associative_scan(compose, (a, b), axis=2, initial=(1, 5), exclusive=True)
        np.testing.assert_array_equal(actual, expected[..., :-1])
        whole = xscan.associative_scan(compose, (a.ravel(), b.ravel()))[1][-1]
        assert xscan.associative_reduce(compose, (a, b))[1] == whole
        for axes in (2,), (0, 2), (0, 1, 2):
            total = xscan.sum(a, axis=axes, dtype="int32")
            np.testing.assert_array_equal(total, a.sum(axes, dtype="int32"))


@pytest.mark.parametrize("shape", [(700_001,), (9001, 70), (70, 9001), (200_003, 3)])
def test_the_thread_count_changes_no_bit(monkeypatch, shape):
    x, results = np.random.default_rng(0).standard_normal(shape), set()
    for threads in "1", "2", "5":
        monkeypatch.setenv("XSCAN_NUM_THREADS", threads)
        results.add(xscan.cumulative_sum(x, axis=0).tobytes() + xscan.sum(x, axis=0).tobytes())
    assert len(results) == 1


def test_sizes_and_flags_share_a_kernel():
    frozen = np.ones(900, "float32")
    frozen.flags.writeable = False
    sources = {xscan.explain(xscan.cumulative_sum, x).source for x in (frozen, frozen[1:77].copy())}
    assert len(sources) == 1


def test_the_address_is_numpys():
    x = np.arange(24.0).reshape(4, 6)[::-1, 1:]
    assert xscan_numpy.arrays.address(x) == x.ctypes.data


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 40)])
def test_a_processor_without_masks_or_half_types(plain_processor, shape):
    x = np.random.default_rng(0).standard_normal(shape).astype("float16")[::-1]
    actual = xscan.cumulative_logsumexp(x, axis=1)
    np.testing.assert_allclose(actual, np.logaddexp.accumulate(x.astype(float), 1), 1e-3, 1e-6)


def test_a_long_operator_is_compiled_in_stages():
    def roundabout(earlier, later):
        total = earlier + later
        for number in range(1, 300):
            total = (total ^ number) + earlier
        for number in range(299, 0, -1):
            total = (total - earlier) ^ number
        return total

    x = np.arange(100, dtype="int32")
    np.testing.assert_array_equal(xscan.associative_scan(roundabout, x), np.cumsum(x))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float32"])
def test_a_search_finds_the_first_of_equals(each_processor, dtype):
    """Lines end inside a vector and a block, and the longest is cut with a few elements over."""
    rng = np.random.default_rng(0)
    for shape in (300, 131), (300, 1031), (9, 40_001), (1, 9 * (1 << 16) + 3):
        x = rng.integers(1, 90, shape).astype(dtype)
        rows, last = np.arange(shape[0]), shape[1] - 1
        for value in 0, 100, np.nan if "float" in dtype else 127:
            for _ in range(2):
                x[rows, rng.integers(0, 2 * last, shape[0]).clip(max=last)] = value
            for each in x, x[:, ::-1], x[:, ::2]:
                np.testing.assert_array_equal(xscan.argmax(each, axis=1), each.argmax(1))
                np.testing.assert_array_equal(xscan.argmin(each, axis=1), each.argmin(1))
    assert xscan.explain(xscan.argmax, x, axis=1).schedule.startswith("search")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16"])
@pytest.mark.parametrize("axis", [0, 1])
def test_narrow_integers_fill_a_vector(each_processor, dtype, axis):
    x = (np.random.default_rng(0).exponential(20, (601, 703)) % 256 // 130 * 99).astype(dtype)
    np.testing.assert_array_equal(xscan.max(x, axis=axis), x.max(axis))
    register = compiler.target().vector_bytes
    filled = register if axis or dtype == "bool" else min(2 * register, 64)
    lanes = max(filled // x.itemsize, 8)
    assert f" {lanes} lanes" in xscan.explain(xscan.max, x, axis=axis).schedule


@pytest.mark.parametrize("length", [2, 8, 17, 90])
def test_columns_are_left_only_once_all_are_settled(each_processor, length):
    for column, row in (0, 0), (0, -1), (500, length // 2), (-1, length // 2), (-1, -1):
        x = np.ones((length, 5003), "uint8")
        x[:, [7, column]], x[row, column], x[length // 3, 7] = 0, 1, 1
        assert xscan.any(x, axis=0).all()
        assert not xscan.all(1 - x, axis=0).any()
        x[row, column] = 0
        np.testing.assert_array_equal(xscan.any(x, axis=0), x.any(0))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
@pytest.mark.parametrize("width", [2, 3])
def test_short_rows_are_shuffled_and_the_gaps_left_alone(each_processor, dtype, width):
    x = np.random.default_rng(0).integers(0, 9, (1 << 16, width)).astype(dtype)
    np.testing.assert_array_equal(xscan.sum(x, axis=1, dtype=dtype), x.sum(1))
    expected = x.copy()
    expected[:, -1] = x[:, -1].cumsum(dtype=dtype)
    xscan.cumulative_sum(x[:, -1], dtype=dtype, out=x[:, -1])
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("name", ["max", "argmin", "var"])
def test_narrow_tables_share_vectors(each_processor, name):
    rng, function = np.random.default_rng(0), getattr(xscan, name)
    for shape in (2, 131, 3), (1, 1001, 7), (2, 200_003, 2):
        x = rng.integers(0, 500, shape).astype("float32")
        expected = getattr(np, name)(x.astype(float), 1)
        np.testing.assert_allclose(function(x, axis=1), expected, 1e-6)
        assert xscan.explain(function, x, axis=1).schedule.startswith("pack")


def test_only_a_deciding_element_ends_a_line_early():
    x = np.eye(3000, dtype=bool)[::-7]
    x[::2] = False
    np.testing.assert_array_equal(xscan.any(x, axis=1), x.any(1))
    np.testing.assert_array_equal(xscan.all(~x, axis=1), (~x).all(1))
    np.testing.assert_array_equal(xscan.max(x, axis=1), x.max(1))


@pytest.mark.parametrize("width", [1365, 2720, 2731])
def test_many_wide_tables_are_scanned_in_wide_strips(width):
    b = np.random.default_rng(0).integers(-9, 9, (8, 67, width)).astype("f")
    a = np.ones_like(b)
    tiles = 8 if width <= 2720 else 16
    assert f"scan {tiles} tiles" in xscan.explain(xscan.linear_recurrence, a, b, axis=1).schedule
    np.testing.assert_array_equal(xscan.linear_recurrence(a, b, axis=1), b.cumsum(1))

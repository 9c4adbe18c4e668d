"""Groups and windows at the sizes where the CPU's engines take several passes or other paths.

Integers wrap, so every grouping must give the loop's result exactly. Composing affine maps does not
commute, and has an inverse, so one running product gives every range's.
"""

import numpy as np
import pytest

import xscan
from xscan import Labels, Offsets, Window

LAYOUTS = pytest.mark.parametrize(
    ("length", "lines", "axis"), [(200_003, 1, 1), (3001, 3, 1), (9001, 37, 0), (70_001, 4, 0)]
)


def compose(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


class Maps:
    """Maps `h -> a * h + b` along the last axis, with `a` of 1 or -1."""

    def __init__(self, length, lines, axis):
        self.rng, self.axis = np.random.default_rng(0), axis
        self.a = self.rng.choice([-1, 1], (lines, length)).astype("int32")
        self.b = self.rng.integers(-99, 99, (lines, length), "int32")

    def laid_out(self, x):
        return np.ascontiguousarray(x if self.axis else x.T)

    def run(self, function, **options):
        operands = self.laid_out(self.a), self.laid_out(self.b)
        _, b = function(compose, operands, axis=self.axis, identity=(1, 0), **options)
        return b if self.axis else b.T

    def total(self, **options):
        y = xscan.sum(self.laid_out(self.b), axis=self.axis, **options)
        return y if self.axis else y.T

    def over(self, starts, stops, order=slice(None), signed=True):
        a = self.a[:, order] if signed else np.ones_like(self.a[:, order])
        signs = np.cumulative_prod(a, axis=1, include_initial=True)
        sums = np.cumulative_sum(self.b[:, order] * signs[:, 1:], axis=1, include_initial=True)
        return (sums[:, stops] - sums[:, starts]) * signs[:, stops]


def uneven(length, rng):
    """Return offsets of short, empty and huge groups, which leave out both ends."""
    short = rng.integers(5, length // 20, length // 100)
    return np.sort([*short, *[length // 20] * 40, length // 20 + 100, length - 50, length - 3])


@LAYOUTS
def test_reductions_by_offsets(length, lines, axis):
    maps = Maps(length, lines, axis)
    offsets = uneven(length, maps.rng)
    ranges, by = (offsets[:-1], offsets[1:]), Offsets(offsets)
    np.testing.assert_array_equal(maps.run(xscan.associative_reduce, by=by), maps.over(*ranges))
    np.testing.assert_array_equal(maps.total(by=by), maps.over(*ranges, signed=False))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
@pytest.mark.parametrize("longest", [5, 20, 70])
def test_groups_of_a_few_vectors(each_processor, dtype, longest):
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(0, longest, 9000).cumsum())
    whole = rng.integers(0, 99, 2 * offsets[-1]).astype(dtype)
    for x in whole[: offsets[-1]], whole[::2], whole[offsets[-1] :][::-1]:
        expected = np.diff(np.append(0, x.cumsum(dtype="int64"))[offsets])
        np.testing.assert_array_equal(xscan.sum(x, by=Offsets(offsets)), expected)


@LAYOUTS
@pytest.mark.parametrize("count", [3, 2000, 10**12])
def test_labels_and_scans(length, lines, axis, count):
    maps = Maps(length, lines, axis)
    labels = maps.rng.integers(-1, min(count, 2000) + 1, length) * (count // 2000 or 1)
    order = np.argsort(labels, kind="stable")
    ordered, places = labels[order], np.arange(length)
    if count <= 2000:
        ranges = [np.searchsorted(ordered, np.arange(count), side) for side in ("left", "right")]
        actual = maps.run(xscan.associative_reduce, by=Labels(labels, count))
        np.testing.assert_array_equal(actual, maps.over(*ranges, order))
    stray = (ordered < 0) | (ordered >= count)
    starts = np.where(stray, places, np.searchsorted(ordered, ordered))
    actual = maps.run(xscan.associative_scan, by=Labels(labels, count))
    np.testing.assert_array_equal(actual[:, order], maps.over(starts, places + 1, order))


@LAYOUTS
def test_a_reversed_exclusive_scan_by_offsets(length, lines, axis):
    maps = Maps(length, lines, axis)
    offsets, places = uneven(length, maps.rng), np.arange(length)
    actual = maps.run(xscan.associative_scan, by=Offsets(offsets), reverse=True, exclusive=True)
    inside = (places >= offsets[0]) & (places < offsets[-1])
    stops = np.where(
        inside, offsets[offsets.searchsorted(places, "right") % len(offsets)], places + 1
    )
    expected = maps.over(length - stops, length - places - 1, slice(None, None, -1))
    np.testing.assert_array_equal(actual, expected)


@LAYOUTS
def test_windows_of_any_size(length, lines, axis):
    maps, places = Maps(length, lines, axis), np.arange(length)
    for size in 1, 2, 16, 100, 1024, 1025, 2999, length, 2 * length:
        for center in False, True:
            stops = places + 1 + (size - 1) // 2 * center
            expected = maps.over((stops - size).clip(0), stops.clip(0, length))
            actual = maps.run(xscan.associative_reduce, by=Window(size, center))
            np.testing.assert_array_equal(actual, expected, f"{size} {center}")


def test_a_window_of_windows_of_windows():
    x, size = np.random.default_rng(0).integers(0, 1 << 20, 1_500_001), 1_100_003
    expected = x.cumsum()
    expected[size:] -= expected[:-size].copy()
    assert xscan.explain(xscan.sum, x, by=Window(size)).schedule.count("window") == 3
    np.testing.assert_array_equal(xscan.sum(x[::-1].copy()[::-1], by=Window(size)), expected)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 4e-6), ("float64", 1e-12)])
@pytest.mark.parametrize("count", [2, 100_000])
def test_one_crowded_bin_stays_accurate(dtype, bound, count):
    x = np.full(1 << 21, 0.1, dtype)
    by, expected = Labels(np.zeros(x.size, "int32"), count), float(x[0]) * np.arange(1, x.size + 1)
    np.testing.assert_allclose(xscan.sum(x, by=by)[:2], [expected[-1], 0], bound)
    np.testing.assert_allclose(xscan.cumulative_sum(x, by=by), expected, bound)


@pytest.mark.parametrize("lines", [1, 20])
@pytest.mark.parametrize("count", [5, 1000])
def test_no_total_passes_for_an_empty_bin(lines, count):
    lowest = float(np.finfo("float32").min)
    x = np.float32([np.nan, -np.inf, lowest, 0, 1, 1, lowest, 2])[:, None].repeat(lines, 1)
    means = xscan.mean(x, axis=0, by=Labels([0, 1, 2, 3] * 2, count))
    np.testing.assert_array_equal(means[:5].T, [[np.nan, -np.inf, lowest, 1, np.nan]] * lines)


def test_few_elements_in_very_many_groups():
    labels = np.array([3, 1 << 20, 3, -1, 1 << 19, 1 << 21])
    x, by = np.array([1.0, 2, 4, 8, 16, 32]), Labels(labels, 1 << 21)
    assert xscan.explain(xscan.sum, x, by=by).scratch_bytes < 1 << 12
    totals = xscan.sum(x, by=by)
    assert {int(at): totals[at] for at in totals.nonzero()[0]} == {3: 5, 1 << 19: 16, 1 << 20: 2}


def test_a_long_operator_on_large_elements():
    x = np.random.default_rng(0).integers(0, 50, (600, 6, 6), "int32") * 2 + np.eye(
        6, dtype="int32"
    )
    options = {"axis": 0, "element_ndim": 2, "identity": np.eye(6, dtype="int32")}
    whole = xscan.associative_reduce(lambda a, b: a @ b, x, **options)
    for by in Offsets([0, 600]), Labels(np.zeros(600, int), 1), Window(600):
        actual = xscan.associative_reduce(lambda a, b: a @ b, x, by=by, **options)
        np.testing.assert_array_equal(actual[-1], whole)


def test_the_thread_count_changes_no_bit(monkeypatch, forget_plans):
    rng, results = np.random.default_rng(0), set()
    x = rng.standard_normal(600_000)
    groupings = Offsets(uneven(x.size, rng)), Labels(rng.integers(0, 9, x.size), 9), Window(2000)
    for threads in "1", "5":
        monkeypatch.setenv("XSCAN_NUM_THREADS", threads)
        forget_plans()
        results.add(b"".join(xscan.sum(x, by=by).tobytes() for by in groupings))
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [3, 100])
def test_windows_of_long_lines_move_a_cache_line_at_once(each_processor, dtype, size):
    x = np.random.default_rng(0).exponential(20, (11, 20_011)).astype(dtype)
    for each in x, x[:, ::-1], x[0]:
        padded = np.pad(each, [(0, 0)] * (each.ndim - 1) + [(size - 1, 0)])
        expected = np.lib.stride_tricks.sliding_window_view(padded, size, -1).max(-1)
        np.testing.assert_array_equal(xscan.max(each, axis=-1, by=Window(size)), expected)

"""Groups and windows across uneven and empty chunks, against the same calls on whole arrays."""

import numpy as np
import pytest

import xscan
from xscan.conformance import samples

da = pytest.importorskip("dask.array")

LENGTH = 60
OFFSETS = np.array([3, 3, 4, 9, 9, 9, 10, 41, 44, 50, 57, 57])
LABELS = np.random.default_rng(0).integers(-1, 6, LENGTH).astype(np.int8)
GROUPINGS = {
    "offsets": lambda put: xscan.Offsets(put(OFFSETS)),
    "listed offsets": lambda put: xscan.Offsets([0, LENGTH]),
    "few labels": lambda put: xscan.Labels(put(LABELS), 2),
    "many labels": lambda put: xscan.Labels(put(LABELS.astype(np.uint16) * 40), 200),
}


def compose(f, g):
    """Integers wrap, so any grouping gives the same bits and any other order different ones."""
    return f[0] * g[0], g[0] * f[1] + g[1]


def assert_as_unchunked(chunked, function, x, by, **options):
    expected = function(x, by=by(np.asarray), **options)
    for chunked.chunks in (1, 5, 25):
        actual = chunked.get(function(chunked.put(x), by=by(chunked.put), **options))
        np.testing.assert_array_equal(actual, expected, strict=True)


def reduce(x, **options):
    return xscan.associative_reduce(compose, x, identity=(1, 0), **options)


def scan(x, **options):
    return xscan.associative_scan(compose, x, identity=(1, 0), **options)


@pytest.mark.parametrize("by", GROUPINGS)
def test_reductions_keep_index_order(chunked, by):
    assert_as_unchunked(chunked, reduce, samples.maps((LENGTH, 2)), GROUPINGS[by], axis=0)


@pytest.mark.parametrize("by", GROUPINGS)
@pytest.mark.parametrize("options", [{}, {"reverse": True, "exclusive": True}], ids=len)
def test_scans_keep_their_order(chunked, by, options):
    assert_as_unchunked(chunked, scan, samples.maps((2, LENGTH)), GROUPINGS[by], axis=1, **options)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("size", [1, 4, 17, 45, 10**12])
def test_windows_of_any_size(chunked, size, center):
    a, b = samples.maps((2, LENGTH))
    window = xscan.Window(size, center=center)
    assert_as_unchunked(chunked, reduce, (a[:, :1], b), lambda _: window, axis=1)


@pytest.mark.parametrize("by", ["offsets", "few labels", "window"])
@pytest.mark.parametrize("function", ["argmax", "mean"])
def test_positions_counts_and_gaps(chunked, function, by):
    x = np.random.default_rng(0).integers(0, 9, LENGTH).astype(np.float32)
    x[5:30] = np.nan
    by = GROUPINGS.get(by, lambda _: xscan.Window(20))
    assert_as_unchunked(chunked, getattr(xscan, function), x, by, skipna=True)


@pytest.mark.parametrize("by", ["offsets", "few labels"])
def test_positions_in_a_reversed_scan(chunked, by):
    x = np.random.default_rng(0).integers(0, 9, LENGTH)
    assert_as_unchunked(chunked, xscan.cumulative_argmax, x, GROUPINGS[by], reverse=True)


def test_nothing_is_subtracted_or_rounded_between_chunks():
    x = da.from_array(np.array([1e17, 1, 1, 1, 1, 1, 1, 1]), 1)
    assert xscan.sum(x, by=xscan.Window(5)).compute()[5:].tolist() == [5, 5, 5]
    x = da.from_array(np.append(2.0**24, np.ones(40)).astype(np.float32), 1)
    assert xscan.sum(x, by=xscan.Offsets([0, 41])).compute() == 2**24 + 40


def test_empty_input():
    x, labels = da.zeros((0, 3)), xscan.Labels(da.zeros(0, dtype=int), 2)
    for by, rows in ((xscan.Offsets([0, 0]), 1), (labels, 2), (xscan.Window(3), 0)):
        assert xscan.prod(x, axis=0, by=by).compute().tolist() == [[1] * 3] * rows


def test_lazy_offsets_are_checked_when_they_are_computed():
    y = xscan.sum(da.ones(9, chunks=2), by=xscan.Offsets(da.from_array(np.array([0, 5, 4, 9]), 2)))
    with pytest.raises(ValueError, match="must not fall"):
        y.compute()


def test_only_labels_go_with_unknown_sizes():
    x = da.arange(20, chunks=4)
    kept = x[x > 6]
    by = xscan.Labels(kept % 2, 2)
    assert xscan.sum(kept, by=by).compute().tolist() == [78, 91]
    assert xscan.cumulative_sum(kept, by=by).compute()[-2:].tolist() == [78, 91]
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xscan.sum(kept, by=xscan.Labels(x[x > 5] % 2, 2)).compute()
    for by in (xscan.Offsets([0, 3]), xscan.Window(2)):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            xscan.sum(kept, by=by)

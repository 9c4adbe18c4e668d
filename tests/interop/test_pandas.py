"""Groups, windows and missing values give what pandas gives, on seeded random series."""

import numpy as np
import pytest

import xscan
from xscan import Labels, Offsets, Window

pd = pytest.importorskip("pandas")

CORRECTED = {"var": {"correction": 1}, "std": {"correction": 1}}


def draws():
    """Yield series of many lengths, from no gaps to nothing else, and a source of other draws."""
    for seed in range(25):
        random = np.random.default_rng(seed)
        length, share = int(2 ** random.uniform(0, 11)), random.choice([0, 0.1, 0.5, 0.9, 1])
        values = np.round(random.normal(size=length), 1)
        yield pd.Series(np.where(random.random(length) < share, np.nan, values)), random


def skewed_labels(length, random):
    """Return labels of which some are stray, and their count."""
    count = int(random.integers(1, 2 * length + 2))
    return (count * random.random(length) ** 4).astype(int) - (random.random(length) < 0.1), count


def assert_close(actual, expected):
    # pandas subtracts what leaves a window, so the root of a variance of zero is not quite zero.
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "std"])
def test_rolling(name):
    for series, random in draws():
        size, center = int(2 ** random.uniform(0, 9)), bool(random.integers(2))
        least = int(random.integers(1, size + 1))
        options = {"skipna": True, "min_count": least, **CORRECTED.get(name, {})}
        actual = getattr(xscan, name)(series, by=Window(size, center), **options)
        assert_close(actual, getattr(series.rolling(size, least, center), name)())


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "var"])
def test_groups_by_labels_and_by_offsets(name):
    for series, random in draws():
        labels, count = skewed_labels(len(series), random)
        groups = series.groupby(pd.Categorical.from_codes(labels, range(count)), observed=False)
        order = np.argsort(labels, kind="stable")
        offsets = np.searchsorted(labels[order], np.arange(count + 1))
        for x, by in (series, Labels(labels, count)), (series[order], Offsets(offsets)):
            actual = getattr(xscan, name)(x, by=by, skipna=True, **CORRECTED.get(name, {}))
            assert_close(actual, getattr(groups, name)())


@pytest.mark.parametrize("name", ["sum", "max"])
def test_scans_by_labels_and_by_resets(name):
    """Where there is a NaN, pandas leaves it."""
    for series, random in draws():
        labels, reset = random.integers(0, 5, len(series)), random.random(len(series)) < 0.05
        for keys, options in (
            (labels, {"by": Labels(labels, 5)}),
            (reset.cumsum(), {"reset": reset}),
        ):
            actual = getattr(xscan, f"cumulative_{name}")(series, skipna=True, **options)
            expected = getattr(series.groupby(keys), f"cum{name}")()
            assert_close(np.where(series.isna(), np.nan, actual), expected)


@pytest.mark.parametrize(("method", "reverse"), [("ffill", False), ("bfill", True)])
def test_filling(method, reverse):
    for series, random in draws():
        labels, limit = random.integers(0, 3, len(series)), int(random.integers(1, 6))
        for theirs, by in (series, None), (series.groupby(labels), Labels(labels, 3)):
            actual = xscan.fill_forward(series, limit=limit, reverse=reverse, by=by)
            assert_close(actual, getattr(theirs, method)(limit=limit))

"""The page on groups: its table of pandas' and bottleneck's calls, and what it says of frames."""

import re

import numpy as np
import pytest

import xscan
from tests.docs.test_manual import DOCS

pd = pytest.importorskip("pandas")

TABLE = (DOCS / "groups.md").read_text().partition("| pandas | bottleneck | xscan |")[2]
ROWS = [re.findall("`(.*?)`", row) for row in TABLE.partition("\n\n")[0].splitlines()[2:]]


@pytest.mark.parametrize("calls", ROWS, ids=lambda calls: calls[0])
def test_a_rows_calls_agree(calls):
    random = np.random.default_rng(0)
    x = np.where(random.random(300) < 0.2, np.nan, random.normal(size=300))
    x[:2] = x[100:110] = np.nan
    names = {"x": x, "s": pd.Series(x), "g": random.integers(0, 5, 300), "k": 5, "w": 4}
    names |= {"bn": pytest.importorskip("bottleneck"), "xscan": xscan, **vars(xscan)}
    *theirs, ours = (eval(call, names) for call in calls)
    assert theirs
    for expected in theirs:
        np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("library", "kind"), [("pandas", "Series"), ("polars", "Series"), ("xarray", "DataArray")]
)
def test_a_labelled_object_gives_a_numpy_array(library, kind):
    make = getattr(pytest.importorskip(library), kind)
    x, labels = make([1.0, np.nan, 4.0, 8.0]), make([0, 1, 0, 1])
    for result, expected in (
        (xscan.cumulative_sum(x, skipna=True), [1, 1, 5, 13]),
        (xscan.sum(x, by=xscan.Labels(labels, 2), skipna=True), [5, 8]),
        (xscan.max(x, by=xscan.Window(2), skipna=True), [1, 1, 4, 8]),
    ):
        assert type(result) is np.ndarray
        assert result.tolist() == expected

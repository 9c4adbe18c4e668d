"""Arrays that were indexed with a mask, whose chunks turn out empty at either end and between."""

import numpy as np
import pytest

import xscan
from xscan.conformance import reference, samples
from xscan.conformance.layers import SSD

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

KEEP = np.isin(np.arange(60), [9, 10, 11, 13, 24, *range(28, 49), 53])


def masked(x, keep=KEEP):
    """Select rows of a host array, lazily."""
    return da.from_array(x, (4, 2)[: x.ndim])[da.from_array(keep, 4)]


def assert_as_on_host(function, *arrays, **options):
    def call(select):
        chosen = {
            name: select(x) if name in ("segment_ids", "reset") else x
            for name, x in options.items()
        }
        return function(*map(select, arrays), **chosen)

    (lazy,) = dask.compute(call(masked), scheduler="synchronous")
    np.testing.assert_allclose(lazy, call(lambda x: x[KEEP]), rtol=1e-12, strict=True)


@pytest.mark.parametrize("function", samples.SCANS + samples.REDUCTIONS)
def test_each_function(function):
    x = samples.suited(function, (60, 3)).astype(np.float64)
    for axis in (0, 1) if function in samples.SCANS else (0, 1, None):
        assert_as_on_host(getattr(xscan, function), x, axis=axis)


@pytest.mark.parametrize("initial", [None, 7])
@pytest.mark.parametrize("direction", samples.DIRECTIONS)
def test_directions(direction, initial):
    options = samples.DIRECTIONS[direction] | {"initial": initial}
    assert_as_on_host(xscan.cumulative_sum, np.arange(60), **options)
    if not options.get("include_initial"):
        ids = np.arange(60) // 12
        assert_as_on_host(xscan.cumulative_sum, np.arange(60), segment_ids=ids, **options)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("var", {"correction": 1, "skipna": True}),
        ("sum", {"skipna": True, "min_count": 3}),
        ("cumulative_argmax", {"reverse": True, "skipna": True}),
        ("cumulative_argmin", {"reset": np.arange(60) % 7 == 0, "reverse": True}),
        ("fill_forward", {"limit": 2, "initial": 5.0, "reset": np.arange(60) == 40}),
    ],
)
def test_gaps_and_resets(function, options):
    x = np.where(np.arange(60) % 9 < 4, np.nan, samples.values((60,), "float64"))
    assert_as_on_host(getattr(xscan, function), x, **options)


def test_user_operators_keep_their_order():
    maps = samples.maps((60,))
    scanned = xscan.associative_scan(
        lambda f, g: (f[0] * g[0], g[0] * f[1] + g[1]), tuple(map(masked, maps))
    )
    expected = reference.scan(reference.affine, [x[KEEP] for x in maps], (1, 0))
    np.testing.assert_array_equal(dask.compute(*scanned), expected)


def test_elements_with_axes_and_maps():
    x = samples.values((60, 2), "float64")
    assert_as_on_host(lambda x: xscan.associative_scan(lambda a, b: a + b, x, element_ndim=1), x)
    assert_as_on_host(lambda x, y: xscan.map(lambda a, b: a * b, x, y), x, x[:, :1])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xscan.associative_scan(lambda a, b: a + b, masked(np.ones((60, 200))), element_ndim=1)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xscan.associative_scan(lambda a, b: a + b, masked(x).T, element_ndim=1)


def test_nothing_is_selected():
    x = masked(np.ones(60), np.zeros(60, bool))
    assert xscan.prod(x).compute() == 1
    assert xscan.associative_reduce(lambda a, b: a * b, x, identity=1).compute() == 1
    assert xscan.cumulative_sum(x, include_initial=True).compute().tolist() == [0]
    for function in (xscan.max, xscan.argmin):
        with pytest.raises(ValueError, match="needs an element"):
            function(x).compute()


def test_explain():
    assert "15 scan" in str(xscan.explain(xscan.cumulative_sum, masked(np.ones(60))))


def test_what_needs_the_sizes_names_the_remedy():
    x, columns = masked(np.ones(60)), masked(np.ones((60, 3))).T
    (tokens, *_), _ = SSD.positional(SSD.sample(1, 60, 1, 1, 1, 1))
    tokens = da.from_array(tokens[0], 4)[da.from_array(KEEP, 4)][None]
    for call in (
        lambda: xscan.segsum(x),
        lambda: xscan.argmax(columns),
        lambda: xscan.linear_recurrence(x, da.ones(60, chunks=7)[da.ones(60, chunks=7) > 0]),
        lambda: xscan.linear_recurrence(x, masked(np.ones(60), KEEP[::-1])).compute(),
        lambda: xscan.ssd(tokens, tokens[..., 0], da.ones(1), tokens, tokens),
    ):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            call()
    with pytest.raises(ValueError, match=r"\(nan,\) and \(26,\)"):
        xscan.linear_recurrence(x, da.ones(26))

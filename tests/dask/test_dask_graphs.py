"""What the graphs look like, and what is refused."""

import graphlib
import pickle

import numpy as np
import pytest

import xscan
from xscan.conformance.layers import SSD

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def unreadable(shape, chunks):
    def refuse(chunk):
        raise AssertionError("a chunk was computed")

    return da.ones(shape, chunks=chunks).map_blocks(refuse, meta=np.empty((0,) * len(shape)))


def lazy_layer(chunks, **changes):
    arguments = {
        name: da.from_array(x, (1, chunks, -1, -1)[: x.ndim] if x.ndim > 1 else -1)
        for name, x in SSD.sample(b=1).items()
    }
    return SSD.positional(arguments | changes)


def needs(array):
    return array.dask.get_all_dependencies()


def test_nothing_is_computed_until_asked_and_the_chunks_are_kept():
    x = unreadable((10, 12), ((3, 7), (5, 1, 6)))
    assert xscan.cumulative_sum(x, axis=1).chunks == x.chunks
    assert xscan.logsumexp(x, axis=1, keepdims=True).chunks == ((3, 7), (1,))
    assert xscan.backend_of(x) == "numpy"
    explanation = xscan.explain(xscan.cumulative_sum, x, axis=1)
    assert (explanation.backend, explanation.copies) == ("numpy", 0)
    assert "6 scan" in str(explanation)
    assert explanation.source


@pytest.mark.parametrize("function", ["cumulative_sum", "sum", "ssd"])
def test_carries_do_not_move_one_chunk_at_a_time(function):
    if function == "ssd":
        operands, options = lazy_layer(1)
        result = xscan.ssd(*operands, **options).y
    else:
        result = getattr(xscan, function)(da.ones(70, chunks=1))
    dependencies, depth = needs(result), {}
    for key in graphlib.TopologicalSorter(dependencies).static_order():
        depth[key] = 1 + max((depth[each] for each in dependencies[key]), default=0)
    assert max(depth.values()) <= 2 * np.log2(70) + 4


def test_a_chunk_waits_for_no_later_one():
    x = da.concatenate([da.ones(50, chunks=10), unreadable((50,), 10)])
    assert xscan.cumulative_sum(x)[49].compute() == 50


def test_only_carries_pass_between_chunks():
    sizes = {}

    def record(key, result, *_):
        if "_total" in key[0] or "_join" in key[0]:
            sizes[key] = sum(member.nbytes for state in result for member in state)

    with dask.callbacks.Callback(posttask=record):
        xscan.cumulative_sum(da.ones((3, 8000), chunks=1000), axis=1).compute(optimize_graph=False)
    assert set(sizes.values()) == {3 * 8}


def test_keys_tell_calls_apart_and_equal_calls_share_them():
    x = da.ones(8, chunks=3)

    def decayed(rate, **options):
        return xscan.associative_scan(lambda a, b: a + b + rate, x, **options)

    results = [decayed(0.5), decayed(1.5), decayed(0.5, initial=1), decayed(0.5, reverse=True)]
    assert [y[-1] for y in dask.compute(*results)] == [11.5, 18.5, 13, 1]
    assert decayed(0.5).name == results[0].name


def test_a_lambda_leaves_nothing_that_plain_pickle_refuses():
    x = da.from_array(np.arange(9), 2)
    result = xscan.associative_scan(lambda a, b: a ^ b, x)
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(copy.compute(), np.bitwise_xor.accumulate(np.arange(9)))


def test_what_a_lazy_array_cannot_do():
    x = da.ones(4, chunks=2)
    with pytest.raises(TypeError, match="lazy"):
        xscan.cumulative_sum(x, out=x)
    with pytest.raises(TypeError, match=r"dask\.array\.Array and numpy\.ndarray"):
        xscan.linear_recurrence(x, np.ones(4))
    with pytest.raises(TypeError, match="masked"):
        xscan.sum(da.ma.masked_equal(x, 0))


def test_a_chunk_that_is_not_as_declared_never_reaches_a_kernel():
    x = da.ones(4, chunks=2)
    with pytest.raises(TypeError, match="dtype int8"):
        xscan.sum(x.map_blocks(lambda chunk: chunk.astype("int8"), dtype=x.dtype)).compute()
    with pytest.raises(ValueError, match=r"shape \(1,\)"):
        xscan.sum(x.map_blocks(lambda chunk: chunk[:1])).compute()


def test_ssd_says_how_to_rechunk():
    (x, *others), _ = lazy_layer(20)
    with pytest.raises(ValueError, match=r"x\.rechunk\(\{2: -1\}\)"):
        xscan.ssd(x.rechunk({2: 2}), *others)


def test_lazy_offsets_are_checked_when_they_are_computed():
    operands, options = lazy_layer(20, cu_seqlens=da.from_array(np.array([0, 50, 40, 70]), 2))
    y = xscan.ssd(*operands, **options).y
    with pytest.raises(ValueError, match="cu_seqlens"):
        y.compute()

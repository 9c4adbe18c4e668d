"""Every function on uneven and empty chunks, held to the conformance suite's references."""

import numpy as np
import pytest

from xscan.conformance import checks, samples

SHAPE = (5, 23)


@pytest.mark.parametrize("direction", samples.DIRECTIONS)
@pytest.mark.parametrize("initial", [None, 2.5, samples.values((5,))], ids=["", "scalar", "array"])
def test_directions(chunked, direction, initial):
    options = samples.DIRECTIONS[direction]
    checks.check(
        chunked, "cumulative_sum", samples.values(SHAPE), axis=1, initial=initial, **options
    )


@pytest.mark.parametrize("function", samples.SCANS + samples.REDUCTIONS)
def test_each_function(chunked, function):
    x = samples.suited(function, SHAPE)
    for axis in (0, 1) if function in samples.SCANS else (1, None):
        checks.check(chunked, function, x, axis=axis)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64"])
def test_types(chunked, dtype):
    for function in ("cumulative_sum", "sum"):
        checks.check(chunked, function, samples.values((40,), dtype))


@pytest.mark.parametrize("direction", ["inclusive", "both"])
@pytest.mark.parametrize("ids", [(23,), SHAPE], ids=str)
def test_user_operators_keep_their_order_across_segments(chunked, direction, ids):
    options = {"segment_ids": samples.segments(ids), "initial": samples.maps((5,), 7)}
    options |= samples.DIRECTIONS[direction]
    checks.check_order(chunked, "associative_scan", samples.maps(SHAPE), axis=1, **options)


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), ((0, 2), True), ((), False)])
def test_several_axes_are_reduced_in_row_major_order(chunked, axis, keepdims):
    maps = samples.maps((6, 3, 7))
    checks.check_order(chunked, "associative_reduce", maps, axis=axis, keepdims=keepdims)


def test_the_first_tie_and_the_first_nan_win_whichever_chunk_they_are_in(chunked):
    x = np.zeros((9, 9), np.float32)
    x[[2, 3, 7], [8, 0, 1]] = 1
    assert chunked.run("argmax", x) == 26
    assert chunked.run("argmin", np.where(x, np.nan, x)) == 26


@pytest.mark.parametrize("a", [0.5, samples.decays((23,)), samples.decays(SHAPE)], ids=np.ndim)
def test_recurrences_broadcast(chunked, a):
    b = samples.values(SHAPE)
    checks.check_recurrence(chunked, a, b, axis=1, reverse=True, initial=samples.values((5,)))


def test_segsum(chunked):
    checks.check_segsum(chunked, samples.values((2, 13)))


@pytest.mark.parametrize("shape", [(0, 6), (6, 0)], ids=str)
def test_empty_arrays(chunked, shape):
    x = np.zeros(shape, np.float32)
    checks.check(chunked, "cumulative_sum", x, axis=0, include_initial=True)
    checks.check(chunked, "logsumexp", x, axis=0)
    checks.check(chunked, "sum", x)


def test_carries_keep_what_one_chunk_would_round_away(chunked):
    chunked.chunks = 300
    x = np.append(2.0**24, np.full(299, 0.75)).astype(np.float32)
    assert checks.check(chunked, "cumulative_sum", x)[-1] == np.float32(2**24 + 299 * 0.75)


def test_a_zero_beats_an_overflow_in_a_later_chunk(chunked):
    x = np.append(0, np.full(999, 2.0)).astype(np.float32)
    assert not chunked.run("cumulative_prod", x).any()

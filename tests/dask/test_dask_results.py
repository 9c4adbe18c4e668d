"""Every function on uneven and empty chunks, held to the conformance suite's references."""

import numpy as np
import pytest

from xscan.conformance import checks, samples
from xscan.conformance.layers import SSD
from xscan.conformance.layers.ssd import ones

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


@pytest.mark.parametrize("extras", ["", SSD.everything, "D[H,P] log_decay"])
def test_ssd(chunked, extras):
    SSD.check(chunked, SSD.sample(b=3, extras=extras))


@pytest.mark.parametrize("extras", ["", SSD.everything])
@pytest.mark.parametrize("form", [list, np.array])
def test_packed_sequences(chunked, extras, form):
    chunked.chunks = 24
    offsets = [0, 0, 5, 6, 6, 7, 50, 61, 70, 70]
    arguments = SSD.sample(b=1, extras=extras) | {"cu_seqlens": form(offsets)}
    if extras:
        arguments["initial_state"] = samples.values((9, 4, 32, 16))
    SSD.check(chunked, arguments)


def test_a_nan_stays_in_its_packed_sequence(chunked):
    chunked.chunks = 30
    arguments = SSD.sample(b=1) | {"cu_seqlens": [0, 5, 30, 70]}
    expected = SSD.expected(arguments)
    arguments["dt"][0, 10] = np.nan
    y, state = SSD.run(chunked, arguments)
    assert checks.relative_error(y[:, 30:], expected[0][:, 30:]) < 1e-5
    assert checks.relative_error(state[::2], expected[1][::2]) < 1e-5
    assert np.isnan(state[1]).all()


def test_ssd_step_continues_a_sequence(chunked):
    arguments = SSD.full(b=5, L=3)
    start = SSD.tokens(arguments, slice(2)) | {"initial_state": arguments["initial_state"]}
    last = SSD.tokens(arguments, 2) | {"state": SSD.run(chunked, start)[1]}
    y, state = SSD.run(chunked, last)
    expected = SSD.expected(arguments)
    assert checks.relative_error(y, expected[0][:, 2]) < 1e-5
    assert checks.relative_error(state, expected[1]) < 1e-5


@pytest.mark.parametrize("offsets", [None, [0, 400, 1000]], ids=["one", "packed"])
def test_carries_do_not_overflow_a_state_of_zero(chunked, offsets):
    chunked.chunks, x = 12, [0] * 999 + [4]
    y, state = SSD.run(chunked, ones(1000, A=3, x=x, cu_seqlens=offsets))
    assert (y.ravel().tolist(), state[-1].item()) == (x, 4)

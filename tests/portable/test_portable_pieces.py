"""Large SSD calls are done in a bounded number of pieces."""

import tracemalloc

import numpy as np
import pytest

import xscan
from xscan.conformance import samples
from xscan.conformance.layers import SSD
from xscan.layers import chunks

xp = pytest.importorskip("array_api_strict")


def run(arguments):
    arrays = {k: xp.asarray(v) for k, v in arguments.items() if isinstance(v, np.ndarray)}
    operands, options = SSD.positional(arguments | arrays)
    return tuple(map(np.from_dlpack, xscan.ssd(*operands, **options)))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(chunks, "_PIECE", 1)


@pytest.mark.parametrize(("b", "L"), [(1, 8192), (128, 64), (16, 512)])
def test_memory_is_a_few_times_that_of_x(b, L):
    arguments = SSD.sample(b, L, 8, 64, 1, 64, extras="D z softplus")
    run(SSD.sample())
    tracemalloc.start()
    try:
        y, state = run(arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * (y.nbytes + state.nbytes)


@pytest.mark.parametrize(("b", "L"), [(1, 2000), (5, 130), (20, 7)])
def test_the_state_passes_between_pieces(small_pieces, b, L):
    SSD.assert_right(run(arguments := SSD.full(b, L)), arguments)


def test_packed_sequences_start_and_end_in_any_piece(small_pieces):
    arguments = SSD.sample(1, 2000, extras="D[H,P]")
    arguments["cu_seqlens"] = [0, 0, 5, 128, 900, 900, 901, 2000, 2000]
    arguments["initial_state"] = samples.values((8, 4, 32, 16))
    arguments["x"][0, 899] = np.nan
    results, expected = run(arguments), SSD.expected(arguments)
    for actual, right in zip(
        (results[0][:, 900:], results[1][4:]), (expected[0][:, 900:], expected[1][4:]), strict=True
    ):
        np.testing.assert_allclose(actual, right, atol=1e-4)
    arguments["x"][0, 899] = 1
    SSD.assert_right(run(arguments), arguments)


def test_the_calls_do_not_grow_with_the_length(small_pieces, monkeypatch):
    calls, exp = [], xp.exp
    monkeypatch.setattr(xp, "exp", lambda x: calls.append(None) or exp(x))
    run(SSD.sample(1, 2**11, 1, 1, 1, 1))
    few = len(calls)
    run(SSD.sample(1, 2**15, 1, 1, 1, 1))
    assert len(calls) - few < 4 * few

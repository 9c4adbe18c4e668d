"""`portable` needs memory in proportion to the length, and calls in proportion to its logarithm."""

import tracemalloc

import numpy as np
import pytest

import xscan
from xscan.conformance.layers import SSD

xp = pytest.importorskip("array_api_strict")


def ssd(length, sequences):
    operands = [xp.asarray(value) for value in SSD.sample(1, length, 2, 4, 1, 4).values()]
    offsets = np.linspace(0, length, sequences + 1, dtype=int).tolist()
    return lambda: xscan.ssd(*operands, cu_seqlens=offsets)


def scan(length):
    x = xp.ones(length)
    return lambda: xscan.cumulative_logsumexp(x)


JOBS = pytest.mark.parametrize(
    "job", [scan, lambda n: ssd(n, 1), lambda n: ssd(n, n // 2)], ids=["scan", "ssd", "packed"]
)


@JOBS
def test_memory_is_linear(job):
    def peak(call):
        call()
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(job(2**15)) < 9 * peak(job(2**12))


@JOBS
def test_no_loop_runs_over_the_elements(job, monkeypatch):
    monkeypatch.setattr("xscan.layers.chunks._MOST_PIECES", 1)  # Each repeats the calls.
    calls, where = [], xp.where
    monkeypatch.setattr(xp, "where", lambda *operands: calls.append(None) or where(*operands))
    job(2**8)()
    few = len(calls)
    job(2**14)()
    assert 0 < len(calls) - few < 3 * few


def test_results_stay_on_the_inputs_device():
    device = xp.Device("device1")
    arguments = [xp.asarray(value, device=device) for value in SSD.sample(1).values()]
    y, state = xscan.ssd(*arguments, cu_seqlens=[0, 5, 70])
    results = [y, state, xscan.argmax(y), xscan.cumulative_prod(y, axis=1, initial=2.0)]
    assert {result.device for result in results} == {device}
    with pytest.raises(TypeError, match="device1"):
        xscan.linear_recurrence(xp.ones(3), xp.ones(3, device=device))

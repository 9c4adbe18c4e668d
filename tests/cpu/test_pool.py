"""The thread pool and the compiler, on kernels that only keep count."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xscan_numpy import compiler, pool
from xscan_numpy.ir import POINTER, WORD, Function, Module


@pytest.fixture(scope="module")
def tally():
    """Return a function that runs tasks, and gives each one's number of runs and its worker."""
    module = Module()
    f = Function(module, (POINTER, WORD, WORD, WORD))
    words, start, stop, worker = f.parameters
    with f.loop(start, stop) as task:
        runs = words.load(POINTER).offset(task * 2, WORD)
        runs.store(runs.load(WORD) + 1)
        runs.offset(1, WORD).store(worker)
    f.close("kernel")
    kernel = compiler.load([str(module)])

    def run(tasks, *options):
        table = np.zeros((tasks + 1, 2), "int64")
        pool.run(kernel, struct.pack("Q", table.ctypes.data), tasks, *options)
        assert not table[-1].any()
        return table[:-1].T

    return run


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(("tasks", "grain"), [(0, 1), (1, 1), (5, 8), (1000, 7), (200_001, 1)])
@pytest.mark.parametrize("coarsest", [0, 250])
def test_every_task_runs_once(tally, monkeypatch, threads, tasks, grain, coarsest):
    monkeypatch.setenv("XSCAN_NUM_THREADS", str(threads))
    runs, workers = tally(tasks, grain, None, coarsest)
    assert np.all(runs == 1)
    assert np.all(workers < threads)


def test_worker_numbers_stay_below_their_bound(tally, monkeypatch):
    monkeypatch.setenv("XSCAN_NUM_THREADS", "8")
    assert tally(500_000, 1, 2)[1].max() <= 1


def test_callers_share_the_helpers(tally, monkeypatch):
    monkeypatch.setenv("XSCAN_NUM_THREADS", "3")
    with ThreadPoolExecutor(16) as callers:
        for runs, _ in callers.map(tally, range(5000, 5064)):
            assert np.all(runs == 1)


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_count_is_refused(monkeypatch, value):
    monkeypatch.setenv("XSCAN_NUM_THREADS", value)
    with pytest.raises(ValueError, match="XSCAN_NUM_THREADS"):
        pool.threads()

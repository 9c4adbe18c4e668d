"""Threads, child processes and Ctrl-C."""

import multiprocessing

import pytest

from tests.load import jobs


def test_sixteen_threads_from_a_cold_start(target, tmp_path):
    jobs.finish(jobs.start(jobs.sixteen_threads, target.name, XSCAN_CACHE_DIR=tmp_path))


def test_spawn_after_use(target):
    target.needs_compiled()
    jobs.finish(jobs.start(jobs.children, target.name, "spawn"))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_fork_after_use(tmp_path):
    jobs.finish(jobs.start(jobs.children, "numpy", "fork", XSCAN_CACHE_DIR=tmp_path))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize(
    "where",
    [
        ("xscan_numpy.pool", "<module>"),
        ("llvmlite.binding.targets", "<module>"),
        ("llvmlite.binding.ffi", "__exit__"),
        ("xscan_numpy.compiler", "object_code"),
        ("xscan_numpy.layers.ssd.stepwise", "<module>"),
    ],
    ids=" ".join,
)
def test_fork_while_another_thread_is_in_its_first_call(where, tmp_path):
    jobs.finish(jobs.start(jobs.fork_in_a_first_call, *where, XSCAN_CACHE_DIR=tmp_path))


def test_ctrl_c_ends_a_long_call_and_the_next_call_works():
    jobs.finish(jobs.start(jobs.interrupted))

"""Compiled programs: who waits for them, how long they last, and their own limits."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import xscan
from tests.opencl import ssd_cases
from tests.opencl.fold_cases import H100, assert_equal, new_queue, ordered_scan, pretending, put
from xscan_opencl import runtime


def test_no_call_waits_behind_the_compile_of_another_kernel(monkeypatch):
    x = put(new_queue(), np.arange(5))
    xscan.cumulative_sum(x)
    compiling, release, build = threading.Event(), threading.Event(), runtime.build

    def build_the_first_slowly(*arguments):
        if not compiling.is_set():
            compiling.set()
            assert release.wait(60)
        return build(*arguments)

    monkeypatch.setattr(runtime, "build", build_the_first_slowly)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(xscan.max, x)
        assert compiling.wait(60)
        assert_equal([xscan.cumulative_sum(x[:3]), xscan.sum(x)], [[0, 1, 3], 10])
        release.set()
        assert_equal([slow.result()], [4])


def test_old_programs_are_let_go(monkeypatch):
    class Program:
        pass

    alive, queue = weakref.WeakSet(), new_queue()
    monkeypatch.setattr(runtime, "build", lambda *_: alive.add(made := Program()) or made)
    monkeypatch.setattr(cl, "Kernel", lambda program, _: mock.MagicMock(program=program))
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *_: None)
    for number in range(runtime.PROGRAMS_KEPT + 20):
        runtime.Kernel(f"// {number}", "name", 1).launch(queue, 1, [], [])
    gc.collect()
    assert len(alive) == runtime.PROGRAMS_KEPT


@pytest.fixture
def launched(monkeypatch):
    """Make every kernel take at most 4 work-items, and return the sizes that are launched."""
    sizes, launch = [], runtime.Kernel.launch

    def record(kernel, *arguments):
        sizes.append(kernel.group_size)
        return launch(kernel, *arguments)

    monkeypatch.setattr(runtime.Kernel, "group_limit", lambda *_: 4)
    monkeypatch.setattr(runtime.Kernel, "launch", record)
    return sizes


def test_a_scan_obeys_its_kernels_own_limit(launched):
    with pretending(H100) as queue:
        ordered_scan(queue, (5000,), 0)
    assert len(launched) > 1  # The smaller groups need scratch memory, and the first plan had none.
    assert max(launched) == 4


def test_a_layer_obeys_its_kernels_own_limit(launched):
    with pretending(H100) as queue:
        ssd_cases.whole_sequences(queue, 9, 21, schedule="")
        ssd_cases.slots_out_of_bounds(queue)
    assert max(launched) == 4

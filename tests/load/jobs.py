"""Jobs that need a process of their own. `start` runs one, and `finish` requires it to pass."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import numpy.testing  # Left until first use, its import could be cut by a fork, and hang the child.

import xscan

SIZE = 2**21  # enough for the CPU's helper threads to join in


def start(job, *arguments, **environment):
    """Start a job. A variable that is `None` is taken out of its environment."""
    variables = os.environ | {"XSCAN_NUM_THREADS": "3"} | environment
    return subprocess.Popen(
        [sys.executable, __file__, job.__name__, *arguments],
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, output


def scan(backend, seed=0, size=SIZE):
    values = np.random.default_rng(seed).integers(-9, 9, size)
    result = xscan.cumulative_sum(xscan.asarray(values, backend=backend))
    np.testing.assert_array_equal(xscan.asarray(result, backend="numpy"), values.cumsum())


def user_operator(backend, seed):
    """Each caller's own float reaches a kernel that all of them share."""
    x, extra = xscan.asarray(np.ones(100), backend=backend), float(seed)
    result = xscan.associative_reduce(lambda a, b: a + b + extra, x)
    assert xscan.asarray(result, backend="numpy") == 100 + 99 * extra


def layer(backend, seed):
    ones = np.ones((1, 100, 1, 1), np.float32)
    operands = seed * ones, ones[..., 0], np.zeros(1, np.float32), ones, ones
    y, _ = xscan.ssd(*(xscan.asarray(x, backend=backend) for x in operands))
    np.testing.assert_allclose(xscan.asarray(y, backend="numpy"), seed * ones.cumsum(1), 1e-5)


def sixteen_threads(backend):
    """The first round imports and compiles everything. The second finds it ready."""
    together = threading.Barrier(16, timeout=300)

    def work(seed):
        size = SIZE if backend != "portable" else 1000
        jobs = [lambda *both: scan(*both, size + seed), user_operator, layer]
        try:
            for _ in range(2):
                together.wait()
                for turn in range(3):
                    jobs[(seed + turn) % 3](backend, seed)
        except threading.BrokenBarrierError:
            return  # The thread that broke it says why.
        except BaseException:
            together.abort()
            raise

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert not together.broken


def children(backend, method):
    """Start children while a thread is busy. They use old kernels and new, and so does it after."""
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            scan(backend)

    scan(backend)
    with ThreadPoolExecutor(1) as thread:
        busy = thread.submit(keep_busy)
        try:
            with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                calls = [pool.submit(job, backend, 3) for job in (scan, user_operator)]
                done.set()
                for call in calls:
                    call.result()
        finally:
            done.set()
        busy.result()
    user_operator(backend, 4)


def fork_in_a_first_call(module, function):
    """Fork while another thread is held up in a function, and make its call in the child."""
    reached, forked = threading.Event(), threading.Event()

    def hold_up(frame, event, _):
        here = frame.f_globals.get("__name__"), frame.f_code.co_name
        if here == (module, function) and not reached.is_set():
            reached.set()
            forked.wait(0.3)  # A fork that waits for this thread sets it too late.

    def first_calls():
        scan("numpy")
        layer("numpy", 1)

    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(hold_up,)) as thread:
        first = thread.submit(first_calls)
        assert reached.wait(100)
        child = multiprocessing.get_context("fork").Process(target=first_calls, daemon=True)
        child.start()
        forked.set()
        child.join(100)
        assert child.exitcode == 0
        first.result()


def interrupted():
    """Each call is far too long to end by itself. Its input and output take no memory yet."""

    def ones(*shape, dtype=np.float32):
        return np.broadcast_to(dtype(1), shape)

    out = np.zeros((2**10, 2**20), np.float16)
    B = ones(1, 2**20, 1, 2**12)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for call in (
        lambda: xscan.logsumexp(ones(2**21, 2**21), axis=1),
        lambda: xscan.cumulative_logsumexp(ones(*out.shape, dtype=np.float16), axis=1, out=out),
        lambda: xscan.ssd(ones(1, 2**20, 4, 64), ones(1, 2**20, 4), -ones(4), B, B),
    ):
        threading.Thread(target=press_ctrl_c_once_kernels_run, daemon=True).start()
        try:
            call()
        except KeyboardInterrupt:
            scan("numpy")
        else:
            raise AssertionError("the call was not interrupted")
    assert not out[:, -1].all(), "the scan ran to its end"
    layer("numpy", 1)


def press_ctrl_c_once_kernels_run():
    from xscan_numpy import pool

    while sys._current_frames()[threading.main_thread().ident].f_code is not pool.run.__code__:
        time.sleep(0.005)
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

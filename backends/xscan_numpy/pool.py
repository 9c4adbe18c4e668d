"""The thread pool.

The calling thread works on its own job and idle helpers join in, so a call never waits for another
call. Which thread does a task is left to chance: no result may depend on it.
"""

import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any

from xscan.contract.once import built_once
from xscan.contract.rounding import ceil_div
from xscan_numpy import compiler

_CLAIMS_BETWEEN_SIGNALS = 4
_UNLIMITED = 0


class _Job(ctypes.Structure):
    """`%job` of pool.ll."""

    _fields_ = (
        ("next", ctypes.c_int64),
        ("helpers", ctypes.c_int64),
        ("tasks", ctypes.c_int64),
        ("grain", ctypes.c_int64),
        ("kernel", compiler.PROTOTYPE),
        ("arguments", ctypes.c_char_p),
    )


class _Helpers:
    """Threads that are started when first needed, and sleep between jobs."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked child must: it has none of its parent's threads."""
        self._lock = threading.Lock()
        self._invitations: queue.SimpleQueue[tuple[_Job, int]] = queue.SimpleQueue()
        self._started = 0

    def invite(self, job: _Job, count: int) -> None:
        """Ask for up to `count` helpers. A process that can start no thread does without."""
        if self._started < count:
            with self._lock, contextlib.suppress(RuntimeError):
                while self._started < count:
                    threading.Thread(target=self._serve, name="xscan", daemon=True).start()
                    self._started += 1
        for worker in range(min(count, self._started)):
            self._invitations.put((job, worker + 1))

    def _serve(self) -> None:
        while True:
            _native("help")(*self._invitations.get(), _UNLIMITED)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.forget)


def chosen_threads() -> int | None:
    """Return the value of `XSCAN_NUM_THREADS`, if it has one."""
    chosen = os.environ.get("XSCAN_NUM_THREADS", "").strip()
    if chosen and (not chosen.isdecimal() or int(chosen) < 1):
        raise ValueError(f"XSCAN_NUM_THREADS is {chosen!r}, but must be a positive integer")
    return int(chosen) if chosen else None


def threads() -> int:
    """Return how many threads a call may use, the caller's included."""
    if hasattr(os, "sched_getaffinity"):
        return chosen_threads() or len(os.sched_getaffinity(0))
    return chosen_threads() or os.cpu_count() or 1


def run(
    kernel: compiler.Kernel,
    arguments: bytes,
    tasks: int,
    grain: int = 1,
    workers: int | None = None,
) -> None:
    """Do tasks 0 to `tasks - 1`. When this returns or raises, no thread is running the kernel.

    Args:
        kernel: Is called on ranges of tasks, with a worker number that no concurrent range has.
        arguments: For the kernel.
        tasks: How many there are.
        grain: The length of a range. Ctrl-C takes effect within a few of them.
        workers: A bound on the worker numbers, for kernels that have scratch memory for each.
    """
    if tasks <= grain:
        kernel(arguments, 0, tasks, 0)
        return
    work, _, dismiss = map(_native, ("work", "help", "dismiss"))
    count = min(threads(), workers or tasks, ceil_div(tasks, grain))
    job = _Job(0, 0, tasks, grain, kernel, arguments)
    # Only the main thread handles signals, so no other need come back for the GIL.
    is_main = threading.current_thread() is threading.main_thread()
    try:
        _helpers.invite(job, count - 1)
        while work(job, 0, _CLAIMS_BETWEEN_SIGNALS if is_main else _UNLIMITED):
            pass
    finally:
        dismiss(job)  # One foreign call, which a second Ctrl-C cannot cut short.


@functools.cache
@built_once(None)
def _native(name: str) -> Any:
    """Return a function of pool.ll."""
    source = Path(__file__).with_suffix(".ll").read_text()
    if sys.platform == "win32":
        source = source.replace("@sched_yield", "@SwitchToThread")
    job, word = ctypes.POINTER(_Job), ctypes.c_int64
    signature = (None, job) if name == "dismiss" else (word, job, word, word)
    return compiler.load([source], name, ctypes.CFUNCTYPE(*signature))

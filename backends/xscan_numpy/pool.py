"""The thread pool.

The calling thread works on its own job and idle helpers join in, so a call never waits for another
call. Which thread does a task is left to chance: no result may depend on it.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any

from xscan.contract.once import built_once
from xscan.contract.rounding import ceil_div
from xscan_numpy import compiler

_CLAIMS_PER_THREAD, _CLAIMS_BETWEEN_SIGNALS = 8, 4
_UNLIMITED = 0
_PATIENCE = 200
"""How often an idle helper yields before it sleeps: enough to stay for a call's next pass."""

_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "work": (_WORD, _POINTER, _WORD),
    "serve": (None, _POINTER, _WORD),
    "dismiss": (None, _POINTER),
    "finish": (None, _WORD, _WORD, _POINTER, _POINTER, _WORD, _POINTER),
}


class _Job(ctypes.Structure):
    """`%job` of pool.ll."""

    _fields_ = (
        ("claimed", _WORD),
        ("tasks", _WORD),
        ("grain", _WORD),
        ("kernel", compiler.PROTOTYPE),
        ("arguments", ctypes.c_char_p),
        ("wanted", _WORD),
        ("seats", _POINTER),
        ("joined", _WORD),
        ("taken", _WORD * 2),
    )


class _Seat(ctypes.Structure):
    """`%seat` of pool.ll. Its helper keeps it alive."""

    _fields_ = (("state", _WORD), ("lock", _POINTER), ("next", _POINTER))


class _Helpers:
    """Threads that are started when first needed, and sleep between jobs."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked child must: it has none of its parent's threads."""
        self._lock = threading.Lock()
        self._seats: list[int | None] = [None]

    def seats(self, count: int) -> int | None:
        """Return a list of `count` seats or more. A process that can start no thread has fewer."""
        if len(self._seats) <= count:
            with self._lock, contextlib.suppress(RuntimeError):
                while len(self._seats) <= count:
                    self._start()
        return self._seats[-1]

    def _start(self) -> None:
        lock = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", ctypes.pythonapi))()
        ctypes.pythonapi.PyThread_acquire_lock(_POINTER(lock), 1)
        seat = _Seat(0, lock, self._seats[-1])
        arguments = ctypes.byref(seat), _PATIENCE
        threading.Thread(target=_native("serve"), name="xscan", args=arguments, daemon=True).start()
        self._seats.append(ctypes.addressof(seat))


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
    coarsest: int = 0,
) -> None:
    """Do tasks 0 to `tasks - 1`. When this returns or raises, no thread is running the kernel.

    Args:
        kernel: Is called on ranges of tasks, with a worker number that no concurrent range has.
        arguments: For the kernel.
        tasks: How many there are.
        grain: The length of a range. Ctrl-C takes effect within a few of them.
        workers: A bound on the worker numbers, for kernels that have scratch memory for each.
        coarsest: What the grain may grow to, where each thread would still have several ranges.
            Ctrl-C waits for a job of no more than a few such ranges, which is cheaper to start.
    """
    if tasks <= grain:
        kernel(arguments, 0, tasks, 0)
        return
    available = threads()
    grain = max(grain, min(tasks // (_CLAIMS_PER_THREAD * available), coarsest))
    helpers = min(available, workers or tasks, ceil_div(tasks, grain)) - 1
    fields = tasks, grain, kernel, arguments, helpers, _helpers.seats(helpers)
    if tasks <= _CLAIMS_BETWEEN_SIGNALS * coarsest:
        _native("finish")(*fields)
        return
    work, dismiss, job = _native("work"), _native("dismiss"), ctypes.byref(_Job(0, *fields))
    # Only the main thread handles signals, so no other need come back for the GIL.
    is_main = threading.get_ident() == threading.main_thread().ident
    try:
        while work(job, _CLAIMS_BETWEEN_SIGNALS if is_main else _UNLIMITED):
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
    return compiler.load([source], name, ctypes.CFUNCTYPE(*_SIGNATURES[name]))

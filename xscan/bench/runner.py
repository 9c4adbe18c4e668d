"""Checks and times cases. Whatever fails becomes a note in its row."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from math import ceil
from statistics import median
from time import perf_counter
from typing import Any

from xscan.bench import data
from xscan.bench.cases import Call, Case, Check, Row
from xscan.bench.devices import Arrays, Device, cores
from xscan.bench.peers import PEERS, arrays
from xscan.contract import Array

_ROUNDS = 3
_GPU_ROUND, _CPU_ROUND = 0.008, 0.05
_LONG = 0.25
"""Seconds. A call that takes longer is not repeated."""


def measure(
    device: Device, suite: str, cases: Sequence[Case], peers: Sequence[str], bandwidth: float
) -> Iterator[list[Row]]:
    """Yield the rows of each case.

    Compiling would dwarf the timing on a GPU, so first calls are made for several cases at once.
    """
    width = min(cores(), 8) if device.is_gpu else 1
    history: dict[tuple[str, str], list[float]] = {}
    for first in range(0, len(cases), width):
        group = cases[first : first + width]
        with ThreadPoolExecutor(width) as pool:
            each = pool.map if width > 1 else map
            prepared = list(each(partial(_prepare, device, suite, peers), group))
            early = [trial for trials in prepared for trial in trials if trial.start == "compiles"]
            list(each(_Trial.warm_up, early))
        del early
        while prepared:
            rows = []
            for trial in prepared.pop(0):
                times = history.setdefault((trial.row.series, trial.row.library), [])
                if trial.row.series and trial.row.library != "xscan" and _is_hopeless(times):
                    trial.row.note = "left out: slow already at shorter lengths"
                else:
                    trial.time(bandwidth)
                    times += filter(None, [trial.row.seconds])
                rows.append(trial.row)
            yield rows


def first_seconds(device: Device, case: Case) -> float:
    """Return the time of xscan's first call, whose result must be right."""
    (trial,) = _prepare(device, "", (), case)
    trial.warm_up()
    if trial.row.note:
        raise RuntimeError(trial.row.note)
    return trial.first_seconds


def copy_bandwidth(device: Device, full: bool) -> float:
    """Return the bytes read and written per second by a copy into a new array."""
    x = data.random(device, "normal", (device.elements(full),), "float32")
    copy = partial(device.copy, x)
    device.synchronize(copy())
    return float(2 * x.nbytes / min(_seconds(copy, device, device) for _ in range(2)))


class _Trial:
    """One library's attempt at one case."""

    def __init__(self, device: Device, suite: str, case: Case, library: str) -> None:
        self.device, self.case = device, case
        self.row = Row(
            backend=device.name,
            suite=suite,
            function=case.function,
            label=case.label,
            library=library,
            series=case.series,
            length=case.length,
        )
        peer = PEERS.get(library)
        self.start = peer.start if peer else "ready" if case.exclusive else "compiles"
        self.kind = peer.arrays if peer else case.arrays
        self.inputs: Sequence[Array] = ()
        self.check: Check | None = None
        self._call: Call | None = None
        self.first_seconds = 0.0
        self._result_bytes: list[int] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Turn an exception into the row's note."""
        try:
            yield
        except Exception as error:
            lines = str(error).strip().splitlines() or [""]
            self.row.note = f"{type(error).__name__}: {lines[0][:200]}"

    def warm_up(self) -> None:
        """Make the first call, and check its result. A peer that is inexact is timed anyway."""
        check, self.check, row = self.check, None, self.row
        if check is None:
            return
        with self.noting():
            library = arrays(self.kind, self.device)
            call = self.case.calls[row.library](*map(library.share, self.inputs))
            start = perf_counter()
            result = call()
            library.synchronize(result)
            self.first_seconds = result if self.case.times_itself else perf_counter() - start
            self._result_bytes = _sizes(result if isinstance(result, tuple) else [result])
            error = check(result, library.fetch)
            row.error = error if error < float("inf") else None
            if not error <= self.case.tolerance:
                row.note = f"relative error {error:.1e}"
            if not row.note or row.library != "xscan":
                self._call = call

    def time(self, bandwidth: float) -> None:
        """Fill in the row."""
        self.warm_up()
        row, call = self.row, self._call
        if call is None:
            return
        with self.noting():
            library = arrays(self.kind, self.device)
            if self.case.times_itself or (
                row.library != "xscan" and self.start == "ready" and self.first_seconds > _LONG
            ):
                row.seconds = self.first_seconds
            else:
                row.seconds = _seconds(call, library, self.device)
            if self.case.memory_bound:
                row.share = sum(_sizes(self.inputs) + self._result_bytes) / bandwidth / row.seconds
            if not self.case.times_itself and (row.library == "xscan" or self.start == "tunes"):
                peak = library.peak(call)
                fresh = sum(self._result_bytes[: -self.case.in_place or None])
                row.extra_bytes = None if peak is None else max(peak - fresh, 0)


def _prepare(device: Device, suite: str, peers: Sequence[str], case: Case) -> list[_Trial]:
    libraries = ["xscan", *(peer for peer in peers if peer in case.calls)]
    trials = [_Trial(device, suite, case, library) for library in libraries]
    with trials[0].noting():
        inputs = case.inputs()
        check = case.expect(*inputs)
        for trial in trials:
            trial.inputs, trial.check = inputs, check
    return trials


def _seconds(call: Callable[[], Any], library: Arrays, device: Device) -> float:
    """Return the median time of a call, from rounds of calls made back to back."""

    def per_call(count: int) -> float:
        start = perf_counter()
        for _ in range(count - 1):
            call()
        library.synchronize(call())
        return (perf_counter() - start) / count

    target = _GPU_ROUND if device.is_gpu else _CPU_ROUND
    estimate = per_call(1)
    if estimate > _LONG and not device.is_gpu:
        return estimate
    estimate = min(estimate, per_call(1))  # The first may have had to grow a memory pool.
    if estimate > _ROUNDS * target:
        return estimate
    return median(per_call(ceil(target / estimate)) for _ in range(_ROUNDS))


def _sizes(values: Sequence[Any]) -> list[int]:
    return [getattr(x, "nbytes", 0) for x in values]


def _is_hopeless(times: Sequence[float]) -> bool:
    """Return whether a peer's time is long and growing with the length, as a serial scan's does."""
    return len(times) > 1 and times[-1] > _LONG and times[-1] > 2 * times[-2]

"""The results as tables and as JSON, and the progress bar."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Self

from xscan.bench.cases import Row
from xscan.bench.devices import Device
from xscan.bench.peers import PEERS
from xscan.bench.runner import copy_bandwidth

_FORMAT = 1
_LONG_TABLE, _WORST = 30, 8


@dataclass
class Machine:
    """What one backend ran on."""

    device: str
    bandwidth: float
    """Of a copy, in bytes read and written per second."""
    versions: dict[str, str]


@dataclass
class Results:
    """All that a run measured."""

    machines: dict[str, Machine] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        """Write JSON, a row to a line."""
        machines = json.dumps({name: vars(machine) for name, machine in self.machines.items()})
        rows = ",\n".join(json.dumps(vars(row)) for row in self.rows)
        path.write_text(f'{{"format": {_FORMAT}, "machines": {machines}, "rows": [\n{rows}\n]}}\n')

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        try:
            saved = json.loads(path.read_text())
            if saved["format"] != _FORMAT:
                raise ValueError(f"its format is {saved['format']}, not {_FORMAT}")
            rows = [Row(**row) for row in saved["rows"]]
            return cls(
                {row.backend: Machine(**saved["machines"][row.backend]) for row in rows}, rows
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not what --json writes: {error!r}") from None


class Progress:
    """A bar on a terminal's standard error. Elsewhere it shows nothing."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0

    def advance(self, finished: str) -> None:
        """Count one case."""
        self._done += 1
        self._draw(finished)

    def print(self, text: str) -> None:
        """Print above the bar."""
        self._show("")
        print(text, flush=True)
        if self._done < self._total:
            self._draw("")

    def _draw(self, text: str) -> None:
        bar = "#" * (24 * self._done // self._total)
        self._show(f"[{bar:.<24}] {self._done}/{self._total} {text}")

    def _show(self, line: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)


def describe(device: Device, full: bool) -> Machine:
    """Name a device and the libraries that could run on it, and measure its bandwidth."""
    versions = {}
    for name in ("xscan", *(name for name in PEERS if device.name in PEERS[name].backends)):
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = version
        elif found := next(iter(metadata.distributions(name=name)), None):
            versions[name] = found.version
    return Machine(device.model, copy_bandwidth(device, full), versions)


def heading(backend: str, machine: Machine) -> str:
    """Return the lines above a backend's tables."""
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return (
        f"{backend}: {machine.device}\n{versions}\n"
        f"A share of 1 is the speed of a copy, {machine.bandwidth / 1e9:,.1f} GB/s. "
        "Extra is peak memory beyond the results.\n"
    )


def grouped(rows: Iterable[Row], *fields: str) -> dict[tuple[Any, ...], list[Row]]:
    """Sort rows by some of their fields, keeping the order in which they came."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(getattr(row, name) for name in fields), []).append(row)
    return groups


def speedup(rows: Sequence[Row]) -> float | None:
    """Return the best peer's time over xscan's, for the rows of one case."""
    best = min((row.seconds for row in rows[1:] if row.seconds), default=None)
    return best / rows[0].seconds if best and rows[0].seconds else None


def table(rows: Sequence[Row]) -> str:
    """Return one suite's table, its means and its notes."""
    peers = [library for (library,) in grouped(rows, "library") if library != "xscan"]
    cells = [[rows[0].suite, "xscan", "share", "extra", *peers, *["speed-up"][: len(peers)]]]
    for case in grouped(rows, "function", "label").values():
        ours, theirs, ratio = case[0], {row.library: row for row in case}, speedup(case)
        line = [ours.name, _time(ours), f"{ours.share:.2f}" if ours.share else "", _extra(ours)]
        for row in map(theirs.get, peers):
            extra = f" ({_extra(row)})" if row and row.extra_bytes else ""
            line.append(_time(row) + extra if row else "")
        cells.append([*line, *[f"{ratio:.2f}x" if ratio else ""][: len(peers)]])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in cells
    ]
    lines.insert(1, "-" * len(lines[0]))
    return "\n".join([*lines, *_means(rows), *_worst(rows), *_notes(rows), ""])


def _means(rows: Sequence[Row]) -> Iterable[str]:
    for (function,), own in grouped(rows, "function").items():
        cases = grouped(own, "label").values()
        figures = {"share": [case[0].share for case in cases], "speed-up": map(speedup, cases)}
        parts = [
            f"{name} {geometric_mean(known):.2f} (lowest {min(known):.2f})"
            for name, values in figures.items()
            if len(known := list(filter(None, values))) > 2
        ]
        if parts:
            yield f"  {function}, geometric mean: {', '.join(parts)}"


def _worst(rows: Sequence[Row]) -> Iterable[str]:
    """Name the worst cases of a table that is too long to take in."""
    cases = grouped(rows, "function", "label").values()
    figures = {"share": [case[0].share for case in cases], "speed-up": list(map(speedup, cases))}
    for title, values in figures.items() if len(cases) > _LONG_TABLE else ():
        ranked = sorted((x, case[0].name) for x, case in zip(values, cases, strict=True) if x)
        yield from (f"  lowest {title}: {x:.2f}, {name}" for x, name in ranked[:_WORST])


def _notes(rows: Sequence[Row]) -> Iterable[str]:
    for (library, note), same in grouped(rows, "library", "note").items():
        if note:
            more = f" and {len(same) - 1} more" if len(same) > 1 else ""
            yield f"* {library}, {same[0].name}{more}: {note}"


def _time(row: Row) -> str:
    mark = "*" if row.note else ""
    if row.seconds is None:
        return mark
    unit, scale = ("us", 1e6) if row.seconds < 999.5e-6 else ("ms", 1e3)
    value = row.seconds * scale
    return f"{mark}{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def _extra(row: Row) -> str:
    size = row.extra_bytes
    if not size:
        return "" if size is None else "0"
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"

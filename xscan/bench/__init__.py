"""`xscan bench`: time the backends on this machine beside the other libraries that it has."""

import argparse
import os
import re
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import xscan
from xscan.bench import (
    chunked,
    cliffs,
    drawn,
    folds,
    groups,
    models,
    operators,
    report,
    startup,
    training,
)
from xscan.bench.cases import Case, Row, Suite
from xscan.bench.devices import DEVICES, Device
from xscan.bench.layers import causal_conv, delta_rule, selective_scan, ssd
from xscan.bench.peers import PEERS
from xscan.bench.runner import measure

SUITES: dict[str, Suite] = {
    "scan": partial(folds.suite, reductions=False),
    "reduce": partial(folds.suite, reductions=True),
    "recurrence": folds.recurrences,
    "overhead": folds.overhead,
    "ssd": ssd.forward,
    "step": ssd.step,
    "delta": delta_rule.cases,
    "selective": selective_scan.cases,
    "conv": causal_conv.cases,
    "backward": training.cases,
    "operators": operators.cases,
    "groups": groups.cases,
    "cliffs": cliffs.cases,
    "random": drawn.cases,
    "model": models.cases,
    "sweep": folds.sweep,
    "growth": ssd.growth,
    "dask": chunked.cases,
    "startup": startup.cases,
}
QUICK = ("scan", "reduce", "recurrence", "overhead", "ssd", "step")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("--backend", nargs="+", action="extend", choices=DEVICES, help="default: all that run here")
    add(
        "--suite",
        nargs="+",
        action="extend",
        choices=SUITES,
        metavar="SUITE",
        help=f"any of {', '.join(SUITES)}; default: up to {QUICK[-1]}, or all with --full",
    )
    add("--full", action="store_true", help="every shape and variant, at full size: takes minutes")
    add(
        "--match",
        type=_pattern,
        metavar="REGEX",
        help="only the cases whose name, as the table prints it, holds a match",
    )
    add(
        "--peers",
        nargs="*",
        choices=PEERS,
        metavar="PEER",
        help=f"compare with these only, or with none: {', '.join(PEERS)}; default: those "
        "installed, though without --full none that first spends minutes tuning itself",
    )
    add("--seed", type=int, default=0, help="of the suite `random`; default: 0")
    add("--json", type=Path, metavar="FILE", help="write the figures here, as they come")
    add("--plot", type=Path, metavar="FILE", help="draw them here (.png, .svg); needs matplotlib")
    add("--load", type=Path, metavar="FILE", help="show what --json saved, and measure nothing")


def run(args: argparse.Namespace) -> int:
    """Run the command. Returns 1 if xscan failed a case, and 2 if the request cannot be met."""
    try:
        _check_outputs(args)
        results = _load(args) if args.load else _measure(args)
        if not results.rows:
            raise ValueError("no case fits these options")
        if args.json:
            results.save(args.json)
        if args.plot:
            from xscan.bench.plot import draw

            draw(results, args.plot)
    except (OSError, ValueError) as error:
        print(f"xscan bench: {error}", file=sys.stderr)
        return 2
    return int(any(row.library == "xscan" and row.seconds is None for row in results.rows))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _check_outputs(args: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after minutes of measuring."""
    for path in filter(None, (args.json, args.plot)):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"cannot write {path}")
    if args.plot and args.plot.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot needs a .png, .svg or .pdf file, not {args.plot}")
    if args.plot and not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib: pip install matplotlib")
    if args.load and args.json and args.load.resolve() == args.json.resolve():
        raise ValueError("--json would overwrite the file given to --load")


def _load(args: argparse.Namespace) -> report.Results:
    results = report.Results.load(args.load)
    results.rows = [
        row
        for row in results.rows
        if row.backend in (args.backend or DEVICES)
        and row.suite in (args.suite or SUITES)
        and (args.peers is None or row.library in ("xscan", *args.peers))
        and _matches(args, row)
    ]
    for (backend,), rows in report.grouped(results.rows, "backend").items():
        print(report.heading(backend, results.machines[backend]))
        for suite in report.grouped(rows, "suite").values():
            print(report.table(suite))
    return results


def _measure(args: argparse.Namespace) -> report.Results:
    # JAX would otherwise take most of the GPU's memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    backends = args.backend or [name for name in xscan.available_backends() if name in DEVICES]
    devices = [_open(name) for name in dict.fromkeys(backends)]
    suites = dict.fromkeys(args.suite or (SUITES if args.full else QUICK))
    seeded = SUITES | {"random": partial(drawn.cases, seed=args.seed)}
    work = [
        (device, suite, [case for case in seeded[suite](device, args.full) if _matches(args, case)])
        for device in devices
        for suite in suites
    ]
    progress = report.Progress(sum(len(cases) for _, _, cases in work))
    results = report.Results()
    for device, suite, cases in work:
        if not cases:
            continue
        if device.name not in results.machines:
            results.machines[device.name] = report.describe(device, args.full)
            progress.print(report.heading(device.name, results.machines[device.name]))
        first, bandwidth = len(results.rows), results.machines[device.name].bandwidth
        for rows in measure(device, suite, cases, _peers(args, device), bandwidth):
            results.rows += rows
            progress.advance(f"{device.name}: {rows[0].name}")
            if args.json:
                results.save(args.json)
        progress.print(report.table(results.rows[first:]))
        device.release()
    return results


def _open(backend: str) -> Device:
    try:
        return DEVICES[backend]()
    except Exception as error:
        raise ValueError(f"the {backend} backend cannot run here: {error}") from error


def _matches(args: argparse.Namespace, named: Case | Row) -> bool:
    return not args.match or bool(args.match.search(named.name))


def _peers(args: argparse.Namespace, device: Device) -> list[str]:
    """Return the peers to run. One that was named stays even if missing, so its row says so."""
    fitting = {name: peer for name, peer in PEERS.items() if device.name in peer.backends}
    if args.peers is not None:
        return [name for name in fitting if name in args.peers]
    return [
        name
        for name, peer in fitting.items()
        if (args.full or peer.start != "tunes") and peer.is_present(device)
    ]

"""The `xscan` command."""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import xscan
from xscan import bench, dispatch
from xscan.contract import PROTOCOL_VERSION, cache

_CONFORMANCE_NEEDS = ("pytest", "hypothesis", "ml_dtypes")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="xscan", description=str(xscan.__doc__).splitlines()[0])
    parser.add_argument("--version", action="version", version=f"xscan {xscan.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog)

    command("info", "list the backends, their devices and versions, and why any cannot run")
    command(
        "conformance",
        "test installed backends against the contract",
        "Other options go to pytest: -k ssd picks tests, -x stops at the first failure, and "
        "-m large or -m exhaustive runs those that are left out by default.",
    ).add_argument(
        "--backend",
        action="append",
        default=[],
        metavar="NAME",
        help="repeatable; default: all that run here",
    )
    bench.add_arguments(command("bench", "time the backends beside other libraries"))

    args, others = parser.parse_known_args(argv)
    if args.command == "conformance":
        return _conformance(args.backend, others)
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    return _info() if args.command == "info" else bench.run(args)


def _info() -> int:
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    report = [
        f"xscan {xscan.__version__}, backend protocol {PROTOCOL_VERSION}, {python}",
        f"kernel cache: {cache.directory() or 'none, for want of a private, writable folder'}",
    ]
    for name in dispatch.names():
        try:
            backend = dispatch.load(name)
            lines = [f"device    {device}" for device in backend.devices()]
            if not lines:
                raise RuntimeError("it lists no device")
            versions = (f"{library} {number}" for library, number in backend.versions().items())
            lines += [f"arrays    {backend.library}", f"versions  {', '.join(versions)}"]
            status = "available"
        except Exception as error:  # A driver or a plugin may raise anything.
            status, lines = "missing", (str(error) or repr(error)).splitlines()
        report += ["", f"{name}: {status}", *(f"  {line}" for line in lines)]
    print("\n".join(report))
    return 0


def _conformance(backends: list[str], options: list[str]) -> int:
    if missing := [module for module in _CONFORMANCE_NEEDS if find_spec(module) is None]:
        print(
            f"xscan conformance needs {', '.join(missing)}: install xscan's `conformance` extra, "
            f"or run `pip install {' '.join(missing)}`",
            file=sys.stderr,
        )
        return 2
    import pytest

    # Nothing is read from the folder that the user is in, and nothing is left there.
    suite = Path(xscan.__file__).parent / "conformance"
    isolated = ["-c", os.devnull, f"--rootdir={suite}", "--noconftest", "-p", "no:cacheprovider"]
    chosen = ["-p", "xscan.conformance.plugin", *(f"--backend={name}" for name in backends)]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", scratch)
        return int(pytest.main([str(suite), *isolated, *chosen, "-q", "--tb=short", *options]))

"""The README's first command, less its set-up."""

import runpy
from pathlib import Path

import xscan


def test_the_quickstart_runs_on_every_backend(capsys):
    runpy.run_path(Path(__file__).parents[2] / "docs/examples/quickstart.py")
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    for backend in xscan.available_backends():
        for function in ("cumulative_sum", "logsumexp", "ssd"):
            assert [backend, function] in rows

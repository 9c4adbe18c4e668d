"""Every schedule under Oclgrind, which sees races and bad accesses that a CPU device hides."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.opencl import fold_cases

OCLGRIND = (
    "oclgrind",
    "--data-races",
    "--uniform-writes",
    "--max-errors", "3",
    "--local-mem-size", str(fold_cases.H100.local_bytes),
    # Oclgrind 21.10 cannot interpret an intrinsic that LLVM's inliner leaves behind.
    "--build-options", "-fno-inline -Dalways_inline=noinline",
)  # fmt: skip

PLANTED = """
from tests.opencl import fold_cases
from xscan_opencl import compiler
read = compiler._read
compiler._read = lambda path: read(path).replace({!r}, {!r})
fold_cases.run_all(
    fold_cases.TOY_GPU, {{"": fold_cases.CASES["long rows"]}}, **fold_cases.TOY_TUNING
)
"""


@pytest.fixture
def grind(tmp_path):
    """Return a function that runs Python under Oclgrind, and returns the process and the log."""
    if shutil.which("oclgrind") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("oclgrind is not installed")

    def run(*arguments):
        log = tmp_path / "log"
        process = subprocess.run(
            [*OCLGRIND, "--log", log, sys.executable, *arguments],
            cwd=Path(__file__).parents[2],
            env={name: value for name, value in os.environ.items() if "PYOPENCL" not in name},
            capture_output=True,
            text=True,
        )
        return process, log.read_text()  # Oclgrind's exit status says nothing of what it found.

    return run


@pytest.mark.parametrize("suite", fold_cases.SUITES)
def test_no_race_or_bad_access(grind, suite):
    process, log = grind("-m", "tests.opencl.fold_cases", suite)
    assert log == ""
    assert process.returncode == 0, process.stderr
    assert "platform: Oclgrind" in process.stdout
    assert "passed:" in process.stdout


@pytest.mark.parametrize(
    ("original", "fault", "report"),
    [
        (
            "barrier(CLK_LOCAL_MEM_FENCE);\n    if (chunk & width)",
            "if (chunk & width)",
            "data race",
        ),
        ("if (holds(mine, item_in_memory(ITEMS - 1)))", "if (true)", "Invalid read"),
    ],
    ids=["no barrier", "no mask"],
)
def test_a_planted_fault_is_found(grind, original, fault, report):
    _, log = grind("-c", PLANTED.format(original, fault))
    assert report in log

"""The README's two commands, less their set-up, where a backend or a framework cannot run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytest.importorskip("pyopencl")

NO_OPENCL = {
    "no driver": {"OCL_ICD_VENDORS": os.devnull},
    "a driver that builds nothing": {"POCL_EXTRA_BUILD_FLAGS": "-Dkernel=oops"},
}
ABSENT = ("torch", "jax", "array_api_strict")


@pytest.fixture(params=NO_OPENCL)
def python(request, tmp_path):
    """Return a function that runs Python with no usable OpenCL device, and without `ABSENT`."""
    for name in ABSENT:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r}, name={name!r})")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    variables = NO_OPENCL[request.param] | {"POCL_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}

    def run(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | variables
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    if "opencl: available" in run("-m", "xscan", "info"):
        pytest.skip("this machine has another OpenCL driver")
    return run


def test_the_quickstart_says_what_it_left_out(python):
    output = python("docs/examples/quickstart.py")
    assert re.search(r"^numpy +ssd", output, re.MULTILINE)
    (line,) = (line for line in output.splitlines() if "opencl" in line)
    assert line.startswith("Left out opencl: ")
    assert "install" in line


def test_the_tests_end_with_what_they_left_out(python):
    paths = "xscan/conformance/test_smoke.py", "tests/opencl", "tests/interop"
    chosen = "(test_smoke and segsum) or test_opencl"
    output = python("-m", "pytest", "-p", "no:cacheprovider", "-k", chosen, *paths)
    for line in (
        "the opencl backend: .*install",
        "needs an OpenCL device: .*test_opencl",
        "could not import 'torch': .*all of test_torch",
        "could not import 'jax': .*all of test_jax",
    ):
        assert re.search(f"^{line}", output.rpartition(" not tested ")[2], re.MULTILINE)

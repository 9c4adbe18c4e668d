"""What depends on the state of a whole process: its environment, and how it was started."""

import os
import subprocess
import sys

import pytest

SUM = """
import xscan
x = xscan.asarray([1, 2, 3], backend="opencl")
print(xscan.sum(x).get())
"""

FORK = """
import os
if os.fork() == 0:
    print("opencl" in xscan.available_backends())
    try:
        xscan.sum(x)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(xscan.sum(x).get())
"""


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-u", "-c", code],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_importing_the_backend_does_not_import_pyopencl():
    process = python("import sys, xscan_opencl; print('pyopencl' in sys.modules)")
    assert process.stdout == "False\n", process.stderr


def test_pyopencl_ctx_chooses_the_device():
    assert python(SUM, PYOPENCL_CTX="0").stdout == "6\n"
    assert "did not match any platform" in python(SUM, PYOPENCL_CTX="no such platform").stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on():
    before, available, error, after = python(SUM + FORK).stdout.splitlines()
    assert (before, available, after) == ("6", "False", "6")
    assert "spawn" in error


def test_a_home_that_cannot_be_written(tmp_path):
    home = tmp_path / "a file"
    home.touch()
    caches = {name: str(home / "cache") for name in ("XDG_CACHE_HOME", "XSCAN_CACHE_DIR")}
    process = python(SUM, HOME=str(home), **caches)
    assert process.stdout == "6\n", process.stderr

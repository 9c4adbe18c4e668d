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

FORK_DURING_FIRST_CALL = """
import os, signal, threading, time
from xscan_opencl import backend, queues
compiling, build = threading.Event(), queues.build
queues.build = lambda *arguments: compiling.set() or time.sleep(0.3) or build(*arguments)
threading.Thread(target=backend.devices).start()
compiling.wait()
if os.fork() == 0:
    signal.alarm(60)
    try:
        backend.devices()
    except RuntimeError:
        print("refused", flush=True)
    os._exit(0)
os.wait()
"""

BROKEN = """
from xscan_opencl import queues
sound, queues._PROBE = queues._PROBE, "#error unknown target CPU"
"""

ONLY_THE_FIRST_OF_TWO = """
def listed(handle=queues._listed()[0]):
    yield handle
    queues._PROBE = sound
    yield handle
queues._listed = listed
"""

DEVICES = """
import xscan, xscan_opencl
try:
    xscan_opencl.backend.devices()
except RuntimeError as error:
    print(str(error).splitlines()[0])
print("opencl" in xscan.available_backends())
"""

# PoCL compiles on its own threads. The sleep comes after its destructors, and gives those threads
# the time to trip over them.
SLOW_EXIT = """
import ctypes
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.sleep, ctypes.c_void_p(1), None)
import xscan
xscan.cumulative_logsumexp(xscan.asarray([1, 2, 3], backend="opencl"))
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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_first_call_does_not_hang():
    process = python(FORK_DURING_FIRST_CALL)
    assert process.stdout == "refused\n", process.stderr


def test_a_device_that_cannot_build_is_not_available():
    reason, available = python(BROKEN + DEVICES).stdout.splitlines()
    assert available == "False"
    assert "cannot run a kernel" in reason
    assert "unknown target CPU" in reason
    assert "install" in reason


def test_the_default_device_is_one_that_works():
    process = python(BROKEN + ONLY_THE_FIRST_OF_TWO + SUM, PYOPENCL_CTX="")
    assert process.stdout == "6\n", process.stderr


def test_a_machine_without_a_driver_is_told_what_to_install():
    no_platform = "import pyopencl\npyopencl.get_platforms = list\n"
    reason, available = python(no_platform + DEVICES, PYOPENCL_CTX="").stdout.splitlines()
    assert available == "False"
    assert "xscan[pocl]" in reason


def test_an_old_pyopencl_gets_one_clear_error():
    old = "import pyopencl\npyopencl.VERSION, pyopencl.VERSION_TEXT = (2024, 3), '2024.3'\n"
    assert "needs PyOpenCL 2025.1 or later, but this is 2024.3" in python(old + SUM).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs the C library's exit handlers")
def test_exit_waits_for_kernels_in_flight():
    process = python(SLOW_EXIT, POCL_KERNEL_CACHE="0")
    assert process.returncode == 0, process.stderr

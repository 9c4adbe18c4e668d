"""The suite of start-up times, each taken in a new process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

from xscan.bench.cases import Case
from xscan.bench.devices import Device

# xscan's own, PoCL's, that of NVRTC and NVIDIA's drivers, and PyOpenCL's.
_CACHES = "XSCAN_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"
_SCRIPT = """
import time
import numpy as np
{prepare}
start = time.perf_counter()
{timed}
elapsed = time.perf_counter() - start
assert {correct}, "wrong result"
print(elapsed)
"""
_PREPARE = """
import xscan
{library}
def ones(*shape, dtype="float32", times=1):
    return put(np.full(shape, times, dtype))
{operands}
"""
# Arrays are made without xscan, so that loading its backend counts towards the first call.
_LIBRARIES = {
    "numpy": "put = np.asarray",
    "cuda": "from cupy import asarray as put",
    "opencl": "import pyopencl as cl, pyopencl.array\n"
    "devices = (device for each in cl.get_platforms() for device in each.get_devices())\n"
    "device = next(device for device in devices if {model!r}.startswith(device.name))\n"
    "queue = cl.CommandQueue(cl.Context([device]))\n"
    "put = lambda x: cl.array.to_device(queue, x)",
}
# The operands, the call, and its last output.
_FIRST_CALLS = {
    "cumsum": ("x = ones(1 << 20)", "xscan.cumulative_sum(x)", 1 << 20),
    "ssd": (
        "x, B = ones(1, 2048, 24, 64, dtype={half!r}), ones(1, 2048, 1, 128, dtype={half!r})\n"
        "dt, A = ones(1, 2048, 24), ones(24, times=-99)",
        "xscan.ssd(x, dt, A, B, B).y",
        128,
    ),
}


def cases(device: Device, full: bool) -> Iterator[Case]:
    """The import, beyond NumPy's, and first calls with an empty kernel cache and a filled one."""
    script = _SCRIPT.format(prepare="", timed="import xscan", correct="xscan.ssd")
    yield _case("import", "xscan", script, runs=2)
    half = "float16" if device.name == "cuda" else "float32"
    library = _LIBRARIES[device.name].format(model=device.model)
    for name, (operands, call, last) in _FIRST_CALLS.items():
        script = _SCRIPT.format(
            prepare=_PREPARE.format(library=library, operands=operands.format(half=half)),
            timed=f"y = {call}" + ("" if device.name == "numpy" else ".get()"),
            correct=f"abs(float(y.flat[-1]) / {last} - 1) < 1e-3",
        )
        yield _case(name, "first call, empty cache", script, runs=1)
        yield _case(name, "first call, warm cache", script, runs=2)


_CASE_SCRIPT = """
from {module} import {name}
from xscan.bench.devices import DEVICES
from xscan.bench.runner import first_seconds
device = DEVICES[{backend!r}]()
print(first_seconds(device, {name}(device)))
"""


def first_call(device: Device, make: Callable[[Device], Case]) -> Case:
    """Return the first call of a case with an empty cache. `make` must be importable."""
    script = _CASE_SCRIPT.format(module=make.__module__, name=make.__name__, backend=device.name)
    return _case(make(device).function, "first call, empty cache", script, runs=1)


def _case(function: str, label: str, script: str, runs: int) -> Case:
    return Case(
        function=function,
        label=label,
        inputs=list,
        calls={"xscan": lambda: partial(_last_of, runs, script)},
        expect=lambda: lambda seconds, fetch: 0.0,  # The script checks its own result.
        memory_bound=False,
        exclusive=True,
        times_itself=True,
    )


def _last_of(runs: int, script: str) -> float:
    """Run a script, from empty caches at first, and return the time that it last printed."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(_CACHES, folder)
        for _ in range(runs):
            command = [sys.executable, "-c", script]
            done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return float(done.stdout.split()[-1])

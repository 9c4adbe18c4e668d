"""Compiling a plan's kernels, and reading the assembler's report on them."""

import pytest

from xscan_cuda import compiler


def compile_all(kernels, device):
    """Return the compiler's log for each kernel."""
    pytest.importorskip("cuda.bindings.nvrtc")
    target = compiler.target_for(device.architecture)
    assert target.startswith("sm_")
    logs = []
    for kernel in kernels:
        assert kernel.shared_bytes <= device.shared_bytes
        module, log = compiler.compile_source(kernel.source, target, ("--ptxas-options=-v",))
        assert kernel.name.encode() in module
        assert "before its value is set" not in log
        logs.append(log)
    return logs


def assert_fits_registers(log):
    """Check a forward kernel that has no register to spare."""
    fits = " 0 bytes spill stores" in log
    if not fits and tuple(map(int, compiler.version().split("."))) < (12, 8):
        pytest.xfail("NVRTC spills a few registers before 12.8, as the performance page says")
    assert fits

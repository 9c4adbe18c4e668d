import pytest

import xscan
from xscan import dispatch
from xscan.conformance.target import Target
from xscan.frontend import calls
from xscan.operators import c, outlining
from xscan_cuda import runtime
from xscan_cuda.fold import regimes


@pytest.fixture
def cuda():
    if "cuda" not in xscan.available_backends():
        pytest.skip("needs a GPU")
    return Target(dispatch.load("cuda"), lambda function: None)


@pytest.fixture
def pretend(cuda, monkeypatch):
    """Return a function that makes plans see a lesser GPU, or one of another size."""

    def change(**changes):
        real = runtime.device(0)
        if changes.get("architecture", 80) > real.architecture:
            pytest.skip("needs a newer GPU")
        if changes.get("architecture") != 75 and real.shared_bytes < 160 * 1024:
            pytest.skip("needs more shared memory")
        monkeypatch.setattr(runtime, "device", lambda ordinal: real._replace(**changes))
        calls._prepare.cache_clear()

    yield change
    calls._prepare.cache_clear()


@pytest.fixture
def few_strips(monkeypatch):
    """Let a small array have columns enough for blocks to walk down them."""
    monkeypatch.setattr(regimes, "FEWEST_STRIPS", 4)
    monkeypatch.setattr(regimes, "HOST_BOUND_COLUMNS", 0)


@pytest.fixture
def short_parts(monkeypatch):
    """Make even a small operator's functions be cut into parts."""
    monkeypatch.setattr(outlining, "_LONGEST", 8)
    monkeypatch.setattr(outlining, "_PART", 30)
    monkeypatch.setattr(c, "print_operator", c.print_operator.__wrapped__)

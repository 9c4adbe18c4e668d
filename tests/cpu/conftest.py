import pytest

from xscan.frontend import calls
from xscan_numpy import compiler, entry


@pytest.fixture
def forget_plans():
    """Keep no plan or kernel from before the test, nor for after it."""

    def forget(plans=True):
        entry.compiled.cache_clear()
        if plans:
            calls._prepare.cache_clear()

    forget()
    yield forget
    forget()


@pytest.fixture
def plain_processor(monkeypatch, forget_plans):
    """Compile for a processor with narrow vectors, no masks, no FMA and no half types."""
    plain = compiler.target()._replace(cpu="generic", features="")
    monkeypatch.setattr(compiler, "target", lambda: plain)


@pytest.fixture(params=["host", "generic"])
def each_processor(request):
    if request.param == "generic":
        request.getfixturevalue("plain_processor")

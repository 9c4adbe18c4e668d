import pytest

from xscan_numpy import compiler


@pytest.fixture
def plain_processor(monkeypatch):
    """Compile for a processor with narrow vectors, no masks and no half types."""
    plain = compiler.target()._replace(cpu="generic", features="")
    monkeypatch.setattr(compiler, "target", lambda: plain)


@pytest.fixture(params=["host", "generic"])
def each_processor(request):
    if request.param == "generic":
        request.getfixturevalue("plain_processor")

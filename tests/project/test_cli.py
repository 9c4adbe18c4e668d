"""The `xscan` command, and what it says when something is not installed."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import xscan
from xscan import cli, dispatch


def without(modules, *arguments):
    """Run the command in a new process that cannot import some modules."""
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({modules!r}));"
        "runpy.run_module('xscan', run_name='__main__')"
    )
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def sections(output):
    return {section.partition(":")[0]: section for section in output.split("\n\n")[1:]}


def test_info_agrees_with_available_backends(capsys):
    assert cli.main(["info"]) == 0
    listed = sections(capsys.readouterr().out)
    available = [name for name, text in listed.items() if text.startswith(f"{name}: available")]
    assert available == xscan.available_backends()
    assert "llvmlite" in listed["numpy"].lower()


def test_info_says_what_to_install():
    done = without(["cupy", "pyopencl", "array_api_strict"], "info")
    assert done.returncode == 0, done.stderr
    listed = sections(done.stdout)
    for name, extra in {"cuda": "cuda13", "opencl": "opencl", "portable": "portable"}.items():
        status, reason = listed[name].split("\n", 1)
        assert status == f"{name}: missing"
        assert "install" in reason
        assert extra in reason


def test_info_explains_a_plugin_of_another_protocol(monkeypatch, capsys):
    point = SimpleNamespace(load=lambda: SimpleNamespace(protocol=0))
    monkeypatch.setattr(dispatch, "_entry_points", lambda: {"old": point})
    assert cli.main(["info"]) == 0
    assert "protocol 0" in sections(capsys.readouterr().out)["old"]


def test_a_backend_with_no_device_is_missing_for_all(monkeypatch, capsys):
    monkeypatch.setattr(type(dispatch.load("portable")), "devices", lambda self: [])
    assert cli.main(["info"]) == 0
    assert sections(capsys.readouterr().out)["portable"].startswith("portable: missing")
    assert "portable" not in xscan.available_backends()


def test_conformance_says_what_to_install():
    done = without(["pytest"], "conformance", "--backend", "numpy")
    assert done.returncode == 2
    assert "pip install pytest" in done.stderr


def test_conformance_fails_if_the_backend_cannot_run():
    done = without(["pyopencl"], "conformance", "--backend", "opencl")
    assert done.returncode != 0
    assert "'opencl' cannot run" in done.stderr


@pytest.mark.parametrize("arguments", [[], ["infos"], ["info", "-x"], ["bench", "-x"]], ids=str)
def test_bad_arguments(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(arguments)
    assert stop.value.code == 2
    assert "usage: xscan" in capsys.readouterr().err

"""xscan and a plugin, installed by pip and used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("hatchling")

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "xscan", *sorted((ROOT / "backends").glob("xscan_*"))]


def pip(*arguments):
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)


def run(site, *command):
    """Run a command in an empty folder, with the packages of `site` first on the path."""
    elsewhere = site.parent / "elsewhere"
    elsewhere.mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=elsewhere, env=environment, capture_output=True, text=True)
    assert not list(elsewhere.iterdir())
    return done.returncode, done.stdout + done.stderr


def xscan(site, *arguments):
    return run(site, sys.executable, site / "bin" / "xscan", *arguments)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds xscan, from a built wheel, and the toy backend."""
    folder = tmp_path_factory.mktemp("installed")
    pip("wheel", ROOT, "--wheel-dir", folder)
    pip("install", *folder.glob("*.whl"), ROOT / "tests/toy_backend", "--target", folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_file(site):
    for package in PACKAGES:
        assert (site / package.name / "py.typed").exists()
        for path in package.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                assert (site / path.relative_to(package.parent)).exists()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_installing_from_git(tmp_path):
    site = tmp_path / "site"
    pip("install", f"git+{ROOT.as_uri()}", "--target", site)
    code = "import xscan, xscan_numpy; print(xscan.cumulative_sum([1, 2, 3]), xscan_numpy.__file__)"
    status, output = run(site, sys.executable, "-c", code)
    assert status == 0, output
    assert output.startswith(f"[1 3 6] {site}")


def test_info_finds_the_plugin(site):
    status, output = xscan(site, "info")
    assert status == 0, output
    assert "toy: available\n  device    a Python loop" in output


def test_the_plugin_passes(site):
    chosen = "test_scans or test_dispatch or test_several_axes or test_no_dimensions"
    status, output = xscan(site, "conformance", "--backend", "toy", "-k", chosen)
    assert status == 0, output
    assert re.search(r"^cumulative_sum +\d+ passed$", output, re.MULTILINE)


def test_the_plugin_gets_layers_for_nothing(site):
    chosen = "test_layer_steps and not test_sizes or test_packed_sequences_do_not_leak"
    status, output = xscan(site, "conformance", "--backend", "toy", "-k", chosen)
    assert status == 0, output
    assert re.search(r"^ssd_step +\d+ passed$", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "chosen", "function"),
    [
        (
            "arrayapi/tree.py",
            "combine(part(state, 0, -1, 2), part(state, 1, None, 2))",
            "combine(part(state, 1, None, 2), part(state, 0, -1, 2))",
            "test_operators and test_directions",
            "associative_scan",
        ),
        (
            "layers/chunkwise.py",
            "carried + added",
            "added",
            "test_ssd_cases and between_chunks",
            "ssd",
        ),
    ],
    ids=["operands swapped", "state dropped"],
)
def test_the_suite_fails_a_broken_kernel(site, tmp_path, file, right, wrong, chosen, function):
    broken = shutil.copytree(site, tmp_path / "site")
    kernel = broken / "xscan" / file
    assert right in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(right, wrong))
    status, output = xscan(broken, "conformance", "--backend", "portable", "-k", chosen)
    assert status == 1
    assert re.search(rf"^{function} +\d+ of \d+ FAILED$", output, re.MULTILINE)


def test_a_backend_that_is_missing_fails_the_run(site):
    status, output = xscan(site, "conformance", "--backend", "absent")
    assert status != 0
    assert "'absent' cannot run" in output

"""Programs written against the release keep working: those of its manual run unchanged."""

import shutil
import subprocess

import pytest

from tests.docs.test_manual import BLOCK, ROOT, run_blocks, run_example

RELEASE = "1585ce1917a5916a45a8f9e6c1c7c70154710c0e"
PAGES = ["contract", "index", "large-data", "mamba-ssm", "migrating", "operators", "scans", "ssd"]
PAGES += ["torch-and-jax"]
EXAMPLES = ["box_blur", "discounted_returns", "hmm_forward", "mamba2_decode", "top_p_sampling"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Return a function that takes a file of the release out of the history."""
    monkeypatch.chdir(tmp_path)

    def fetch(path):
        command = ["git", "-C", ROOT, "show", f"{RELEASE}:{path}"]
        if (
            not shutil.which("git")
            or (done := subprocess.run(command, capture_output=True)).returncode
        ):
            pytest.skip("needs a clone with its history")
        file = tmp_path / path.rpartition("/")[2]
        file.write_bytes(done.stdout)
        return file

    return fetch


@pytest.mark.parametrize("path", ["README.md", *(f"docs/{page}.md" for page in PAGES)])
def test_a_pages_code_runs(released, path):
    page = released(path)
    assert BLOCK.search(page.read_text())
    run_blocks(page)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_passes_its_own_check(released, name, monkeypatch, capsys):
    run_example(released(f"docs/examples/{name}.py"), "numpy", monkeypatch, capsys)

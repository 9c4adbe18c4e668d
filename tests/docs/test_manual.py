"""The manual builds, its code runs, and its tables are true."""

import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import xscan
from xscan.conformance import catalogue, samples
from xscan.conformance.layers import LAYERS

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
BLOCK = re.compile(r"^(?:<!-- needs (\w+) -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *DOCS.glob("*.md")] if BLOCK.search(page.read_text())
]
EXAMPLES = [path for path in DOCS.glob("examples/*.py") if "sys.argv" in path.read_text()]
OPTIONAL = ("dask", "jax", "matplotlib", "pandas", "scipy", "skimage", "torch", "transformers")
OPTIONAL += ("xarray",)


def skip_without_its_libraries(code):
    for library in OPTIONAL:
        if re.search(rf"^(import|from) {library}\b", code, re.MULTILINE) and not find_spec(library):
            pytest.skip(f"needs {library}")


def test_it_builds_in_strict_mode(tmp_path):
    pytest.importorskip("mkdocstrings")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    reference = (tmp_path / "api/index.html").read_text()
    assert [name for name in xscan.__all__ if f'id="xscan.{name}"' not in reference] == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_its_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(page)


def run_blocks(page):
    """A page's blocks share their names. One under `<!-- needs cuda -->` runs only with that."""
    text, names = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        backend, code = block.groups()
        if backend is None or backend in xscan.available_backends():
            skip_without_its_libraries(code)
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_before + code, page, "exec"), names)


@pytest.mark.parametrize("example", sorted(EXAMPLES), ids=lambda path: path.stem)
def test_an_example_passes_its_own_check(example, target, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example(example, target.name, monkeypatch, capsys)


def run_example(example, backend, monkeypatch, capsys):
    skip_without_its_libraries(example.read_text())
    monkeypatch.setattr(sys, "argv", [str(example), backend])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.startswith(f"{backend}: ")


def test_the_kalman_filter_is_fitted_by_gradient(monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(DOCS / "examples")
    runpy.run_path(str(DOCS / "examples/kalman_fit.py"))
    assert "is fitted as 0.247" in capsys.readouterr().out


def test_the_table_of_layers_is_true():
    table = (DOCS / "support.md").read_text().partition("## Layers")[2].replace("`", "")
    table = next(block for block in table.split("\n\n") if block.startswith("| Kernels for"))
    header, *rows = (line[2:-2].split(" | ") for line in table.splitlines() if " | " in line)
    endings = {"forward": ("", "_step"), "backward": ("_backward",)}
    for column, backend in enumerate(header[1:], 1):
        promised = {
            name + ending
            for row in rows
            for name in row[0].split(", ")
            for word in row[column].split(", ")
            for ending in endings[word]
        }
        planned = pytest.importorskip(f"xscan_{backend}").kernels.layers
        assert promised == {name.replace("_whole", "") for name in planned}


def test_the_table_of_dtypes_is_true(target):
    sets = {"float": samples.FLOATS, "real": samples.REALS, "all": samples.REALS + samples.COMPLEX}
    lines = (DOCS / "support.md").read_text().replace("`", "").splitlines()
    header, *rows = (line[2:].split(" | ") for line in lines if line.count(" | ") == 5)
    if target.name not in header:
        pytest.skip("not a built-in backend")
    promised = {name: row[header.index(target.name)] for row in rows for name in row[0].split(", ")}

    layers = {layer.name + end: layer for layer in LAYERS for end in ("", "_step")}

    def takes(function, dtype):
        x = np.ones(2, dtype)
        operands, options = {"linear_recurrence": [x, x]}.get(function, [x]), {}
        if function.startswith("associative"):
            operands = [lambda earlier, later: later, x]
        elif function == "map":
            operands = [lambda element: element, x]
        elif layer := layers.get(function):
            arguments = layer.sample(L=1)
            if function != layer.name:
                arguments = layer.tokens(arguments, 0) | {"state": layer.states(arguments, 2)}
            arguments[layer.narrow[0]] = arguments[layer.narrow[0]].astype(dtype)
            operands, options = layer.positional(arguments)
        try:
            return target.explain(function, *target.put(tuple(operands)), **target.put(options))
        except TypeError:
            return False

    assert promised.keys() == catalogue.BUILT_IN.keys() | catalogue.OTHERS.keys() | layers.keys()
    for function, name in promised.items():
        taken = {dtype for dtype in target.traits.dtypes if takes(function, dtype)}
        assert taken == target.traits.dtypes & set(sets[name]), function

"""What holds of every public name: a declaration, test cases, an example, and a type."""

import doctest
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xscan
from tests.interop.cases import CASES, PUBLIC
from xscan.layers.layer import declare

ROOT = Path(__file__).parents[2]
FUNCTIONS = {
    f"{module.__name__}.{name}": function
    for module in (xscan, xscan.math)
    for name in module.__all__
    if callable(function := getattr(module, name)) and not isinstance(function, type)
}

USER_CODE = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import xscan


class Tensor:
    shape: tuple[int, ...]
    dtype: object


def use(x: Tensor, host: NDArray[np.float32]) -> None:
    assert_type(xscan.cumulative_sum(x, axis=0, initial=1.0, out=x), Tensor)
    assert_type(xscan.logsumexp(host), NDArray[np.float32])
    assert_type(xscan.max([1, 2]), NDArray[Any])
    assert_type(xscan.linear_recurrence(0.5, x), Tensor)
    assert_type(xscan.associative_scan(lambda a, b: a + b, (x, x)), tuple[Tensor, Tensor])
    assert_type(xscan.ssd(x, x, None, x, x, log_decay=x).state, Tensor)
    result: xscan.SSDResult[Tensor] = xscan.ssd_step(x, x, x, x, x, state=x)
    xscan.sum(result.y).no_such_method()  # type: ignore[attr-defined]
    xscan.sum(x, axis="rows")  # type: ignore[arg-type]
"""


def test_every_function_that_computes_is_declared_and_has_a_case():
    others = {"asarray", "available_backends", "backend_of", "explain"}
    computing = {name for name in xscan.__all__ if f"xscan.{name}" in FUNCTIONS} - others
    assert computing == PUBLIC.keys() == {case.covers for case in CASES}


@pytest.mark.parametrize("name", ["xscan", *FUNCTIONS])
def test_its_docstring_has_an_example_that_runs(name):
    text, names = FUNCTIONS.get(name, xscan).__doc__, {"np": np, "xscan": xscan}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted
    assert not failed


def test_help_names_everything():
    words = set(xscan.__doc__.replace(",", " ").replace(".", " ").split())
    assert set(xscan.__all__) - words == {"SSDResult"}


def test_a_type_checker_sees_the_inputs_type(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("change", "word"),
    [({"optional": ["gian"]}, "gian"), ({"state": "N"}, "N"), ({"operands": {"x": "L E"}}, "b L")],
)
def test_a_layers_declaration_is_checked(change, word):
    right = {"operands": {"x": "b L E"}, "y": "x", "state": "E", "heads": "E", "form": None}
    with pytest.raises(ValueError, match=word):
        declare("wrong", **right | change)

"""The page on user operators teaches operators that are associative, and options that exist."""

import inspect
import re
from itertools import product

import numpy as np
import pytest

import xscan
from tests.docs.test_manual import BLOCK, DOCS

PAGE = (DOCS / "operators.md").read_text()
AWKWARD = [np.nan, -np.inf, 1.0, 2.0, np.inf]


@pytest.fixture(scope="module")
def defined():
    names = {}
    for _, code in BLOCK.findall(PAGE):
        exec(code, names)
        if "best_so_far" in names:
            break
    return names


@pytest.mark.parametrize(("name", "numbered"), [("fill_forward", False), ("best_so_far", True)])
def test_its_operators_are_associative(defined, name, numbered):
    fn, triples = defined[name], np.array(list(product(AWKWARD, repeat=3))).T
    a, b, c = ((x, np.full(x.shape, i)) if numbered else x for i, x in enumerate(triples))
    np.testing.assert_array_equal(fn(fn(a, b), c), fn(a, fn(b, c)))


@pytest.mark.parametrize("name", ["associative_scan", "associative_reduce", "map"])
def test_its_options_are_the_functions(name):
    (row,) = re.findall(rf"^\| `{name}` \|(.*)", PAGE, re.MULTILINE)
    parameters = inspect.signature(getattr(xscan, name)).parameters.values()
    options = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert set(re.findall(r"`(\w+)`", row)) == options

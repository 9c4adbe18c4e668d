"""The functions of the Array API standard, beside its reference implementation."""

import inspect
import itertools

import numpy as np
import pytest

import xscan

xp = pytest.importorskip("array_api_strict")

pytestmark = pytest.mark.parametrize(
    "name",
    ["cumulative_sum", "cumulative_prod", "sum", "prod", "max", "min", "argmax", "argmin", "mean"],
)


def test_the_signature_extends_the_standards(name):
    ours = dict(inspect.signature(getattr(xscan, name)).parameters)
    for theirs in inspect.signature(getattr(xp, name)).parameters.values():
        own = ours.pop(theirs.name)
        assert (own.kind, own.default) == (theirs.kind, theirs.default)
    assert all(extra.kind is extra.KEYWORD_ONLY for extra in ours.values())


def test_types_shapes_and_values_are_the_standards(name):
    adds = name.endswith(("sum", "prod"))
    kinds = {"mean": "real floating"}.get(
        name, "numeric" if adds else ("integral", "real floating")
    )
    dtypes = xp.__array_namespace_info__().dtypes(kind=kinds).values()
    flag = "include_initial" if name.startswith("cumulative") else "keepdims"
    for dtype, axis, flagged in itertools.product(dtypes, [0, -1], [False, True]):
        x = xp.asarray([[3, 1, 100], [2, 7, 100]], dtype=dtype)
        wider = [{"dtype": to} for to in dtypes if adds and flagged and xp.can_cast(dtype, to)]
        for options in [{}, *wider]:
            options |= {"axis": axis, flag: flagged}
            ours, theirs = getattr(xscan, name)(x, **options), getattr(xp, name)(x, **options)
            np.testing.assert_array_equal(np.from_dlpack(ours), np.from_dlpack(theirs), strict=True)

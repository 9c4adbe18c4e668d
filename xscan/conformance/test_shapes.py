"""Shapes and strides at the edge of what an array can be."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal


def test_forty_axes(target):
    x = samples.values((2, 3, 4), "int32") % 5
    shape, flat = (2, *[1] * 37, 3, 4), x.astype(np.float32)
    deep = flat.reshape(shape)
    calls = [
        ("cumulative_sum", [deep], {"axis": -2}, flat.cumsum(1)),
        ("sum", [deep], {"axis": (0, 39)}, flat.sum((0, 2))),
        ("argmax", [deep], {"axis": 0}, flat.argmax(0)),
        ("linear_recurrence", [np.ones(4, np.float32), deep], {"axis": 0}, flat.cumsum(0)),
        ("associative_scan", [lambda a, b: a + b, deep], {"axis": -1}, flat.cumsum(2)),
        ("associative_reduce", [lambda a, b: a + b, deep], {"axis": -1}, flat.sum(2)),
    ]
    for function, arguments, options, expected in calls:
        found = target.run(function, *arguments, **options)
        assert found.ndim >= 38
        assert_equal(found.reshape(expected.shape), expected, found.dtype)


@pytest.mark.parametrize(
    ("strides", "overlaps"),
    [((0, 8), True), ((8, 8), True), ((16, 32), True), ((64, 4), True), ((16, 24), False)],
    ids=str,
)
def test_an_out_may_interleave_but_not_overlap(target, strides, overlaps):
    if target.name not in ("numpy", "portable"):
        pytest.skip("only arrays on the host can be given any strides")
    out = np.lib.stride_tricks.as_strided(np.zeros(32), (3, 2), strides)
    x, own = target.put(np.ones((3, 2))), target.backend.asarray(out)
    if target.backend.peek(own) is None:
        pytest.skip("the library hides these strides")
    if overlaps:
        with pytest.raises(ValueError, match="out overlaps itself"):
            target.call("cumulative_sum", x, axis=0, out=own)
        assert not out.any()
    else:
        target.call("cumulative_sum", x, axis=0, out=own)
        assert_equal(out, [[1, 1], [2, 2], [3, 3]], "float64")

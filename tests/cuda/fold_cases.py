"""A small call for each schedule of the CUDA scan, reduce, map and group engines."""

from typing import Any, NamedTuple

import numpy as np

from tests.cuda.fold_problems import Products
from tests.cuda.group_cases import GROUP_CASES
from xscan.conformance import checks, reference, samples
from xscan.conformance.layouts import DENSE, LAYOUTS, Layout, Placed


class Case(NamedTuple):
    function: str
    shape: tuple[int, ...]
    axis: Any
    schedule: str
    """A part of what `explain` says on an H100."""
    dtype: str = "float32"
    layout: Layout = DENSE
    options: tuple[str, ...] = ()

    def arguments(self):
        options = {"axis": self.axis}
        for name in self.options:
            if name == "segment_ids":
                options[name] = samples.segments((self.shape[self.axis],), mean=300)
            elif name == "initial":
                lines = tuple(np.delete(self.shape, self.axis))
                users = self.function.startswith("associative")
                options[name] = samples.maps(lines, 1) if users else samples.values(lines)
            else:
                options[name] = True
        if self.function.startswith("associative"):
            values = samples.maps(self.shape)
        elif self.function == "linear_recurrence":
            values = samples.decays(self.shape, self.dtype), samples.values(self.shape, self.dtype)
        else:
            values = (samples.suited(self.function, self.shape, self.dtype),)
        return tuple(Placed(each, self.layout) for each in values), options

    def check(self, target):
        arrays, options = self.arguments()
        if self.function.startswith("associative"):
            checks.check_order(target, self.function, arrays, **options)
        elif self.function == "linear_recurrence":
            checks.check_recurrence(target, *arrays, **options)
        else:
            checks.check(target, self.function, *arrays, **options)

    def explain(self, target):
        arrays, options = self.arguments()
        if self.function.startswith("associative"):
            arrays, options = (reference.compose, arrays), {"identity": (1, 0), **options}
        return target.explain(self.function, *target.put(arrays), **target.put(options))


OFFSET, REVERSED, STRIDED = (LAYOUTS[name] for name in ("offset", "reversed", "strided"))
MANY_AXES, ZIGZAG = (1,) * 23 + (2,) * 17, Layout(steps=(1, -1))
SEEDED = ("initial", "segment_ids", "exclusive")

CASES = {
    "small rows": Case("cumulative_sum", (9, 20), 1, "128 x 32 steps x 1"),
    "small line": Case("cumulative_max", (20_000,), 0, "4096 steps x 1, joined"),
    "rows within a run": Case("cumulative_sum", (30001, 3), 1, "1024 x 4 steps", options=SEEDED),
    "rows within a warp": Case("cumulative_logsumexp", (700, 100), 1, "64 x 128 steps"),
    "rows within a block": Case("cumulative_prod", (40, 3000), 1, "2 x 4096 steps", layout=OFFSET),
    "rows in a double tile": Case("linear_recurrence", (12, 8192), 1, "1 x 8192 steps x 1"),
    "a ragged long row": Case("cumulative_sum", (300_001,), 0, "8192 steps x 1, joined"),
    "a mirrored long row": Case("cumulative_sum", (70_000,), 0, "joined", "bfloat16", REVERSED),
    "a long row in order": Case("associative_scan", (2, 140_000), 1, "joined", options=SEEDED),
    "a wide state": Case("linear_recurrence", (70_000,), 0, "joined", "complex128"),
    "bytes": Case("cumulative_max", (3, 50_001), 1, "joined", "int8", options=("reverse",)),
    "short columns": Case("cumulative_sum", (3, 30_000), 0, "4 steps x 2048", options=SEEDED),
    "small planes": Case("cumulative_min", (3000, 5, 6), 1, "128 x 8 steps x 8"),
    "narrow columns": Case("associative_scan", (40_000, 3), 0, "x 4, joined"),
    "long columns": Case("cumulative_sum", (17_000, 36), 0, "x 20, joined", options=SEEDED),
    "an odd table": Case(
        "linear_recurrence", (17_000, 19), 0, "x 19, joined", options=("reverse",)
    ),
    "a wide table": Case("cumulative_max", (16_400, 130), 0, "x 44, joined"),
    "unaligned columns": Case("cumulative_sum", (2100, 131), 0, "128 steps x 128, joined"),
    "long half columns": Case("cumulative_sum", (2400, 70), 0, "x 128, joined", "float16"),
    "ragged columns": Case("cumulative_max", (1030, 2080), 0, "128 steps x 128, joined"),
    "a nearly full table": Case("cumulative_sum", (16_400, 57), 0, "x 64, joined"),
    "further loops": Case("cumulative_sum", (5, 6, 300, 9), 2, "steps x 16", layout=STRIDED),
    "one more output": Case(
        "cumulative_sum", (5, 32768), 1, "joined", options=("include_initial",)
    ),
    "a whole row of a few": Case("cumulative_sum", (3, 10_000), 1, "3 tiles of 1 x 16384"),
    "whole narrow columns": Case("cumulative_max", (1100, 131), 0, "17 tiles of 1 x 2048 steps"),
    "widened rows": Case(
        "cumulative_sum", (3, 50_001), 1, "joined", "int8", options=("exclusive",)
    ),
    "widened short rows": Case("cumulative_sum", (9001, 16), 1, "16 steps", "int16", REVERSED),
    "a flat table": Case("cumulative_sum", (17_001, 37), 0, "x 37, joined", "float16"),
    "flat narrow columns": Case("logsumexp", (70_001, 2), 0, "x 2, joined", "bfloat16"),
    "skewed long rows": Case("logsumexp", (5, 50_257), 1, "16384 steps x 1, joined", "bfloat16"),
    "skewed short rows": Case("cumulative_max", (700, 101), 1, "128 steps", "int8", OFFSET),
    "skewed and widened": Case("cumulative_sum", (3, 40_001), 1, "joined", "int16", OFFSET),
    "a table in sectors": Case("cumulative_sum", (16_400, 72), 0, "x 24, joined"),
    "reduced long crosswise": Case(
        "argmax", (3000, 9, 3), 0, "8 x 256 steps x 4, joined", layout=OFFSET
    ),
    "crosswise": Case("cumulative_sum", (40, 901, 3), 0, "32 x 64 steps x 4", layout=OFFSET),
    "crosswise, reduced": Case("max", (100, 300, 4), 0, "x 128 steps x 4", "float16", OFFSET),
    "reduced short rows": Case("argmax", (30001, 3), 1, "1024 x 4 steps"),
    "a reduced long row": Case("logsumexp", (300_001,), 0, "8192 steps x 1, joined"),
    "reduced ragged rows": Case("argmax", (1030, 8201), 1, "2048 steps x 1; then"),
    "reduced columns": Case("sum", (17_000, 36), 0, "128 steps x 64, joined"),
    "reduced wide columns": Case("min", (8220, 255), 0, "128 steps x 64, joined"),
    "too many totals for one block": Case("sum", (120_000, 36), 0, "128 steps x 64; then"),
    "reduced planes": Case("prod", (3, 5, 2100, 7), 2, "x 8, joined", layout=STRIDED),
    "columns reduced in order": Case("associative_reduce", (40_000, 20), 0, "x 32, joined"),
    "reduced short columns": Case("max", (3, 30_000), 0, "4 steps x 4096", "float16"),
    "two reduced axes": Case("argmin", (300, 400), None, "; then", layout=STRIDED),
    "reduced in order": Case("associative_reduce", (40, 7, 300), (0, 2), "; then"),
    "matrices": Products("scan", 3, (70_002,), (0,), "2048 steps x 1, joined"),
    "matrices in reverse": Products("scan", 2, (70_000,), (0,), "joined", reverse=True),
    "columns of matrices": Products("scan", 3, (3000, 24), (0,), "x 8, joined", "uint16"),
    "columns of large matrices": Products("scan", 4, (33_000, 2), (0,), "x 2, joined", "uint64"),
    "reduced matrices": Products("reduce", 4, (2, 40_000), (1,), "joined"),
    "shifted rows": Products("emit", 1, (3, 24_577), (1,), "joined", reverse=True, shift=1),
    "shifted columns": Products("emit", 2, (2100, 36), (0,), "joined", shift=-1),
    "a heavy scan": Products("scan", 6, (3, 1001), (1,), "serial", layout=OFFSET),
    "a heavy gradient": Products("emit", 6, (700, 5), (0,), "serial", "uint64", shift=1),
    "one heavy run": Products("emit", 6, (5, 7), (0,), "7 serial", reverse=True, shift=-1),
    "a heavy reduction": Products("reduce", 6, (37, 3, 11), (0, 2), "serial"),
    "40 axes, scanned": Products("emit", 1, MANY_AXES, (39,), "serial", layout=ZIGZAG),
    "40 axes, reduced": Products("reduce", 1, MANY_AXES, tuple(range(0, 40, 2)), "serial"),
    "40 axes, mapped": Products("map", 1, MANY_AXES, tuple(range(0, 40, 2)), "blocks"),
    "a small map": Products("map", 2, (30, 7), (0,), "1 x 1 elements", layout=STRIDED),
    "a ragged map": Products("map", 1, (70_001,), (0,), "2 x 8 elements", "uint16"),
    "a map of odd rows": Products("map", 1, (700, 101), (0,), "4 x 1 elements"),
    "a map of matrices": Products("map", 3, (700, 100), (1,), "1 x 4 elements"),
    **GROUP_CASES,
}

STRIPS = {
    "seeded": Case("cumulative_sum", (2, 133, 2051), 1, "x 256, in turn", options=SEEDED[::2]),
    "reversed": Case("cumulative_max", (300, 2049), 0, "x 256, in turn", options=("reverse",)),
}
"""These reach their schedule under the fixture `few_strips`."""

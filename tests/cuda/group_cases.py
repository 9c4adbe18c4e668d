"""A small call for each schedule of CUDA's groups and windows, on integer matrices."""

from typing import NamedTuple

import numpy as np

from xscan import Labels, Offsets, Window
from xscan.conformance.checks import assert_equal
from xscan.conformance.layouts import DENSE, LAYOUTS, Layout, Placed


class Grouped(NamedTuple):
    kind: str
    """`labels`, `window` or `offsets`; `crowded` offsets are mostly equal, and `late` half zero."""
    size: int
    """The number of groups, or of elements in a window."""
    shape: tuple[int, ...]
    axis: int
    schedule: str
    """A part of what `explain` says on an H100."""
    side: int = 2
    layout: Layout = DENSE
    scans: bool = False
    """If so, in reverse."""

    def operands(self):
        random, length = np.random.default_rng(0), self.shape[self.axis]
        x = random.integers(0, 100, (*self.shape, self.side, self.side))
        x = (2 * x + np.eye(self.side, dtype=int)).astype("uint32")  # Invertible.
        if self.kind == "labels":
            return x, random.integers(-1, self.size + 1, length)
        offsets = random.integers(3, length - 3, self.size + 1)
        if self.kind == "crowded":
            offsets[::2], offsets[1::4] = length // 2, offsets[1::4] // 1024 * 1024
        if self.kind == "late":
            offsets[::2] = 0
        return x, np.sort(offsets)

    def call(self, target):
        x, index = self.operands()
        by = {
            "labels": lambda: Labels(target.put(index), self.size),
            "window": lambda: Window(self.size, center=True),
        }.get(self.kind, lambda: Offsets(target.put(index)))()
        options = {"reverse": True} if self.scans else {"identity": np.eye(self.side, dtype="u4")}
        function = "associative_scan" if self.scans else "associative_reduce"
        arguments = function, np.matmul, target.put(Placed(x, self.layout))
        return arguments, {"axis": self.axis, "by": by, "element_ndim": 2, **options}

    def expected(self):
        x, index = self.operands()
        x = np.moveaxis(x, self.axis, 0)
        positions = np.arange(len(x))
        if self.kind == "window":
            ends = positions + 1 + (self.size - 1) // 2
            return products(x, np.maximum(ends - self.size, 0), np.minimum(ends, len(x)))
        labels = index if self.kind == "labels" else np.searchsorted(index, positions, "right") - 1
        order = np.argsort(labels, kind="stable")
        if not self.scans:
            bounds = np.searchsorted(labels[order], np.arange(self.size + 1))
            return products(x[order], bounds[:-1], bounds[1:])
        order = order[::-1]
        falling = -labels[order]
        is_stray = (falling > 0) | (falling <= -self.size)
        starts = np.where(is_stray, positions, np.searchsorted(falling, falling))
        return products(x[order], starts, positions + 1)[np.argsort(order)]

    def check(self, target):
        arguments, options = self.call(target)
        y = target.get(target.call(*arguments, **options))
        assert_equal(np.moveaxis(y, self.axis, 0), self.expected())

    def explain(self, target):
        arguments, options = self.call(target)
        return target.explain(*arguments, **options)


def products(x, starts, ends):
    """Return the product of each range, from those of ranges whose lengths are powers of two."""
    eye = np.eye(x.shape[-1], dtype=x.dtype)
    result = np.broadcast_to(eye, (len(starts), *x.shape[1:])).copy()
    starts, lengths, power = starts.copy(), ends - starts, 1
    while power <= lengths.max():
        taken = lengths & power != 0
        result[taken] = result[taken] @ x[starts[taken]]
        starts[taken] += power
        x, power = x[:-power] @ x[power:], 2 * power
    return result


REVERSED = LAYOUTS["reversed"]

GROUP_CASES = {
    "short groups": Grouped("offsets", 9000, (70_001,), 0, "4096 steps x 1"),
    "long groups": Grouped("offsets", 3, (70_001,), 0, "4096 steps x 1"),
    "empty groups": Grouped("crowded", 20_000, (70_001,), 0, "4096 steps x 1"),
    "empty groups in front": Grouped("late", 40, (70_001,), 0, "4096 steps x 1"),
    "groups down columns": Grouped("offsets", 40, (3000, 24), 0, "512 steps x 8"),
    "groups of short rows": Grouped("offsets", 5, (3000, 30), 1, "256 x 32 steps", side=1),
    "heavy groups": Grouped("offsets", 30, (2, 500), 1, "serial", side=6),
    "a scan by offsets": Grouped("crowded", 40, (70_001,), 0, "joined", scans=True),
    "sorted values": Grouped("labels", 700, (20_000,), 0, "2 x 5 bits", 1, REVERSED),
    "sorted positions": Grouped("labels", 70_000, (9000, 2), 0, "3 x 6 bits"),
    "a scan by labels": Grouped("labels", 5, (2, 9000), 1, "1 x 3 bits", scans=True),
    "short windows": Grouped("window", 37, (70_001,), 0, "2048 steps x 1"),
    "windows of a tile and more": Grouped("window", 5000, (70_001,), 0, "long_windows in"),
    "windows of a tree of tiles": Grouped(
        "window", 73 * 2048 + 1, (200_001,), 0, "long_windows in"
    ),
    "windows down columns": Grouped("window", 100, (3000, 24), 0, "128 steps x 32", side=1),
    "windows down narrowed tiles": Grouped("window", 200, (3000, 24), 0, "256 steps x 16", side=1),
    "long windows down columns": Grouped("window", 1111, (3000, 24), 0, "long_windows in", side=1),
    "a tree down columns": Grouped("window", 11_111, (14_000, 9), 0, "256 steps x 8"),
}

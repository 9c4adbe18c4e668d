"""The host's side of tile.h."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xscan.contract import LayerProblem
from xscan.contract.rounding import ceil_div, round_up
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.layer import Layer, is_packed


class Shape(NamedTuple):
    """A layer's sizes, as tile.h names them."""

    length: int
    sequences: int
    heads: int
    channels: int
    size: int

    @classmethod
    def of(cls, problem: LayerProblem, heads: int, channels: int, size: int) -> "Shape":
        """Add the sizes that every layer has."""
        axes = dict(problem.axes)
        length, sequences = (1, axes["b"]) if problem.step else (axes["L"], axes["rows"])
        return cls(length, sequences, heads, channels, size)


class Tiling(NamedTuple):
    """The geometry of tile.h, which explains it."""

    width: int
    bands: int
    rows: int
    splits: int
    tokens: int

    def items(self, limits: Limits) -> int:
        """Return the size of a work-group."""
        return 1 if limits.cpu else self.bands * self.splits

    @property
    def channels(self) -> int:
        """How many a work-group has."""
        return self.bands * self.width

    def blocks(self, shape: Shape) -> int:
        """Return how many work-groups cover every channel once."""
        return shape.heads * ceil_div(shape.channels, self.channels)

    def padded(self, size: int) -> int:
        """Return the numbers that a row takes in local memory."""
        return size + round_up(self.width, 4)


def plan_tiles(
    problem: LayerProblem,
    limits: Limits,
    name: str,
    arranged: Mapping[str, str],
    shape: Shape,
    tiling: Tiling,
    integers: Sequence[int],
    reals: Sequence[float] = (),
    *,
    tiles: int | None = None,
    whole_quads: bool = True,
    file: str = "",
) -> Plan:
    """Plan a layer's one kernel, whose `OPTIONS` are `integers` and `reals`.

    Each block of channels gets a work-group for each sequence, or for each of some `tiles`.
    """
    integers = shape.length, dict(problem.axes)["rows"], is_packed(problem), *shape[2:], *integers
    layer = Layer(
        problem, limits, arranged, integers=integers, reals=reals, whole_quads=whole_quads
    )
    groups = tiling.blocks(shape) * (shape.sequences if tiles is None else tiles)
    constants = {name.upper(): value for name, value in tiling._asdict().items()}
    return layer.plan(
        file or f"{name}/{name}.cl",
        {**constants, "ITEMS": tiling.items(limits), "SIZE": 0 if limits.cpu else shape.size},
        {name: groups},
        f"{groups} work-groups of {tiling.items(limits)}, each with {tiling.channels} channels "
        f"of {tiling.tokens} tokens at a time",
    )

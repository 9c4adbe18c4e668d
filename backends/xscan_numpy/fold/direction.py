"""Which loop the vectors lie on: the densest that is long enough for them, or else the longest.

Across the lines an element costs one `combine`, and a move of its own if lines are not neighbours.
Along the axis it moves with its neighbours, but each line pays for joining the lanes.
"""

from collections.abc import Iterable, Sequence
from math import inf
from operator import mul

from xscan.contract import Geometry, Loop, ScanGeometry
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.fold.costs import is_costly_when_wide, is_trivial

FEWEST_LANES = 4
_SMALLEST_TILE = 32
"""A reduction with smaller ones spends longer finding them than it would gathering."""
_WIDTH_WITHOUT_MASKS = 16
"""Of a table whose rows end in a part of a vector, which is then moved lane by lane."""

# The shortest lines that are faster along the axis than gathered. Pairs: without AVX-512, and with.
_TRIVIAL_SCAN, _SCAN, _WHOLE_VECTORS = (20, 12), (128, 64), 8
_REDUCTION, _REDUCTION_IN_ORDER = 24, 256


def pitches(geometry: Geometry, loops: Iterable[Loop]) -> list[float]:
    """Return the largest step of an input or an output along each loop, in bytes."""
    sizes = _item_sizes(geometry)
    # A loop that only broadcasts is as good as a dense one, and no better.
    least = ITEMSIZE[geometry.operator.inputs[0]] if geometry.operator.inputs else 1
    return [
        max(least, *map(abs, map(mul, sizes, strides))) if size > 1 else inf
        for size, strides in loops
    ]


def densest(fills: Sequence[float], steps: Sequence[float]) -> tuple[bool, int]:
    """Return whether vectors lie across the lines, and which batch loop holds those.

    Args:
        fills: For the axis and then each batch loop, its size over the size that would do.
        steps: Their pitches.
    """
    ranks = [(-min(fill, 1), step) for fill, step in zip(fills, steps, strict=True)]
    best = ranks.index(min(ranks))
    return (True, best - 1) if best else (False, steps.index(min(steps[1:]), 1) - 1)


def for_folds(
    geometry: Geometry, axis: Loop, lanes: int, vector_bytes: int, steps: Sequence[float]
) -> tuple[bool, int]:
    """Likewise for a scan or a reduction."""
    operator, scans = geometry.operator, isinstance(geometry, ScanGeometry)
    trivial, has_masks = is_trivial(operator), vector_bytes > 32
    if not scans:
        length = _REDUCTION if operator.commutes else _REDUCTION_IN_ORDER
    elif axis.size % lanes == 0 and (trivial or is_costly_when_wide(operator)):
        length = _WHOLE_VECTORS
    else:
        length = (_TRIVIAL_SCAN if trivial else _SCAN)[has_masks]
    fills, least = [axis.size / length], 0 if scans else _SMALLEST_TILE / axis.size
    for loop in geometry.batch:
        narrow = loop.size < _WIDTH_WITHOUT_MASKS and loop.size not in (FEWEST_LANES, lanes)
        by_lane = narrow and trivial and not _can_mask(geometry, loop, has_masks)
        width = max(_WIDTH_WITHOUT_MASKS if by_lane else FEWEST_LANES, least)
        fills.append(loop.size / width if loop.size > 1 else 0)
    return densest(fills, steps)


def _can_mask(geometry: Geometry, loop: Loop, at_any_size: bool) -> bool:
    return all(
        size * stride == 0 or (abs(stride) == 1 and (at_any_size or size >= 4))
        for size, stride in zip(_item_sizes(geometry), loop.strides, strict=False)
    )


def _item_sizes(geometry: Geometry) -> list[int]:
    """Return those of the accessors that move with every element. A position has none."""
    operator = geometry.operator
    outputs = len(operator.finish.results) if isinstance(geometry, ScanGeometry) else 0
    moving = geometry.accessors[: len(operator.inputs) + outputs]
    return [ITEMSIZE[each.dtype] * (each.slot is not None) for each in moving]

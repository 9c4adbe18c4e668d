"""Which loop the vectors lie on: the densest that is long enough for them, or else the longest.

Across the lines an element costs one `combine`, and a move of its own if lines are not neighbours.
Along the axis it moves with its neighbours, but each line pays for joining the lanes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf
from operator import mul

from xscan.contract import Geometry, Loop, ScanGeometry
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.fold.costs import is_costly_when_wide, is_trivial, selects

FEWEST_LANES = 4
_SMALLEST_TILE = 32
"""A reduction with smaller ones spends longer finding them than it would gathering."""
_WIDTH_WITHOUT_MASKS = 16
"""Of a table whose rows end in a part of a vector, which is then moved lane by lane."""
_LONGEST = 4096
"""Of gathered lines, whose next vector's worth has to wait in the second cache."""
_WAYS, _WAY_BYTES = 8, 4096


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
    has_masks, trivial = vector_bytes > 32, is_trivial(geometry.operator)
    fills = [axis.size / _shortest_line(geometry, axis.size, lanes, has_masks)]
    least = 0 if isinstance(geometry, ScanGeometry) else _SMALLEST_TILE / axis.size
    for loop, step in zip(geometry.batch, steps[1:], strict=True):
        ragged = loop.size < _WIDTH_WITHOUT_MASKS and loop.size not in (FEWEST_LANES, lanes)
        slow = ragged and (trivial or step > steps[0]) and not _can_mask(geometry, loop, has_masks)
        width = max(_WIDTH_WITHOUT_MASKS if slow else FEWEST_LANES, least)
        fills.append(loop.size / width if loop.size > 1 else 0)
    return densest(fills, steps)


def _shortest_line(geometry: Geometry, length: int, lanes: int, has_masks: bool) -> int:
    """Return the length from which lines are faster along the axis than gathered."""
    operator = geometry.operator
    if not isinstance(geometry, ScanGeometry):
        return 24 if operator.commutes else 256
    whole = length % lanes == 0
    if is_trivial(operator):
        return 8 if whole else 12 if has_masks else 20
    if is_costly_when_wide(operator):
        return 8 if whole else 64
    if has_masks:  # Twice the lanes halve the cost along the axis, and not that of gathering.
        return 64
    many = [loop for loop in geometry.batch if loop.size >= 4 * lanes]
    if not (many and 128 <= length < _LONGEST) or _is_crowded(geometry, many[-1], lanes):
        return 128
    return 512 if selects(operator) else _LONGEST


def _is_crowded(geometry: Geometry, lines: Loop, lanes: int) -> bool:
    """Return whether the lanes could want more of one set of the first cache than it has."""
    steps = filter(None, map(mul, _item_sizes(geometry), lines.strides))
    sets = Counter(
        step * lane % _WAY_BYTES // CACHE_LINE for step in steps for lane in range(lanes)
    )
    return max(sets.values(), default=0) > _WAYS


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

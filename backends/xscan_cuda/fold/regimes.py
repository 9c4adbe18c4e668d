"""Chooses the tiles of a scan or a reduction, by the regime of its lines. Needs no device."""

from functools import partial
from math import gcd

from xscan.contract.rounding import ceil_div, power_above, power_below, round_up
from xscan_cuda.fold import cost, tiling
from xscan_cuda.fold.tiling import GOOD_ITEMS, MOST_ITEMS, THREADS, TILE_BYTES, Lines, Side, Tiling

LARGEST_TILE_BYTES, TABLE_BYTES = 80 * 1024, 108 * 1024
"""Two blocks then fit a multiprocessor of an H100."""
SECTOR_BYTES = 32
"""What memory moves at once. Two blocks that write parts of one sector slow each other."""
HOST_BOUND_ROWS, HOST_BOUND_COLUMNS = 1024, 256
"""So few tiles take the host longer than the GPU, and it pays most to need no scratch memory."""
FEW_WAVES = 2048
"""Tiles. With fewer, the time is mostly that of the first blocks and the last."""
FEWEST_STRIPS, LONGEST_STRIP = 384, 24
"""Blocks that each walk down a strip of columns, and the tiles of a strip."""
WIDEST_TABLE, TABLE_STEPS = 128, 256
"""A tile may span the rows of a table, if it can still have this many of them."""
FULL_COLUMNS, FULL_ROWS = 0.85, 0.95
"""Lines that fill their tiles less than this get shorter ones, since the last takes as long."""

_fit = partial(tiling.fit, by_runs=True)


def choose_tiling(lines: Lines, shared_bytes: int = 0) -> Tiling:
    """Fit a tile to the lines: as much of the axis as leaves memory accesses wide enough."""
    chosen, roomy = _fit(lines, TILE_BYTES), shared_bytes >= 6 * TILE_BYTES
    if roomy and (whole := _whole_lines(lines, chosen)):
        return whole
    if chosen.general:
        return chosen
    if lines.reduces:
        return _for_one_warp(lines, chosen) or _with_longer_runs(lines, chosen)
    if strips := _strips(lines, chosen):
        return strips
    size = _enlarged(lines, chosen) if roomy else (TILE_BYTES, THREADS)
    fit = partial(_fit, lines, size[0], threads=size[1])
    if not tiling.is_table(lines, chosen.inner.loop):
        if size[0] > TILE_BYTES and chosen.lanes > 1 and lines.state_words == 1:
            return _long_columns(lines, size[0])
        return _with_longer_runs(lines, chosen if size == (TILE_BYTES, THREADS) else fit())
    columns, leader = chosen.inner.loop.size, lines.leader
    in_sectors = leader.stride(lines.axis) * leader.itemsize % SECTOR_BYTES == 0
    if columns > tiling.TABLE_LANES and in_sectors and leader.alignment == 16:
        chosen = fit(column_bytes=tiling.COLUMN_BYTES)
    else:
        chosen = (roomy and _whole_rows(lines, columns)) or fit()
    return _trimmed(lines, _with_longer_runs(lines, chosen))


def _for_one_warp(lines: Lines, usual: Tiling) -> Tiling | None:
    """Return short tiles for the reduction of many rows that end just past one of the usual."""
    ragged = usual.steps.tiles > 1 and usual.steps.fill < FULL_ROWS
    if not ragged or usual.lanes > 1 or usual.blocks <= FEW_WAVES or usual.items < GOOD_ITEMS:
        return None
    # A longer run is not unrolled whole, so a state's count, and its quotients, are no constants.
    divides = any(node.op == "divide" for node in lines.operator.combine.nodes)
    return _fit(lines, TILE_BYTES // 4, threads=32, items=MOST_ITEMS * (1 if divides else 2))


def _long_columns(lines: Lines, tile_bytes: int) -> Tiling:
    """Return large tiles for a state of one word. Narrow elements take longer runs to fill them."""
    fit = partial(_fit, lines, tile_bytes, items=2 * MOST_ITEMS)
    tall = fit()
    ragged = tall.steps.tiles > 1 and tall.steps.fill < FULL_COLUMNS
    has_room = tall.lanes < WIDEST_TABLE <= tall.inner.loop.size // 8
    return fit(lanes=WIDEST_TABLE) if ragged and has_room else tall


def _whole_rows(lines: Lines, columns: int) -> Tiling | None:
    """Return the largest tiles that span a table, so that no two share a sector."""
    lanes = power_above(columns)
    if lines.state_words > 1 or not columns < lanes <= WIDEST_TABLE:
        return None
    items = MOST_ITEMS if lanes < tiling.TABLE_LANES else 2 * MOST_ITEMS
    spanning = _fit(lines, TABLE_BYTES * lanes // columns, lanes=lanes, items=items)
    return spanning if spanning.steps.size >= TABLE_STEPS else None


def _whole_lines(lines: Lines, usual: Tiling) -> Tiling | None:
    """Return larger or narrower tiles that hold whole lines, if the host decides the time."""
    most = HOST_BOUND_ROWS if usual.lanes == 1 else HOST_BOUND_COLUMNS
    if usual.steps.tiles == 1 or usual.blocks > most or usual.outer.size > 1:
        return None
    slots = 4 * tiling.SMALL_SLOTS
    whole = _fit(lines, 2 * TILE_BYTES, column_bytes=SECTOR_BYTES, small_slots=slots)
    return whole if whole.steps.tiles == 1 else None


def _strips(lines: Lines, usual: Tiling) -> Tiling | None:
    """Return a column for each thread, if there are many that are short and need wide tiles."""
    is_unaligned = usual.lanes * lines.leader.size > tiling.COLUMN_BYTES
    if usual.steps.tiles == 1 or not is_unaligned or usual.inner.loop.size < 8 * THREADS:
        return None
    strips = _fit(lines, TILE_BYTES, lanes=THREADS)
    length, is_light = strips.steps.tiles, strips.items >= GOOD_ITEMS and lines.state_words <= 4
    suits = is_light and length <= LONGEST_STRIP and strips.blocks >= FEWEST_STRIPS * length
    return strips._replace(walks=True) if suits else None


def _enlarged(lines: Lines, usual: Tiling) -> tuple[int, int]:
    """Return the bytes and the threads of a scan's tile, where three of twice the size would fit.

    Those halve the work between threads and between tiles. That pays for long columns, wide states,
    and tiles that move little. For a sum in segments, half the threads do as much.
    """
    split, words = usual.steps.tiles > 1, lines.state_words
    if words > 1:
        pays = usual.items < 32 or (split and (usual.lanes > 1 or usual.blocks > FEW_WAVES))
    else:
        traffic = usual.slots * sum(each.size for each in lines.operands.all)
        pays = split and (usual.lanes > 1 or traffic < 5 * TILE_BYTES // 4)
    if not pays:
        return TILE_BYTES, THREADS
    doubled = _fit(lines, 2 * TILE_BYTES)
    is_cheap = 1 < words <= 4 and cost.is_sum(lines.operator) and usual.items >= GOOD_ITEMS
    if is_cheap and (doubled.steps.tiles > 1) == split:
        return TILE_BYTES, THREADS // 2
    return LARGEST_TILE_BYTES if doubled.items < GOOD_ITEMS else 2 * TILE_BYTES, THREADS


def _with_longer_runs(lines: Lines, chosen: Tiling) -> Tiling:
    """Use fewer threads, where joining their runs costs most."""
    operator = lines.operator
    if lines.state_words > 4:
        threads = chosen.slots // min(GOOD_ITEMS, power_below(tiling.most_items(operator)))
        return chosen._replace(threads=min(max(threads, 64), chosen.threads))
    if lines.reduces and chosen.items == MOST_ITEMS and cost.slow_operations(operator.combine):
        return chosen._replace(threads=chosen.threads // 2)
    return chosen


def _trimmed(lines: Lines, chosen: Tiling) -> Tiling:
    """Drop the lanes that would be idle, and their threads, so that more blocks fit."""
    width, columns = chosen.inner
    lanes = round_up(ceil_div(columns.size, chosen.inner.tiles), gcd(columns.size, 8))
    threads = chosen.threads // width * lanes
    # Whole warps join their tiles faster, which is worth more than a few lanes of words.
    nearly_full = width == tiling.TABLE_LANES and 4 * lanes > 3 * width
    if nearly_full and chosen.items <= MOST_ITEMS and lines.leader.size >= 4:
        return chosen
    if lanes <= 16 or threads < 32 or chosen.outer.size > 1:
        return chosen
    return chosen._replace(inner=Side(lanes, columns), threads=threads)

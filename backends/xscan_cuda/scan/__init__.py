"""The scan engine: see `scan.cu`."""

from xscan.contract import ScanGeometry
from xscan_cuda import serial
from xscan_cuda.fold.launch import Fold
from xscan_cuda.fold.tiled import Tiled
from xscan_cuda.fold.tiling import Lines, choose_tiling
from xscan_cuda.runtime import Device

_COUNTER_BYTES = 128


def plan(geometry: ScanGeometry, device: Device) -> Fold:
    """Schedule a scan: one launch, unless tiles do not suit it."""
    loops = geometry.axis, geometry.batch, geometry.readable
    lines = Lines(geometry.operator, geometry.accessors, *loops, exclusive=geometry.exclusive)
    tiling = choose_tiling(lines, device.shared_bytes)
    tiled = Tiled(lines, tiling, device)
    if not tiled.fits:
        return serial.scan(geometry, device)
    nodes = tiling.blocks // tiling.steps.tiles * (tiling.steps.tiles - 1) * tiling.lanes
    tree_bytes = nodes and _COUNTER_BYTES + nodes * lines.handed_on
    schedule = f"{tiled}, joined by a tree in one pass" if nodes else str(tiled)
    return Fold([tiled.launch(tree_bytes)], schedule, geometry.parameters, tree_bytes)

"""The scan engine: see `scan.cu`."""

from xscan.contract import ScanGeometry
from xscan_cuda.fold.launch import Fold, Pass
from xscan_cuda.fold.tiling import Lines, choose_tiling
from xscan_cuda.runtime import Device

_COUNTER_BYTES = 128


def plan(geometry: ScanGeometry, device: Device) -> Fold:
    """Schedule a scan: always one launch."""
    loops = geometry.axis, geometry.batch, geometry.readable
    lines = Lines(geometry.operator, geometry.accessors, *loops, exclusive=geometry.exclusive)
    tiling = choose_tiling(lines, device.shared_bytes)
    nodes = tiling.blocks // tiling.steps.tiles * (tiling.steps.tiles - 1) * tiling.lanes
    tree_bytes = nodes and _COUNTER_BYTES + nodes * lines.handed_on
    return Fold([Pass(lines, tiling, device, tree_bytes)], geometry.parameters, tree_bytes)

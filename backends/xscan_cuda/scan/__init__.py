"""The scan engine: see `scan.cu`."""

from xscan.contract import ScanGeometry
from xscan_cuda import serial
from xscan_cuda.fold.launch import Fold
from xscan_cuda.fold.regimes import choose_tiling
from xscan_cuda.fold.tiled import Tiled
from xscan_cuda.fold.tiling import Lines
from xscan_cuda.runtime import Device


def plan(geometry: ScanGeometry, device: Device) -> Fold:
    """Schedule a scan: one launch, unless tiles do not suit it."""
    loops = geometry.axis, geometry.batch, geometry.readable
    lines = Lines(geometry.operator, geometry.accessors, *loops, exclusive=geometry.exclusive)
    tiled = Tiled(lines, choose_tiling(lines, device.shared_bytes), device)
    return tiled.alone(geometry.parameters) if tiled.fits else serial.scan(geometry, device)

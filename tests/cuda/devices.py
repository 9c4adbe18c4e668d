"""GPUs to plan for. Planning needs no device."""

from xscan_cuda.runtime import Device

TURING = Device(0, 75, 40, 64 * 1024, 4 << 20)
AMPERE = Device(0, 80, 108, 163 * 1024, 40 << 20)
ADA = Device(0, 89, 128, 99 * 1024, 72 << 20)
HOPPER = Device(0, 90, 132, 227 * 1024, 50 << 20)

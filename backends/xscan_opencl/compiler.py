"""From OpenCL C with includes to a built program."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

from xscan.contract.cache import cached
from xscan_opencl.device import Device

_INCLUDE = re.compile(r'#include "(.+)"\n')
_OPTIONS = "-cl-std=CL1.2 -w"
_UNCACHED = ("Portable Computing Language", "Oclgrind")
"""PoCL has its own cache, and asking for a binary makes it compile twice. Oclgrind interprets."""


def defines(constants: Mapping[str, object]) -> str:
    """Return a macro for each constant."""
    return "".join(f"#define {name} {value}\n" for name, value in constants.items())


def expand(source: str, seen: set[str]) -> str:
    """Paste in each included file once. Drivers mishandle `-I`, and cache by the source alone."""

    def paste(match: re.Match[str]) -> str:
        if (path := match[1]) in seen:
            return ""
        seen.add(path)
        return expand(_read(path), seen)

    return _INCLUDE.sub(paste, source)


@cache
def _read(path: str) -> str:
    return (resources.files(__package__) / path).read_text(encoding="utf-8")


def build(source: str, device: Device) -> Any:
    """Build a program, through the cache of binaries."""
    import pyopencl as cl

    handle, fresh, options, source = device.handle, [], _OPTIONS, expand(source, set())
    if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options += " -cl-fp32-correctly-rounded-divide-sqrt"

    def from_source() -> Any:
        # Not `cl.Program`, which would keep a second cache, and warn of every remark.
        program = cl._cl._Program(device.context, source)
        try:
            program._build(options.encode(), [handle])
        except cl.Error as error:
            error.add_note(program.get_build_info(handle, cl.program_build_info.LOG))
            raise
        return program

    def binary() -> bytes:
        fresh.append(program := from_source())
        place = program.get_info(cl.program_info.DEVICES).index(handle)
        return bytes(program.get_info(cl.program_info.BINARIES)[place])

    if handle.platform.name in _UNCACHED:
        return from_source()
    key = f"{handle.platform.version} {handle.name} {handle.driver_version} {options}\n{source}"
    image = cached("clbin", key, binary)
    if fresh:
        return fresh[0]
    try:
        program = cl._cl._Program(device.context, [handle], [image])
        program._build(options.encode(), [handle])
    except cl.Error:  # The driver no longer takes what it once made.
        return from_source()
    return program

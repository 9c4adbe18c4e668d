"""From CUDA C++ to machine code with NVRTC. Needs no GPU.

CuPy's own compiler is not used because it flushes subnormals and chooses the target itself.
"""

import re
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from xscan.contract.cache import cached

_OLDEST = 70
"""Kernels need Volta's memory model, in which a thread may wait for another block."""
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space")
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def headers(source: str) -> dict[str, str]:
    """Return the files that a source includes, directly or not, each after those that it needs.

    They are named by their path from this package's folder.
    """
    return {name: text for path in _INCLUDE.findall(source) for name, text in _file(path).items()}


def listing(*sources: str) -> str:
    """Return the distinct sources, and then each file that they include."""
    text = "\n".join(dict.fromkeys(sources))
    return text + "".join(f"\n// {name}\n\n{file}" for name, file in headers(text).items())


def policy(constants: NamedTuple) -> str:
    """Return a kernel's tuning constants as the C++ struct `Policy`."""
    members = (
        f"  static constexpr int {name.upper()} = {int(value)};\n"
        for name, value in constants._asdict().items()
    )
    return f"struct Policy {{\n{''.join(members)}}};\n"


@cache
def _file(path: str) -> dict[str, str]:
    text = (resources.files(__package__) / path).read_text(encoding="utf-8")
    return headers(text) | {path: text}


def version() -> str:
    """Return NVRTC's version."""
    return "{}.{}".format(*_call("nvrtcVersion"))


def target_for(architecture: int, *, exact: bool = True) -> str:
    """Return the target for a compute capability: machine code if possible, else PTX."""
    if architecture < _OLDEST:
        raise RuntimeError(
            f"the GPU is sm_{architecture}, but the cuda backend needs sm_{_OLDEST} or later: "
            "use the opencl backend on it"
        )
    (known,) = _call("nvrtcGetSupportedArchs")
    if exact and architecture in known:
        return "sm_90a" if architecture == 90 else f"sm_{architecture}"
    older = [number for number in known if number <= architecture]
    if not older:
        raise RuntimeError(
            f"NVRTC {version()} starts at sm_{min(known)}, but the GPU is sm_{architecture}: "
            "install xscan's extra `cuda12` in place of `cuda13`"
        )
    return f"compute_{max(older)}"


def build(source: str, target: str, options: tuple[str, ...] = ()) -> bytes:
    """Return a module for `target` (`sm_80`, or `compute_80` for PTX), from the cache if there."""
    key = f"{version()} {target} {options}\n{listing(source)}"
    return cached("cubin", key, lambda: compile_source(source, target, options)[0])


def compile_source(source: str, target: str, options: tuple[str, ...] = ()) -> tuple[bytes, str]:
    """Compile, and return the module and the log. `--ptxas-options=-v` logs register use."""
    from cuda.bindings import nvrtc

    flags = [flag.encode() for flag in (*_OPTIONS, f"--gpu-architecture={target}", *options)]
    files = headers(source)
    names, texts = ([each.encode() for each in column] for column in (files, files.values()))
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"xscan.cu", len(files), texts, names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC could not compile a kernel for {target}:\n{log}")
        return _fetch(program, "CUBIN" if target.startswith("sm_") else "PTX"), log
    finally:
        _call("nvrtcDestroyProgram", program)


def _fetch(program: Any, what: str) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    content = bytearray(size)
    _call(f"nvrtcGet{what}", program, content)
    return bytes(content)


def _call(function: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, function)(*arguments)
    if status:
        raise RuntimeError(f"{function} failed with {status!r}")
    return list(results)

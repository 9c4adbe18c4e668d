"""From CUDA C++ to machine code with NVRTC. Needs no GPU.

CuPy's own compiler is not used because it flushes subnormals and chooses the target itself.
"""

from functools import cache
from importlib import resources
from typing import Any

from xscan.contract.cache import cached


@cache
def read(*names: str) -> str:
    """Return files of the `kernels` folder, joined in order, so that a source stands alone."""
    folder = resources.files(__package__) / "kernels"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def version() -> str:
    """Return NVRTC's version."""
    return "{}.{}".format(*_call("nvrtcVersion"))


def target_for(architecture: int, *, exact: bool = True) -> str:
    """Return the target for a compute capability: machine code if possible, else PTX."""
    (known,) = _call("nvrtcGetSupportedArchs")
    if exact and architecture in known:
        return "sm_90a" if architecture == 90 else f"sm_{architecture}"
    older = [number for number in known if number <= architecture]
    if not older:
        raise RuntimeError(
            f"NVRTC {version()} starts at sm_{min(known)}, but the GPU is sm_{architecture}"
        )
    return f"compute_{max(older)}"


def build(source: str, target: str, options: tuple[str, ...] = ()) -> bytes:
    """Return a module for `target` (`sm_80`, or `compute_80` for PTX), from the cache if there."""
    key = f"{version()} {target} {options}\n{source}"
    return cached("cubin", key, lambda: compile_source(source, target, options)[0])


def compile_source(source: str, target: str, options: tuple[str, ...] = ()) -> tuple[bytes, str]:
    """Compile, and return the module and the log. `--ptxas-options=-v` logs register use."""
    from cuda.bindings import nvrtc

    flags = [flag.encode() for flag in ("--std=c++17", f"--gpu-architecture={target}", *options)]
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"xscan.cu", 0, [], [])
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

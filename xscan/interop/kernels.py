"""Lends the compiled backends' kernels to a framework's arrays."""

import warnings
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TypeVar

from xscan.contract import Kernels, Problem, Spec

P = TypeVar("P", bound=Problem)


@cache
def backend_for(platform: str) -> str:
    """Name the backend for `cpu`, `cuda` (NVIDIA's only) or any other kind of device."""
    if platform != "cuda":
        return "numpy" if platform == "cpu" else "portable"
    if find_spec("cupy") and find_spec("cuda") and find_spec("cuda.bindings"):
        return "cuda"
    warnings.warn(
        "xscan's CUDA kernels need CuPy and NVRTC, so this GPU runs the slower portable backend: "
        "install xscan[cuda12] or xscan[cuda13], whichever matches your CUDA version",
        RuntimeWarning,
        stacklevel=2,
    )
    return "portable"


def kernels_of(backend: str) -> Kernels:
    """Return the kernels of `numpy` or `cuda`."""
    kernels: Kernels = import_module(f"xscan_{backend}").kernels
    return kernels


def on_device(problem: P, ordinal: int | None) -> P:
    """Restate a problem with its device as the kernels name it: a GPU's ordinal, or `None`."""
    return replace(
        problem,
        operands=tuple(
            each._replace(device=ordinal) if isinstance(each, Spec) else each
            for each in problem.operands
        ),
        results=tuple(spec._replace(device=ordinal) for spec in problem.results),
    )

"""Switches the recurrent layers of Hugging Face's transformers to xscan."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from xscan.compat import _replacements as ours
from xscan.interop.kernels import kernels_of
from xscan.interop.torch.autograd import needs_derivative
from xscan.interop.torch.memory import device_of

__all__ = ["disable", "enable"]


class _Swap(NamedTuple):
    """What to do with one of transformers' functions."""

    replacement: Callable[..., Any]
    layer: str
    """The function of xscan's that does the work."""
    package: str = ""
    """What transformers would run packed sequences on, with a GPU."""
    packs_by: str = ""
    """The keyword by which that package keeps them apart."""


_DELTA_RULE = _Swap(ours.delta_rule, "gated_delta_rule", "fla", "cu_seqlens")
_DELTA_RULE_STEPS = _Swap(ours.delta_rule_steps, "gated_delta_rule_step", "fla", "cu_seqlens")

# A family is a module that defines one of these.
_SCANS = {
    "mamba2_chunk_scan": _Swap(ours.ssd, "ssd", "mamba_ssm", "seq_idx"),
    "mamba_selective_scan": _Swap(ours.selective_scan, "selective_scan"),
    "torch_chunk_gated_delta_rule": _DELTA_RULE,
    "chunk_kimi_delta_attention": _DELTA_RULE,
}
_SWAPS = _SCANS | {
    "mamba2_selective_state_update": _Swap(ours.mamba_step, "ssd_step"),
    "mamba2_split_conv1d_scan_combined": _Swap(ours.decline, "ssd", "mamba_ssm", "seq_idx"),
    "mamba_selective_state_update": _Swap(ours.mamba_step, "selective_scan_step"),
    "mamba_inner_fn": _Swap(ours.decline, "selective_scan"),
    "torch_recurrent_gated_delta_rule": _DELTA_RULE_STEPS,
    "recurrent_kimi_delta_attention": _DELTA_RULE_STEPS,
    "causal_conv1d_fn": _Swap(ours.conv, "causal_conv", "causal_conv1d", "seq_idx"),
    "causal_conv1d_update": _Swap(ours.conv_step, "causal_conv_step"),
}
_PACKING = ("seq_idx", "cu_seqlens", "cu_seq_lens_q")

_originals: dict[tuple[ModuleType, str], Callable[..., Any]] = {}


def enable() -> list[str]:
    """Run every model with Mamba-1, Mamba-2, gated delta or Kimi delta layers on xscan.

    This holds for the whole process, and for models that are loaded already. A family whose
    functions are not laid out as in transformers 5.27 is left alone.

    Returns:
        The families that are switched, as their folders in `transformers.models` are named.

    Raises:
        RuntimeError: If there is none.
    """
    switched = []
    for module in _families():
        defined = [name for name in _SWAPS if name in vars(module)]
        theirs = {name: _originals.get((module, name), vars(module)[name]) for name in defined}
        if all(_fits(function, _SWAPS[name].replacement) for name, function in theirs.items()):
            for name, function in theirs.items():
                _originals[module, name] = function
                setattr(module, name, _switched(function, _SWAPS[name]))
            if {"causal_conv1d_fn", "mamba_selective_scan"} <= theirs.keys():
                ours.hand_over_packing(module)
            switched.append(module.__name__.split(".")[-2])
    if not switched:
        version = import_module("transformers").__version__
        raise RuntimeError(
            f"xscan cannot switch transformers {version}, since none of its models is laid out as "
            "expected: install transformers 5.27"
        )
    return switched


def disable() -> None:
    """Give transformers its own functions back."""
    while _originals:
        (module, name), original = _originals.popitem()
        setattr(module, name, original)


@cache
def _families() -> list[ModuleType]:
    """Search the models' source, which is far quicker than importing them all."""
    found, marks = [], [f"\ndef {name}(".encode() for name in _SCANS]
    for folder in import_module("transformers.models").__path__:
        for file in sorted(Path(folder).glob("*/modeling_*.py")):
            source = file.read_bytes()
            if any(mark in source for mark in marks):
                with suppress(Exception):  # One that cannot be imported is not in use.
                    found += [import_module(f"transformers.models.{file.parent.name}.{file.stem}")]
    return found


def _fits(theirs: Any, replacement: Callable[..., Any]) -> bool:
    """Return whether the replacement has all of a function's parameters, in the same places."""
    if not callable(theirs):
        return False
    needed = _parameters(theirs)
    return replacement is ours.decline or needed == _parameters(replacement)[: len(needed)]


@cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    # Where the `kernels` package is installed, transformers' functions are torch modules.
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    return [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]


@cache
def _switched(theirs: Callable[..., Any], swap: _Swap) -> Callable[..., Any]:
    """Return a function that sends each call to xscan, unless transformers does it better."""
    replacement, layer, package, packs_by = swap
    # Keywords that change the result, but that transformers' plain torch would not heed.
    unheeded = [x for x in (*_PACKING, "z", "state_batch_indices") if x not in _parameters(theirs)]

    def call(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        x = next(each for each in operands if isinstance(each, torch.Tensor))
        tuned = _has_kernel(x.device, layer, needs_derivative(operands))
        if tuned and kwargs.get("dilation", 1) == 1:
            return replacement(*args, **kwargs)
        if all(kwargs.get(name) is None for name in unheeded) or (
            kwargs.get(packs_by) is not None and _has_package(x.device, package)
        ):
            return theirs(*args, **kwargs)
        return replacement(*args, **kwargs)

    return call


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_kernel(device: Any, layer: str, trains: bool) -> bool:
    backend = device_of(device, torch.float32).backend
    planned = () if backend == "portable" else kernels_of(backend).layers
    if not trains:
        return layer in planned
    stem = layer.removesuffix("_step")
    return any(name.startswith(stem) and name.endswith("_backward") for name in planned)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_package(device: Any, package: str) -> bool:
    """Return whether transformers has found a package, and runs it on this device."""
    return device.type == "cuda" and package in sys.modules

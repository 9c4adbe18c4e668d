"""Switches the Mamba-2 layers of Hugging Face's transformers to xscan, on any device."""

import inspect
from collections.abc import Callable
from functools import cache
from importlib import import_module
from math import inf
from types import ModuleType
from typing import Any

from xscan.compat.mamba_ssm import mamba_chunk_scan_combined, selective_state_update

__all__ = ["disable", "enable"]

_MODELS = ("mamba2", "bamba", "granitemoehybrid", "nemotron_h", "falcon_h1", "zamba2")

_originals: dict[tuple[ModuleType, str], Callable[..., Any]] = {}


def enable() -> None:
    """Run Mamba2, Bamba, GraniteMoeHybrid, NemotronH, Falcon-H1 and Zamba2 on xscan.

    This holds for the whole process, and for models that are loaded already.

    Raises:
        RuntimeError: If this version of transformers is not laid out as 5.27 is. Nothing has been
            switched then.
    """
    found = [(module, name) for module in map(_modeling, _MODELS) for name in _REPLACEMENTS]
    for module, name in found:
        _require_same_parameters(module, name)
    for module, name in found:
        _originals.setdefault((module, name), getattr(module, name))
        setattr(module, name, _REPLACEMENTS[name])


def disable() -> None:
    """Give transformers its own functions back."""
    while _originals:
        (module, name), original = _originals.popitem()
        setattr(module, name, original)


def _chunk_scan(
    hidden_states: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    chunk_size: int,
    D: Any = None,
    dt_bias: Any = None,
    initial_states: Any = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, inf),
    return_final_states: bool = False,
    **kwargs: Any,
) -> Any:
    """`kwargs` holds whatever the model was called with, and most of it is for other layers."""
    seq_idx = kwargs.get("seq_idx")
    if seq_idx is None and kwargs.get("cu_seqlens") is not None:
        raise ValueError("cu_seqlens does not keep packed sequences apart: pass seq_idx too")
    return mamba_chunk_scan_combined(
        *(hidden_states, dt, A, B, C, chunk_size, D),
        z=kwargs.get("z"),
        dt_bias=dt_bias,
        initial_states=initial_states,
        seq_idx=seq_idx,
        dt_softplus=dt_softplus,
        dt_limit=dt_limit,
        return_final_states=return_final_states,
    )


def _state_update(
    state: Any,
    hidden_states: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any = None,
    dt_bias: Any = None,
    dt_softplus: bool = False,
    z: Any = None,
    **kwargs: Any,
) -> Any:
    slots = kwargs.get("state_batch_indices")
    return selective_state_update(
        state, hidden_states, dt, A, B, C, D, z, dt_bias, dt_softplus, slots
    )


def _decline(*args: Any, **kwargs: Any) -> None:
    """Turn down mamba-ssm's all-in-one training path, so that the model calls `_chunk_scan`."""


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "mamba2_chunk_scan": _chunk_scan,
    "mamba2_selective_state_update": _state_update,
    "mamba2_split_conv1d_scan_combined": _decline,
}


def _modeling(model: str) -> ModuleType:
    import_module("transformers")
    name = f"transformers.models.{model}.modeling_{model}"
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not name.startswith(error.name or name):
            raise
        raise _unsupported(f"it has no {model} model") from error


def _require_same_parameters(module: ModuleType, name: str) -> None:
    theirs, ours = getattr(module, name, None), _REPLACEMENTS[name]
    if not callable(theirs):
        raise _unsupported(f"{module.__name__} has no {name}")
    if ours is not _decline and _parameters(theirs) != _parameters(ours):
        raise _unsupported(f"its {name} takes ({_parameters(theirs)})")


@cache
def _parameters(function: Callable[..., Any]) -> str:
    # Where the `kernels` package is installed, transformers' functions are torch modules.
    return ", ".join(inspect.signature(getattr(function, "forward", function)).parameters)


def _unsupported(reason: str) -> RuntimeError:
    version = import_module("transformers").__version__
    return RuntimeError(
        f"xscan cannot switch transformers {version}, since {reason}: install transformers 5.27"
    )

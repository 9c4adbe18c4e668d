"""transformers' recurrent functions, computed by xscan. Each has the parameters of the original.

Their `kwargs` hold whatever the model was called with, and most of that is for other layers.
"""

import threading
from functools import partial
from importlib import import_module
from math import inf
from types import ModuleType
from typing import Any

import torch
from torch.nn.functional import pad

import xscan
from xscan.compat import causal_conv1d, fla, mamba_ssm
from xscan.compat._common import separately


def packing(x: Any, kwargs: dict[str, Any]) -> Any:
    """Return the model's `seq_idx`, made from flash attention's offsets if it has only those."""
    seq_idx, offsets = kwargs.get("seq_idx"), kwargs.get("cu_seq_lens_q")
    if seq_idx is not None or offsets is None:
        return seq_idx
    return torch.repeat_interleave(offsets.diff()).view(x.shape[0], -1)


class _Handover(threading.local):
    seq_idx: Any = None


def hand_over_packing(module: ModuleType) -> None:
    """Tell each Mamba-1 scan how tokens are packed: its layer tells only the convolution before."""
    convolve, scan, handover = module.causal_conv1d_fn, module.mamba_selective_scan, _Handover()

    def noting(hidden_states: Any, *args: Any, **kwargs: Any) -> Any:
        if (seq_idx := packing(hidden_states, kwargs)) is not handover.seq_idx:
            handover.seq_idx = seq_idx
        return convolve(hidden_states, *args, **kwargs)

    def recalling(*args: Any, **kwargs: Any) -> Any:
        return scan(*args, **{"seq_idx": handover.seq_idx} | kwargs)

    vars(module).update(causal_conv1d_fn=noting, mamba_selective_scan=recalling)


def conv(
    hidden_states: Any,
    weight: Any,
    bias: Any = None,
    activation: str | None = None,
    dilation: int = 1,
    **kwargs: Any,
) -> Any:
    """Stand in for `causal_conv1d_fn`."""
    seq_idx = packing(hidden_states, kwargs)
    if seq_idx is not None:  # A cache puts its inputs before the new ones.
        cached = max(hidden_states.shape[2] - seq_idx.shape[1], 0)
        seq_idx = torch.cat([seq_idx[:, :1].expand(-1, cached), seq_idx], dim=1)
    if dilation != 1:
        weight = pad(weight[..., None], (dilation - 1, 0)).flatten(1)[:, dilation - 1 :]
    layer = partial(causal_conv1d.causal_conv1d_fn, hidden_states, weight, bias, seq_idx)
    return _activated(layer, activation)


def conv_step(
    hidden_states: Any,
    conv_state: Any,
    weight: Any,
    bias: Any = None,
    activation: str | None = None,
) -> Any:
    """Stand in for `causal_conv1d_update`."""
    layer = partial(causal_conv1d.causal_conv1d_update, hidden_states, conv_state, weight, bias)
    return _activated(layer, activation)


def _activated(layer: Any, activation: str | None) -> Any:
    if activation in causal_conv1d.ACTIVATIONS:
        return layer(activation=activation)
    return import_module("transformers.activations").ACT2FN[activation](layer())


def ssd(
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
    """Stand in for `mamba2_chunk_scan`."""
    seq_idx = packing(hidden_states, kwargs)
    if seq_idx is None and kwargs.get("cu_seqlens") is not None:
        raise ValueError("cu_seqlens does not keep packed sequences apart: pass seq_idx too")
    return mamba_ssm.mamba_chunk_scan_combined(
        *(hidden_states, dt, A, B, C, chunk_size, D),
        z=kwargs.get("z"),
        dt_bias=dt_bias,
        initial_states=initial_states,
        seq_idx=seq_idx,
        dt_softplus=dt_softplus,
        dt_limit=dt_limit,
        return_final_states=return_final_states,
    )


def selective_scan(
    hidden_states: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any = None,
    z: Any = None,
    delta_bias: Any = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    use_mambapy: bool = False,
    use_associative_scan: bool = False,
    **kwargs: Any,
) -> Any:
    """Stand in for `mamba_selective_scan`."""
    layer = partial(xscan.selective_scan, A=A, D=D, dt_bias=delta_bias, dt_softplus=delta_softplus)
    tokens = {"x": hidden_states.mT, "dt": dt.mT, "z": z if z is None else z.mT}
    tokens |= {"B": B.mT.unsqueeze(2), "C": C.mT.unsqueeze(2)}
    y, state = separately(layer, packing(hidden_states, kwargs), None, **tokens)
    return (y.mT, state) if return_last_state else y.mT


def mamba_step(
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
    """Stand in for the `selective_state_update` of either Mamba."""
    slots = kwargs.get("state_batch_indices")
    return mamba_ssm.selective_state_update(
        state, hidden_states, dt, A, B, C, D, z, dt_bias, dt_softplus, slots
    )


def decline(*args: Any, **kwargs: Any) -> None:
    """Turn down mamba-ssm's all-in-one training paths, so that the model calls their parts."""


def delta_rule(
    query: Any,
    key: Any,
    value: Any,
    g: Any,
    beta: Any,
    chunk_size: int = 64,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> Any:
    """Stand in for the chunked form of either delta rule."""
    options = initial_state, output_final_state, use_qk_l2norm_in_kernel
    return delta_rule_steps(query, key, value, g, beta, *options, **kwargs)


def delta_rule_steps(
    query: Any,
    key: Any,
    value: Any,
    g: Any,
    beta: Any,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> Any:
    """Stand in for the recurrent form of either delta rule."""
    offsets = kwargs.get("cu_seqlens")
    options: Any = {"use_qk_l2norm_in_kernel": use_qk_l2norm_in_kernel, "cu_seqlens": offsets}
    layer = partial(fla.chunk_gated_delta_rule, output_final_state=True, **options)
    seq_idx = packing(value, kwargs) if offsets is None and value.shape[1] > 1 else None
    tokens = {"q": query, "k": key, "v": value, "g": g, "beta": beta}
    y, state = separately(layer, seq_idx, initial_state, **tokens)
    return y, state if output_final_state else None

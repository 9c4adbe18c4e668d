"""The gated delta functions of fla-core 0.6, with its arguments, defaults and return values.

Shapes are those of `xscan.gated_delta_rule`, whose `log_decay` is `g`. Each function returns `y`,
and the final states or `None`. Arguments that only tune fla's kernels have no effect.
"""

from typing import Any

import torch
from torch.nn.functional import pad, softplus

import xscan
from xscan.compat._common import expect, expect_axes

__all__ = [
    "chunk_gated_delta_rule",
    "chunk_kda",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
]


def chunk_gated_delta_rule(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    scale: float | None = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Any = None,
    cu_seqlens_cpu: Any = None,
    chunk_indices: Any = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run Gated DeltaNet, with `g` of shape `(b, L, H)`.

    `kwargs` may hold `use_gate_in_kernel`, `A_log` and `dt_bias`.
    """
    _refuse(cp_context=cp_context, return_intermediate_states=return_intermediate_states)
    if kwargs.get("use_gate_in_kernel"):
        g = _gate_per_head(g, kwargs.get("A_log"), kwargs.get("dt_bias"))
    operands = q, k, v, _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval), g
    states = initial_state, output_final_state, _v_first(state_v_first, kwargs)
    y, final = _run(operands, scale, use_qk_l2norm_in_kernel, *states, cu_seqlens, use_graph)
    return y.to(q.dtype), final


def fused_recurrent_gated_delta_rule(
    q: Any,
    k: Any,
    v: Any,
    g: Any = None,
    gk: Any = None,
    gv: Any = None,
    beta: Any = None,
    scale: float | None = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Any = None,
    dt_bias: Any = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Any = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run the delta rule with a decay `g` for each head, `gk` for each channel, both or neither."""
    _refuse(gv=gv)
    if unknown := sorted(kwargs.keys() - {"transpose_state_layout"}):
        raise TypeError(f"fused_recurrent_gated_delta_rule has no argument {', '.join(unknown)}")
    if use_gate_in_kernel:
        g = _gate_per_head(g, A_log, dt_bias)
    if gk is not None:
        expect_axes(gk, "gk", "b, L, H, K")
        expect(g, "g", gk.shape[:3])
        g = gk if g is None else _wide(g)[..., None] + gk
    beta = v.new_ones(v.shape[:3]) if beta is None else beta
    operands = q, k, v, _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval), g
    states = initial_state, output_final_state, _v_first(state_v_first, kwargs)
    return _run(operands, scale, use_qk_l2norm_in_kernel, *states, cu_seqlens)


def chunk_kda(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    scale: float | None = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Any = None,
    cu_seqlens_cpu: Any = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run Kimi Delta Attention, with `g` of shape `(b, L, H, K)`.

    `kwargs` may hold the `A_log` and `dt_bias` of `use_gate_in_kernel`.
    """
    _refuse(cp_context=cp_context, return_intermediate_states=return_intermediate_states)
    if use_gate_in_kernel:
        if safe_gate and lower_bound is None:
            raise ValueError("lower_bound is None, but safe_gate=True needs it")
        g = _gate_per_channel(g, kwargs.get("A_log"), kwargs.get("dt_bias"), lower_bound)
    operands = q, k, v, _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval), g
    states = initial_state, output_final_state, _v_first(state_v_first, kwargs)
    y, final = _run(operands, scale, use_qk_l2norm_in_kernel, *states, cu_seqlens, use_graph)
    return y.to(q.dtype), final


def fused_recurrent_kda(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    A_log: Any = None,
    dt_bias: Any = None,
    scale: float | None = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Any = None,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run Kimi Delta Attention, as `chunk_kda` does."""
    if use_gate_in_kernel:
        g = _gate_per_channel(g, A_log, dt_bias, lower_bound)
    operands = q, k, v, _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval), g
    states = initial_state, output_final_state, _v_first(state_v_first, kwargs)
    return _run(operands, scale, use_qk_l2norm_in_kernel, *states, cu_seqlens)


def _run(
    operands: tuple[Any, ...],
    scale: float | None,
    normalize: bool,
    state: Any,
    return_state: bool,
    v_first: bool,
    offsets: Any,
    padded: bool = False,
) -> tuple[Any, Any]:
    """Return `y` and the states. If `padded`, the offsets may end before the tokens do."""
    q, k, v, beta, g = operands
    expect_axes(v, "v", "b, L, H, V")
    options: Any = {"scale": scale, "normalize_qk": normalize}
    if v_first and state is not None:
        state = state.mT
    if padded := padded and offsets is not None:  # The tokens left over make one more sequence.
        offsets = pad(offsets, (0, 1), value=v.shape[1])
        state = state if state is None else pad(state, (0, 0, 0, 0, 0, 0, 0, 1))
    if state is not None and offsets is None and v.shape[1] == 1:
        expect(beta, "beta", v.shape[:3])
        q, k, v, beta, g = [x if x is None else x.squeeze(1) for x in operands]
        y, state = xscan.gated_delta_rule_step(q, k, v, beta, log_decay=g, state=state, **options)
        y = y.unsqueeze(1)
    else:
        y, state = xscan.gated_delta_rule(
            q, k, v, beta, log_decay=g, initial_state=state, cu_seqlens=offsets, **options
        )
    if not return_state:
        return y, None
    state = state[:-1] if padded else state
    return y, state.mT.contiguous() if v_first else state


def _refuse(**options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"xscan cannot compute fla's {name}")


def _v_first(state_v_first: bool, kwargs: dict[str, Any]) -> bool:
    """Return whether states are `(b, H, V, K)`, minding the layouts of older releases."""
    _refuse(head_first=kwargs.get("head_first"))
    return bool(state_v_first or kwargs.get("transpose_state_layout"))


def _beta(beta: Any, sigmoid: bool, doubled: bool) -> Any:
    if beta.ndim == 4:
        raise NotImplementedError("xscan cannot compute a beta for each value: pass (b, L, H)")
    if doubled and not sigmoid:
        raise ValueError("allow_neg_eigval=True needs use_beta_sigmoid_in_kernel=True")
    beta = _wide(beta).sigmoid() if sigmoid else beta
    return 2 * beta if doubled else beta


def _gate_per_head(g: Any, A_log: Any, dt_bias: Any) -> Any:
    if g is None or A_log is None:
        raise ValueError("use_gate_in_kernel=True needs both g and A_log")
    return _gate_per_channel(g[..., None], A_log, dt_bias, None)[..., 0]


def _gate_per_channel(g: Any, A_log: Any, dt_bias: Any, lower_bound: float | None) -> Any:
    """Return the log of the decay, from the projection that it is made of."""
    expect_axes(g, "g", "b, L, H, K")
    g = _wide(g) if dt_bias is None else _wide(g) + dt_bias.reshape(g.shape[2:])
    rate = 1 if A_log is None else _wide(A_log).exp().reshape(g.shape[2], 1)
    return -rate * softplus(g) if lower_bound is None else lower_bound * (rate * g).sigmoid()


def _wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))

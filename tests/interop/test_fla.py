"""The drop-in for fla-core, against a token-by-token loop."""

import pytest

torch = pytest.importorskip("torch")

from torch.nn.functional import softplus  # noqa: E402

from xscan.compat import fla  # noqa: E402
from xscan.conformance.layers import DELTA_RULE  # noqa: E402

PER_HEAD = fla.chunk_gated_delta_rule, fla.fused_recurrent_gated_delta_rule
PER_CHANNEL = fla.chunk_kda, fla.fused_recurrent_kda
FULL = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
every = pytest.mark.parametrize("function", PER_HEAD + PER_CHANNEL)


def operands(device, function, batch=2, length=7):
    shapes = {"q": (2, 3), "k": (2, 3), "v": (4, 5), "beta": (4,)}
    shapes["g"] = (4,) if function in PER_HEAD else (4, 3)
    shapes = {name: (batch, length, *shape) for name, shape in shapes.items()}
    shapes["initial_state"] = (2, 4, 3, 5)
    torch.manual_seed(0)
    floats = {name: torch.randn(shape).double().to(device) for name, shape in shapes.items()}
    return floats | {"beta": floats["beta"].sigmoid(), "g": -floats["g"].abs()}


def loop(q, k, v, g, beta, initial_state, scale=3**-0.5):
    q, k = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(2, 2)[..., None] for x in (q, k))
    state, decay, y = initial_state, g.exp().reshape(*beta.shape, -1, 1), []
    for t in range(v.shape[1]):
        state = decay[:, t] * state
        error = v[:, t, :, None] - k[:, t].mT @ state
        state = state + beta[:, t, :, None, None] * k[:, t] * error
        y.append(scale * (q[:, t] * state).sum(2))
    return torch.stack(y, 1), state


@every
@pytest.mark.parametrize("length", [1, 7])
def test_results_and_gradients(device, function, length):
    floats = operands(device, function, length=length)
    leaves = [x.requires_grad_() for x in floats.values()]
    found, expected = function(**floats, **FULL, scale=0.3), loop(**floats, scale=0.3)
    torch.testing.assert_close(found, expected)
    losses = [y.sin().sum() + state.sin().sum() for y, state in (found, expected)]
    torch.testing.assert_close(*(torch.autograd.grad(loss, leaves) for loss in losses))
    assert function(**floats)[1] is None


@every
def test_gates_are_activated_on_request(device, function):
    floats = operands(device, function)
    raw, per_channel = floats["g"], function in PER_CHANNEL
    A_log, dt_bias = floats["beta"][0, 0], raw[0, 0]
    rate = A_log.exp()[:, None] if per_channel else A_log.exp()
    options = {"use_gate_in_kernel": True, "A_log": A_log, "dt_bias": dt_bias.flatten(), **FULL}
    options |= {"use_beta_sigmoid_in_kernel": True, "allow_neg_eigval": True}
    active = floats | {"beta": 2 * floats["beta"].sigmoid(), "g": -rate * softplus(raw + dt_bias)}
    torch.testing.assert_close(function(**floats, **options), loop(**active))
    if per_channel:
        options |= {"A_log": None, "lower_bound": -3.0}
        active["g"] = -3 * (raw + dt_bias).sigmoid()
        torch.testing.assert_close(function(**floats, **options), loop(**active))


@every
@pytest.mark.parametrize("layout", ["state_v_first", "transpose_state_layout"])
def test_packed_sequences_with_transposed_states(device, put, function, layout):
    floats = operands(device, function)
    y, state = loop(**floats)
    packed = {name: x.flatten(0, 1)[None] for name, x in floats.items()}
    packed |= {"initial_state": floats["initial_state"].mT, "cu_seqlens": put([0, 7, 14])}
    found = function(**packed, **FULL, **{layout: True})
    torch.testing.assert_close(found, (y.flatten(0, 1)[None], state.mT))
    assert found[1].is_contiguous()


@pytest.mark.parametrize("function", [fla.chunk_gated_delta_rule, fla.chunk_kda])
def test_the_offsets_of_a_graph_may_end_early(device, put, function):
    floats = operands(device, function, batch=1)
    initial = floats.pop("initial_state")
    y, state = loop(**{name: x[:, :4] for name, x in floats.items()}, initial_state=initial[:1])
    options = {"cu_seqlens": put([0, 4, 4]), "use_graph": True, "max_num_seqs": 2, **FULL}
    found, states = function(**floats, initial_state=initial, **options)
    torch.testing.assert_close((found[:, :4], states), (y, torch.cat([state, initial[1:]])))


def test_decays_add_up_and_beta_is_one_by_default(device):
    floats, function = operands(device, fla.chunk_kda), fla.fused_recurrent_gated_delta_rule
    gk, g, ones = floats.pop("g"), -floats["beta"], floats.pop("beta") ** 0
    for given, total in (({}, 0 * g), ({"gk": gk}, gk), ({"g": g, "gk": gk}, g[..., None] + gk)):
        expected = loop(**floats, g=total, beta=ones)
        torch.testing.assert_close(function(**floats, **given, **FULL), expected)


@every
def test_half_precision_keeps_a_float32_state(device, function):
    floats = {name: x.float() for name, x in operands(device, function).items()}
    floats |= {name: floats[name].bfloat16() for name in ("q", "k", "v", "beta")}
    y, state = function(**floats, **FULL)
    assert (y.dtype, state.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (fla.chunk_gated_delta_rule, {"cp_context": object()}, NotImplementedError, "cp_context"),
        (fla.chunk_gated_delta_rule, {"head_first": True}, NotImplementedError, "head_first"),
        (fla.chunk_gated_delta_rule, {"use_gate_in_kernel": True}, ValueError, "A_log"),
        (fla.chunk_kda, {"return_intermediate_states": True}, NotImplementedError, "intermediate"),
        (fla.chunk_kda, {"use_gate_in_kernel": True, "safe_gate": True}, ValueError, "lower_bound"),
        (fla.fused_recurrent_kda, {"allow_neg_eigval": True}, ValueError, "use_beta_sigmoid"),
        (fla.fused_recurrent_kda, {"beta": torch.ones(2, 7, 4, 5)}, NotImplementedError, "beta"),
        (fla.fused_recurrent_gated_delta_rule, {"gv": torch.ones(1)}, NotImplementedError, "gv"),
        (fla.fused_recurrent_gated_delta_rule, {"chunk_size": 64}, TypeError, "chunk_size"),
    ],
)
def test_what_cannot_be_computed_is_refused(function, options, error, message):
    with pytest.raises(error, match=message):
        function(**operands("cpu", function) | options)


@pytest.mark.exhaustive
@every
def test_fla_itself_agrees(function):
    """It first tunes its kernels, for a minute or so."""
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    original = getattr(pytest.importorskip("fla.ops"), function.__name__)
    arguments = DELTA_RULE.full(1, 500, H=4, G=2, K=128, V=128)
    arguments["initial_state"] = DELTA_RULE.states(arguments, 2)
    given = {name: torch.tensor(arguments[name]).cuda() for name in ("beta", "initial_state")}
    given |= {name: torch.tensor(arguments[name]).cuda().bfloat16() for name in "qkv"}
    shape = given["v"].shape[: 3 if function in PER_HEAD else 4]
    given["g"] = -torch.rand(shape, device="cuda") / 4
    given["cu_seqlens"] = torch.tensor([0, 130, 500], device="cuda")
    for found, theirs in zip(function(**given, **FULL), original(**given, **FULL), strict=True):
        assert (found.shape, found.dtype) == (theirs.shape, theirs.dtype)
        assert (found - theirs).float().norm() <= 1e-2 * theirs.float().norm()

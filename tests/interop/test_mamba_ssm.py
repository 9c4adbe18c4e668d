"""The drop-in for mamba-ssm: against a token-by-token loop, and on a GPU against the package."""

import inspect
import sys
from math import inf

import pytest

from tests.interop.cases import layer

torch = pytest.importorskip("torch")

from xscan.compat.mamba_ssm import (  # noqa: E402
    mamba_chunk_scan_combined,
    selective_scan_fn,
    selective_state_update,
)


def sequence(put, **sizes):
    floats = {name: put(x) for name, x in layer(**sizes).items()}
    floats["initial_states"] = floats.pop("initial_state")
    return floats


def loop(x, dt, A, B, C, D, z, dt_bias, initial_states, seq_idx=None, limit=(0, inf)):
    """Return `y`, and the state after each token."""
    B, C = (each.repeat_interleave(x.shape[2] // B.shape[2], 2) for each in (B, C))
    step, state, states, current = (dt + dt_bias).clamp(*limit), initial_states, [], 0
    for t in range(x.shape[1]):
        if seq_idx is not None:
            state, current = state * (seq_idx[:, t] == current)[:, None, None, None], seq_idx[:, t]
        update = (step[:, t, :, None] * x[:, t])[..., None] * B[:, t, :, None]
        state = (step[:, t] * A).exp()[..., None, None] * state + update
        states.append(state)
    states = torch.stack(states, 1)
    y = (states * C[..., None, :]).sum(-1) + D[:, None] * x
    return y * z * z.sigmoid(), states


@pytest.mark.parametrize("state_dtype", [None, torch.float32, torch.float16], ids=str)
def test_state_dtype_is_that_of_the_varlen_states(put, state_dtype):
    floats = {name: x.float() for name, x in sequence(put, batch=1).items()}
    floats |= {name: floats[name].bfloat16() for name in ("x", "B", "C", "z")}
    options = {"cu_seqlens": put([0, 4, 9]), "return_final_states": True}
    options |= {"return_varlen_states": True, "chunk_size": 4}
    y, final, spans = mamba_chunk_scan_combined(**floats, **options, state_dtype=state_dtype)
    assert (y.dtype, final.dtype) == (torch.bfloat16, torch.float32)
    assert spans.dtype == (state_dtype or torch.bfloat16)
    expected = loop(**{name: x.double() for name, x in floats.items()})[1][0, [3, 8]]
    assert (spans - expected).norm() < 1e-2 * expected.norm()
    with pytest.raises(TypeError, match="state_dtype"):
        mamba_chunk_scan_combined(**floats, **options, state_dtype=torch.int32)


def broadcast_token(floats, t):
    """Return one token's arguments, as Mamba-2 passes them."""
    token = {name: floats[name][:, t] for name in ("x", "B", "C", "z")}
    heads, size, state = floats["initial_states"].shape[1:]
    for name in ("D", "dt_bias"):
        token[name] = floats[name][:, None].expand(heads, size)
    token["dt"] = floats["dt"][:, t, :, None].expand(-1, heads, size)
    return {**token, "A": floats["A"][:, None, None].expand(heads, size, state)}


def test_the_step_is_clamped_at_zero_unless_told_otherwise(put):
    floats = sequence(put)
    floats["dt"] += 1
    for options in ({}, {"dt_limit": (-0.1, 0.3)}):
        y, states = loop(**floats, limit=options.get("dt_limit", (0, inf)))
        run = {"chunk_size": 7, **floats, **options}
        torch.testing.assert_close(mamba_chunk_scan_combined(**run), y)
        both = mamba_chunk_scan_combined(**run, return_final_states=True)
        torch.testing.assert_close(both, (y, states[:, -1]))


def test_seq_idx_resets_the_state_and_the_gradient(put):
    floats = sequence(put)
    floats["dt"] += 1.5
    leaves = [x.requires_grad_() for x in floats.values()]
    seq_idx = put([[0, 0, 0, 1, 2, 2, 2, 2, 2], [3, 3, 4, 4, 4, 4, 4, 4, 5]], dtype=torch.int32)
    found = mamba_chunk_scan_combined(chunk_size=4, **floats, seq_idx=seq_idx)
    expected, _ = loop(**floats, seq_idx=seq_idx)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), leaves) for y in (found, expected))
    )


@pytest.mark.parametrize("ids", [None, [0, 0, 0, 1, 2, 2, 2, 2, 2]])
def test_cu_seqlens_only_selects_states(put, ids):
    floats = sequence(put, batch=1)
    floats |= {"dt": floats["dt"] + 1.5, "seq_idx": ids and put([ids])}
    y, states = loop(**floats)
    run = {"chunk_size": 4, "cu_seqlens": put([0, 3, 3, 4, 9], dtype=torch.int32), **floats}
    torch.testing.assert_close(mamba_chunk_scan_combined(**run), y)
    selected = states[0, [2, 2, 3, 8]] * put([1, 0, 1, 1])[:, None, None, None]
    found = mamba_chunk_scan_combined(**run, return_varlen_states=True)
    torch.testing.assert_close(found, (y, selected))
    found = mamba_chunk_scan_combined(**run, return_final_states=True, return_varlen_states=True)
    torch.testing.assert_close(found, (y, states[:, -1], selected))


@pytest.mark.parametrize("gradient", [False, True])
def test_steps_continue_the_sequence_unclamped(put, gradient):
    floats = sequence(put, length=3)
    floats["A"].requires_grad_(gradient)
    y, states = loop(**floats, limit=(-inf, inf))
    state = floats["initial_states"].clone()
    found = torch.stack(
        [selective_state_update(state, **broadcast_token(floats, t)) for t in range(3)], 1
    )
    torch.testing.assert_close((found, state), (y, states[:, -1]))
    if gradient:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), floats["A"]) for y in (found, y)))


def test_a_step_in_a_pool_and_a_step_without_heads(put):
    floats = sequence(put, length=1, heads=1, groups=1)
    y, states = loop(**floats, limit=(-inf, inf))
    token, pool = broadcast_token(floats, 0), floats["initial_states"].flip(0)
    found = selective_state_update(pool, **token, state_batch_indices=put([1, -1]))
    torch.testing.assert_close(found, y[:, 0] * put([1, 0])[:, None, None])
    torch.testing.assert_close(pool, torch.stack([floats["initial_states"][1], states[0, 0]]))

    state = floats["initial_states"][:, 0].clone()
    flat = {name: x[0] if name in ("A", "D", "dt_bias") else x[:, 0] for name, x in token.items()}
    torch.testing.assert_close(selective_state_update(state, **flat), y[:, 0, 0])
    torch.testing.assert_close(state, states[:, 0, 0])


@pytest.mark.parametrize("name", ["A", "dt", "dt_bias"])
@pytest.mark.parametrize("heads_first", [True, False])
def test_values_may_differ_within_a_head(put, name, heads_first):
    floats = sequence(put, length=1)
    token, state = broadcast_token(floats, 0), floats["initial_states"]
    if not heads_first:
        state = state.transpose(1, 2).contiguous().transpose(1, 2)
    states = state.clone(), state.clone()
    same = selective_state_update(states[0], **token)
    changed = selective_state_update(states[1], **token | {name: 2 * token[name]})
    token[name] = token[name].clone()
    token[name][(slice(None),) * (1 + (name == "dt")) + (0,)] *= 2  # The first of each head.
    found = selective_state_update(state, **token)
    torch.testing.assert_close(found, torch.cat([changed[:, :, :1], same[:, :, 1:]], 2))
    torch.testing.assert_close(state, torch.cat([states[1][:, :, :1], states[0][:, :, 1:]], 2))


SHAPES = {"shared": (2, 3, 5), "grouped": (2, 2, 3, 5), "constant": (4, 3)}


def mamba_1(device, B="shared", C="shared"):
    shapes = dict.fromkeys(("u", "delta", "z"), (2, 4, 5)) | {"D": (4,), "delta_bias": (4,)}
    shapes |= {"A": (4, 3), "B": SHAPES[B], "C": SHAPES[C]}
    torch.manual_seed(0)
    floats = {name: torch.randn(shape).double().to(device) for name, shape in shapes.items()}
    return floats | {"A": -floats["A"].abs()}


def mamba_1_loop(u, delta, A, B, C, D, z, delta_bias):
    def at(x, t):
        if x.ndim == 2:
            return x
        return x[:, None, :, t] if x.ndim == 3 else x[..., t].repeat_interleave(2, 1)

    step, state, y = (delta + delta_bias[:, None]).exp().log1p(), 0, []
    for t in range(u.shape[2]):
        state = (step[..., t, None] * A).exp() * state + (step * u)[..., t, None] * at(B, t)
        y.append((state * at(C, t)).sum(-1))
    return (torch.stack(y, 2) + D[:, None] * u) * z * z.sigmoid(), state


@pytest.mark.parametrize(
    "forms", [("shared", "shared"), ("grouped", "shared"), ("constant", "grouped")], ids="-".join
)
def test_the_selective_scan_and_its_gradients(device, forms):
    floats = mamba_1(device, *forms)
    leaves = [x.requires_grad_() for x in floats.values()]
    found = selective_scan_fn(**floats, delta_softplus=True, return_last_state=True)
    expected = mamba_1_loop(**floats)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), leaves) for y, _ in (found, expected))
    )


def test_steps_of_mamba_1_follow_its_scan(device):
    floats = mamba_1(device)
    y, state = selective_scan_fn(**floats, delta_softplus=True), mamba_1_loop(**floats)[1]
    pool, slots = state.new_zeros(3, 4, 3), torch.tensor([2, 0], device=device)
    for t in range(5):
        u, delta, B, C, z = (floats[name][..., t] for name in ("u", "delta", "B", "C", "z"))
        rest = floats["D"], z, floats["delta_bias"], True, slots
        found = selective_state_update(pool, u, delta, floats["A"], B, C, *rest)
        torch.testing.assert_close(found, y[..., t])
    torch.testing.assert_close(pool[slots], state)


def test_a_selective_scan_that_cannot_be_computed_is_refused(device):
    floats = mamba_1(device)
    with pytest.raises(NotImplementedError, match="complex A"):
        selective_scan_fn(**floats | {"A": 1j * floats["A"]})
    with pytest.raises(ValueError, match=r"delta has shape \(2, 5, 4\), but must be \(2, 4, 5\)"):
        selective_scan_fn(**floats | {"delta": floats["delta"].mT})
    with pytest.raises(ValueError, match=r"B has shape \(4,\), but must be \(b, N, L\) or"):
        selective_scan_fn(**floats | {"B": floats["D"]})


def test_bad_arguments_are_named(put):
    run = {"chunk_size": 4, **sequence(put)}
    with pytest.raises(ValueError, match="cu_seqlens is None"):
        mamba_chunk_scan_combined(**run, return_varlen_states=True)
    with pytest.raises(ValueError, match="batch of 1"):
        mamba_chunk_scan_combined(**run, return_varlen_states=True, cu_seqlens=put([0, 9]))
    with pytest.raises(ValueError, match=r"seq_idx has shape \(1, 9\)"):
        mamba_chunk_scan_combined(**run, seq_idx=put([[0] * 9]))


def test_mamba_2_compiles_whole(put):
    floats, seq_idx = sequence(put), put([[0] * 4 + [1] * 5] * 2)

    def model():
        y, state = mamba_chunk_scan_combined(
            chunk_size=4, **floats, dt_softplus=True, seq_idx=seq_idx, return_final_states=True
        )
        return y, selective_state_update(state, **broadcast_token(floats, 0)), state

    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(), model())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
class TestAgainstThePackage:
    """A few calls with many options each, since every variant costs Triton a compile."""

    @pytest.fixture(autouse=True)
    def untuned(self, monkeypatch):
        """Leave each of the package's kernels one configuration: tuning takes minutes."""
        pytest.importorskip("mamba_ssm.ops.triton.ssd_combined")
        tuner = pytest.importorskip("triton.runtime.autotuner").Autotuner
        modules = [module for name, module in sys.modules.items() if name.startswith("mamba_ssm.")]
        for module in modules:
            for kernel in vars(module).values():
                if isinstance(kernel, tuner):
                    monkeypatch.setattr(kernel, "configs", kernel.configs[-1:])

    @pytest.fixture
    def floats(self):
        sizes = {"batch": 1, "length": 4096, "heads": 32, "size": 64, "groups": 1, "state": 128}
        floats = sequence(lambda x: torch.tensor(x, device="cuda", dtype=torch.float32), **sizes)
        floats["dt_bias"] -= 3
        return floats | {name: floats[name].bfloat16() for name in ("x", "B", "C", "z")}

    def compare(self, ours, theirs, run):
        described = [
            [(each.name, each.default) for each in inspect.signature(function).parameters.values()]
            for function in (ours, theirs)
        ]
        assert described[0][: len(described[1])] == described[1]  # Its release may lack the last.
        for found, expected in zip(run(ours), run(theirs), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            assert (found.float() - expected.float()).norm() < 1e-2 * expected.float().norm()

    def test_sequences(self, floats):
        package = pytest.importorskip("mamba_ssm.ops.triton.ssd_combined")
        offsets = torch.tensor([0, 300, 310, 4096], device="cuda", dtype=torch.int32)
        seq_idx = torch.repeat_interleave(offsets.diff())[None].int()
        options = {"seq_idx": seq_idx, "cu_seqlens": offsets, "dt_softplus": True}
        options |= {"return_final_states": True, "return_varlen_states": True}
        self.compare(
            mamba_chunk_scan_combined,
            package.mamba_chunk_scan_combined,
            lambda function: function(chunk_size=256, **floats, **options),
        )

    def test_gradients(self, floats):
        package = pytest.importorskip("mamba_ssm.ops.triton.ssd_combined")
        floats["dt"] = torch.nn.functional.softplus(floats["dt"] + floats["dt_bias"])
        leaves = [floats[name].requires_grad_() for name in ("x", "dt", "A", "B", "C", "D")]

        def run(function):
            y, state = function(*leaves[:5], 256, D=leaves[5], return_final_states=True)
            return torch.autograd.grad((y, state), leaves, (floats["z"], floats["initial_states"]))

        self.compare(mamba_chunk_scan_combined, package.mamba_chunk_scan_combined, run)

    def test_steps(self, floats):
        package = pytest.importorskip("mamba_ssm.ops.triton.selective_state_update")
        slot = torch.tensor([1], device="cuda", dtype=torch.int32)

        def run(function):
            pool, token = floats["initial_states"].repeat(3, 1, 1, 1), broadcast_token(floats, 0)
            return function(pool, **token, dt_softplus=True, state_batch_indices=slot), pool

        self.compare(selective_state_update, package.selective_state_update, run)

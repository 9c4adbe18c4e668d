"""The drop-in for causal-conv1d, against torch's convolution."""

import pytest

torch = pytest.importorskip("torch")

from xscan.compat.causal_conv1d import causal_conv1d_fn, causal_conv1d_update  # noqa: E402


@pytest.fixture
def floats(device):
    """Return inputs, the weight and bias, and the six inputs before."""
    torch.manual_seed(0)
    shapes = (3, 5, 7), (5, 4), (5,), (3, 5, 6)
    return [torch.randn(shape).double().to(device) for shape in shapes]


def convolved(x, weight, bias, past):
    inputs = torch.cat([past[..., -3:], x], dim=-1)
    return torch.nn.functional.silu(torch.conv1d(inputs, weight[:, None], bias, groups=5))


def test_states_go_in_and_come_out(floats):
    x, weight, bias, past = floats
    torch.testing.assert_close(
        causal_conv1d_fn(x, weight, bias, activation="silu"), convolved(x, weight, bias, 0 * past)
    )
    out = torch.empty_like(past[..., 3:])
    y, final = causal_conv1d_fn(x, weight, bias, None, past[..., 3:], True, out, "swish")
    assert final is out
    torch.testing.assert_close((y, final), (convolved(*floats), x[..., -3:]))


def test_seq_idx_separates_sequences_and_their_gradients(floats, put):
    x, weight, bias, past = leaves = [each.requires_grad_() for each in floats]
    seq_idx = put([[4, 4, 5, 6, 6, 6, 6], [6] * 7, [0, 0, 0, 0, 0, -1, -1]], dtype=torch.int32)
    found = causal_conv1d_fn(x, weight, bias, seq_idx, past[..., 3:], activation="silu")
    expected = convolved(*floats).clone()
    for span in (slice(2, 3), slice(3, 7)):
        expected[0, :, span] = convolved(x[0, :, span], weight, bias, 0 * past[0])
    expected[2, :, 5:] = 0
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), leaves) for y in (found, expected))
    )


@pytest.mark.parametrize("held", [3, 4, 6])
@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize("slots", [None, [-1, 0, 2], [-1, -1, -1]], ids=str)
def test_updates_continue_the_sequence(floats, put, held, ring, slots):
    x, weight, bias, past = floats
    expected, state, seen = convolved(*floats), past[..., -held:].clone(), put([0, 1, 8])
    last = x[..., -held:].clone()
    for row in range(3 * ring):
        state[row] = state[row].roll(int(seen[row]), -1)
        last[row] = last[row].roll(int(seen[row]) + 7, -1)
    if slots:  # Row 0 is skipped, row 1 moves to the first slot, and the second is a bystander.
        state, last, live = state[[1, 0, 2]], last[[1, 0, 2]], put(slots) >= 0
        expected = expected * live[:, None, None]
        last = torch.where(live[[1, 0, 2], None, None], last, state)
    for tokens, start in ((0, 0), (slice(1, 2), 1), (slice(2, 7), 2)):
        places = seen + start if ring else None
        y = causal_conv1d_update(
            x[..., tokens], state, weight, bias, "silu", places, slots and put(slots)
        )
        torch.testing.assert_close(y, expected[..., tokens])
    torch.testing.assert_close(state, last)


def test_updates_have_gradients(floats):
    x, weight, bias, past = leaves = [each.requires_grad_() for each in floats]
    state = past[..., -4:].clone()
    found = [causal_conv1d_update(token, state, weight, bias, "silu") for token in x.unbind(2)]
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), leaves) for y in (torch.stack(found), convolved(*floats)))
    )


def test_bad_arguments_are_named_and_nothing_is_written(floats, put):
    x, weight, bias, past = floats
    state = past[..., 2:].clone()
    with pytest.raises(NotImplementedError, match="activation is 'relu'"):
        causal_conv1d_fn(x, weight, activation="relu")
    with pytest.raises(ValueError, match=r"x has shape \(5, 7\), but must be \(b, E, L\)"):
        causal_conv1d_fn(x[0], weight)
    with pytest.raises(ValueError, match=r"seq_idx has shape \(1, 7\)"):
        causal_conv1d_fn(x, weight, seq_idx=put([[0] * 7]))
    with pytest.raises(ValueError, match="conv_state holds 2 inputs"):
        causal_conv1d_update(x, state[..., :2], weight)
    for tokens in (x, x[..., 0]):
        with pytest.raises(ValueError, match="bias has shape"):
            causal_conv1d_update(tokens, state, weight, bias[1:])
    assert torch.equal(state, past[..., 2:])

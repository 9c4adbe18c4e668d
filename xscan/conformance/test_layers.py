"""`ssd`: its options, sizes, types and layouts."""

import numpy as np
import pytest

from xscan.conformance import layer, samples
from xscan.conformance.checks import assert_equal
from xscan.conformance.layouts import LAYOUTS, Layout, Placed

HALF_AND_FULL = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def test_the_result_has_names(target):
    operands, _ = layer.positional(target.put(layer.sample()))
    result = target.call("ssd", *operands)
    assert result.y is result[0]
    assert result.state is result[1]


@HALF_AND_FULL
@pytest.mark.parametrize(
    "extras", ["", "D", "D[H,P]", "z", "dt_bias", "softplus", "dt_limit", "log_decay"]
)
def test_options(target, dtype, extras):
    layer.check(target, layer.sample(dtype=dtype, extras=extras))


@pytest.mark.parametrize("dtype", samples.FLOATS)
def test_types(target, dtype):
    layer.check(target, layer.sample(1, 300, 4, 64, 1, 128, dtype=dtype, extras=layer.EVERYTHING))


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        ("bfloat16", dict.fromkeys(["dt", "A", "D", "dt_bias", "initial_state"], "bfloat16")),
        ("float32", {"B": "float16", "z": "bfloat16"}),
        ("float32", dict.fromkeys(["dt", "A", "C", "initial_state"], "float64")),
    ],
    ids=["all-half", "narrower", "wider"],
)
def test_operands_differ_in_type(target, dtype, changes):
    arguments = layer.sample(dtype=dtype, extras=layer.EVERYTHING)
    layer.check(target, arguments | {k: arguments[k].astype(to) for k, to in changes.items()})


@HALF_AND_FULL
@pytest.mark.parametrize("L", [1, 2, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 255, 257, 513])
def test_lengths(target, dtype, L):
    layer.check(target, layer.sample(L=L, dtype=dtype, extras=layer.EVERYTHING))


@HALF_AND_FULL
@pytest.mark.parametrize(
    ("P", "N"), [(1, 1), (24, 96), (80, 129), (1, 256), (128, 64), (64, 256), (130, 300)]
)
def test_head_and_state_sizes(target, dtype, P, N):
    layer.check(target, layer.sample(1, 100, 3, P, 1, N, dtype=dtype, extras=layer.EVERYTHING))


@HALF_AND_FULL
@pytest.mark.parametrize(("H", "G"), [(1, 1), (3, 3), (6, 2), (10, 1), (24, 3)])
def test_groups(target, dtype, H, G):
    layer.check(target, layer.sample(H=H, G=G, dtype=dtype, extras=layer.EVERYTHING))


@HALF_AND_FULL
def test_one_long_sequence(target, dtype):
    arguments = layer.sample(1, 5003, 2, 64, 1, 64, dtype=dtype, extras=layer.EVERYTHING)
    layer.check(target, arguments)
    # With so slow a decay, every part of a split sequence reaches the end.
    layer.check(target, arguments | {"A": np.float32([-0.01, -0.1])}, slack=4)


@HALF_AND_FULL
def test_long_packed_sequences(target, dtype):
    """Some end inside a part of a split length, some at its edge, and one spans many parts."""
    arguments = layer.sample(1, 5003, 2, 64, 1, 64, dtype=dtype, extras=layer.EVERYTHING)
    arguments["cu_seqlens"] = [0, 3, 1024, 1024, 1100, 4500, 5003]
    arguments["initial_state"] = samples.values((6, 2, 64, 64))
    arguments["x"][0, 1024:1100] = np.nan
    layer.check(target, arguments | {"A": np.float32([-1, -0.1])})


@HALF_AND_FULL
def test_many_heads(target, dtype):
    layer.check(target, layer.sample(9, 130, 32, dtype=dtype, extras=layer.EVERYTHING))


def test_a_batch_past_the_grid_limit(target):
    layer.check(target, layer.sample(70_000, 2, 1, 1, 1, 1, extras=layer.EVERYTHING))


@pytest.mark.parametrize("size", ["b", "L", "H", "P", "N"])
@pytest.mark.parametrize("extras", ["", layer.EVERYTHING])
def test_empty_sizes(target, size, extras):
    layer.check(target, layer.sample(**{size: 0}, extras=extras))


@HALF_AND_FULL
def test_pieces_equal_the_whole(target, dtype):
    arguments = layer.sample(L=150, dtype=dtype, extras=layer.EVERYTHING)
    state, outputs = arguments["initial_state"], []
    for piece in (slice(67), slice(67, None)):
        y, state = layer.run(target, layer.tokens(arguments, piece) | {"initial_state": state})
        outputs.append(y)
    layer.assert_right((np.concatenate(outputs, axis=1), state), arguments)


@HALF_AND_FULL
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(target, dtype, layout):
    arguments = layer.sample(dtype=dtype, extras=f"{layer.EVERYTHING} D[H,P]")
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            arguments[name] = Placed(value, LAYOUTS[layout])
    layer.check(target, arguments)


@HALF_AND_FULL
def test_time_is_the_contiguous_axis(target, dtype):
    arguments = layer.sample(L=136, dtype=dtype, extras=layer.EVERYTHING)
    layout = Layout(order=(0, 2, 3, 1))
    layer.check(target, arguments | {name: Placed(arguments[name], layout) for name in "xBC"})


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("start", [0, 1, 3])
def test_slices_of_one_projection(target, dtype, start):
    arguments = layer.sample(H=1, P=64, G=1, N=32, dtype=dtype, extras=layer.EVERYTHING)
    padding = np.full((2, 70, 1, start), np.nan, dtype)
    projection = target.put(np.concatenate([padding, *(arguments[k] for k in "xBC")], axis=-1))
    ends = {"x": (0, 64), "B": (64, 96), "C": (96, 128)}
    slices = {k: projection[..., start + low : start + high] for k, (low, high) in ends.items()}
    operands, options = layer.positional(target.put(arguments) | slices)
    layer.assert_right(target.get(target.call("ssd", *operands, **options)), arguments)


@HALF_AND_FULL
def test_broadcast_operands(target, dtype):
    arguments = layer.sample(dtype=dtype, extras=layer.EVERYTHING)
    for name, axis in {"dt": 1, "A": 0, "B": 0, "C": 2, "z": 3, "initial_state": 0}.items():
        value = arguments[name]
        arguments[name] = Placed(value.take([0], axis), shape=value.shape)
    layer.check(target, arguments)


@HALF_AND_FULL
@pytest.mark.parametrize("form", [list, np.int32, np.int64])
def test_packed_sequences(target, dtype, form):
    offsets = form([0, 0, 5, 70, 71, 71, 135, 400, 400])
    arguments = layer.sample(1, 400, dtype=dtype, extras=layer.EVERYTHING)
    initial = samples.values((8, 4, 32, 16))
    _, state = layer.check(target, arguments | {"cu_seqlens": offsets, "initial_state": initial})
    assert_equal(state[[0, 4, 7]], initial[[0, 4, 7]])


@HALF_AND_FULL
@pytest.mark.parametrize(
    "offsets", [[0, 200], list(range(201)), [0, 64, 64, 128, 200]], ids=["one", "each", "round"]
)
def test_packed_sequences_start_from_zero(target, dtype, offsets):
    layer.check(target, layer.sample(1, 200, dtype=dtype) | {"cu_seqlens": offsets})


def test_offsets_are_a_view(target):
    offsets = Placed(np.uint8([0, 5, 70, 200]), LAYOUTS["strided"])
    layer.check(target, layer.sample(1, 200) | {"cu_seqlens": offsets})


def test_packed_sequences_that_are_all_empty(target):
    initial = {"initial_state": samples.values((2, 4, 32, 16)), "cu_seqlens": [0, 0, 0]}
    layer.check(target, layer.sample(1, 0) | initial)


@HALF_AND_FULL
@pytest.mark.parametrize("operand", ["x", "dt", "B", "C", "initial_state"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_packed_sequences_do_not_leak(target, dtype, operand, poison):
    arguments = layer.sample(1, 200, dtype=dtype)
    arguments |= {"cu_seqlens": [0, 5, 70, 71, 71, 200]}
    arguments |= {"initial_state": samples.values((5, 4, 32, 16))}
    spoiled = arguments[operand].copy()
    spoiled[1 if operand == "initial_state" else (0, [5, 40, 69])] = poison
    y, state = layer.run(target, arguments | {operand: spoiled})
    right_y, right_state = layer.expected(arguments)
    y[:, 5:70], state[1] = right_y[:, 5:70], right_state[1]
    layer.assert_right((y, state), arguments)


@HALF_AND_FULL
def test_a_nan_stays_in_its_own_row_and_head(target, dtype):
    arguments = layer.sample(L=150, dtype=dtype)
    spoiled = arguments["x"].copy()
    spoiled[0, 90, 1] = np.nan
    y, state = layer.run(target, arguments | {"x": spoiled})
    assert np.isnan(y[0, 90:, 1]).all()
    assert np.isnan(state[0, 1]).all()
    right_y, right_state = layer.expected(arguments)
    y[0, :, 1], state[0, 1] = right_y[0, :, 1], right_state[0, 1]
    layer.assert_right((y, state), arguments)


@pytest.mark.parametrize(
    "offsets", [[0, 150, 20, 200], [-(2**31), -5, 2**31 - 1, 200], [0, 5, 70, 10**6]], ids=str
)
def test_bad_offsets_are_refused_or_harmless(target, offsets):
    arguments = layer.sample(1, 200)
    operands, _ = layer.positional(target.put(arguments))
    on_device = target.put(np.int32(offsets))
    if target.backend.peek(on_device) is None:
        target.get(target.call("ssd", *operands, cu_seqlens=on_device))
    else:
        with pytest.raises(ValueError, match="cu_seqlens"):
            target.call("ssd", *operands, cu_seqlens=on_device)
    layer.assert_right(target.get(target.call("ssd", *operands)), arguments)

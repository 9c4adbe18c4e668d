"""What every layer does with a sequence: its options, sizes, types, layouts and packing."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import EVERY_LAYER, HALF_AND_FULL, each
from xscan.conformance.layouts import LAYOUTS, Layout, Placed


def arrays(arguments):
    return {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}


@EVERY_LAYER
def test_the_result_has_names(target, layer):
    operands, _ = layer.positional(target.put(layer.sample()))
    result = target.call(layer.name, *operands)
    assert result.y is result[0]
    assert result.state is result[1]


@HALF_AND_FULL
@each("extras", lambda layer: layer.extras)
def test_options(target, layer, dtype, extras):
    layer.check(target, layer.sample(dtype=dtype, extras=extras))


@EVERY_LAYER
@pytest.mark.parametrize("dtype", samples.FLOATS)
def test_types(target, layer, dtype):
    layer.check(target, layer.full(1, 300, dtype=dtype, **layer.real_heads))


@EVERY_LAYER
@pytest.mark.parametrize("mix", ["all-half", "narrower", "wider"])
def test_operands_differ_in_type(target, layer, mix):
    arguments = layer.full()
    others = [name for name in arrays(arguments) if name != layer.narrow[0]]
    changes = {
        "all-half": dict.fromkeys(arrays(arguments), "bfloat16"),
        "narrower": {layer.narrow[1]: "float16", layer.narrow[-1]: "bfloat16"},
        "wider": dict.fromkeys(set(others) - {layer.narrow[1]}, "float64"),
    }[mix]
    layer.check(target, arguments | {k: arguments[k].astype(to) for k, to in changes.items()})


@EVERY_LAYER
@HALF_AND_FULL
def test_lengths(target, layer, dtype):
    for length in (1, 2, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 255, 257, 513):
        layer.check(target, layer.full(L=length, dtype=dtype))


@HALF_AND_FULL
@each("sizes", lambda layer: layer.odd_sizes)
def test_sizes(target, layer, dtype, sizes):
    layer.check(target, layer.full(dtype=dtype, **sizes))


@EVERY_LAYER
@HALF_AND_FULL
def test_one_long_sequence(target, layer, dtype):
    arguments = layer.full(1, 5003, dtype=dtype, **layer.few_heads)
    layer.check(target, arguments)
    # With so slow a decay, every part of a split sequence reaches the end.
    slow = {name: arguments[name] / 200 for name in ("A", "log_decay") if name in arguments}
    layer.check(target, arguments | slow, slack=4)


@EVERY_LAYER
@HALF_AND_FULL
def test_long_packed_sequences(target, layer, dtype):
    """Some end inside a part of a split length, some at its edge, and one spans many parts."""
    arguments = layer.full(1, 5003, dtype=dtype, **layer.few_heads)
    arguments["cu_seqlens"] = [0, 3, 1024, 1024, 1100, 4500, 5003]
    arguments["initial_state"] = layer.states(arguments, 6)
    arguments[layer.narrow[0]][0, 1024:1100] = np.nan
    slower = {name: arguments[name] / 16 for name in ("A", "log_decay") if name in arguments}
    layer.check(target, arguments | slower)


@EVERY_LAYER
def test_a_batch_past_the_grid_limit(target, layer):
    layer.check(target, layer.full(**dict.fromkeys(layer.sizes, 1) | {"b": 70_000, "L": 2}))


@each("size", lambda layer: [size for size in layer.sizes if size not in "GW"])
def test_empty_sizes(target, layer, size):
    layer.check(target, layer.sample(**{size: 0}))
    layer.check(target, layer.full(**{size: 0}))


@EVERY_LAYER
@HALF_AND_FULL
def test_pieces_equal_the_whole(target, layer, dtype):
    arguments = layer.full(L=150, dtype=dtype)
    state, outputs = arguments["initial_state"], []
    for piece in (slice(67), slice(67, 68), slice(68, None)):
        y, state = layer.run(target, layer.tokens(arguments, piece) | {"initial_state": state})
        outputs.append(y)
    layer.assert_right((np.concatenate(outputs, axis=1), state), arguments)


@EVERY_LAYER
@HALF_AND_FULL
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(target, layer, dtype, layout):
    arguments = layer.sample(dtype=dtype, extras=f"{layer.everything} {layer.widest}")
    views = {name: Placed(x, LAYOUTS[layout]) for name, x in arrays(arguments).items()}
    layer.check(target, arguments | views)


@EVERY_LAYER
@HALF_AND_FULL
def test_time_is_the_contiguous_axis(target, layer, dtype):
    arguments = layer.full(L=136, dtype=dtype)
    for name in set(layer.leading) & set(layer.per_token):
        order = (0, *range(2, arguments[name].ndim), 1)
        arguments[name] = Placed(arguments[name], Layout(order=order))
    layer.check(target, arguments)


@EVERY_LAYER
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("start", [0, 1, 3])
def test_slices_of_one_projection(target, layer, dtype, start):
    arguments, slices = layer.full(dtype=dtype, **layer.few_heads), {}
    for name in set(layer.narrow) & set(layer.per_token):
        x = arguments[name]
        margins = [(0, 0)] * (x.ndim - 1) + [(start, 64)]
        projection = target.put(np.pad(x, margins, constant_values=np.nan))
        slices[name] = projection[..., start : start + x.shape[-1]]
    operands, options = layer.positional(target.put(arguments) | slices)
    layer.assert_right(target.get(target.call(layer.name, *operands, **options)), arguments)


@EVERY_LAYER
@HALF_AND_FULL
def test_broadcast_operands(target, layer, dtype):
    arguments = layer.full(dtype=dtype)
    for place, (name, x) in enumerate(arrays(arguments).items()):
        arguments[name] = Placed(x.take([0], place % x.ndim), shape=x.shape) if place else x
    layer.check(target, arguments)


@EVERY_LAYER
@HALF_AND_FULL
@pytest.mark.parametrize("form", [list, np.int32, np.int64])
def test_packed_sequences(target, layer, dtype, form):
    offsets = form([0, 0, 5, 70, 71, 71, 135, 400, 400])
    arguments = layer.full(1, 400, dtype=dtype)
    initial = layer.states(arguments, 8)
    _, state = layer.check(target, arguments | {"cu_seqlens": offsets, "initial_state": initial})
    assert_equal(state[[0, 4, 7]], initial[[0, 4, 7]])


@EVERY_LAYER
@HALF_AND_FULL
def test_packed_sequences_start_from_zero(target, layer, dtype):
    for offsets in ([0, 200], list(range(201)), [0, 64, 64, 128, 200]):
        layer.check(target, layer.sample(1, 200, dtype=dtype) | {"cu_seqlens": offsets})


@EVERY_LAYER
def test_offsets_are_a_view(target, layer):
    offsets = Placed(np.uint8([0, 5, 70, 200]), LAYOUTS["strided"])
    layer.check(target, layer.sample(1, 200) | {"cu_seqlens": offsets})


@EVERY_LAYER
def test_packed_sequences_that_are_all_empty(target, layer):
    arguments = layer.sample(1, 0) | {"cu_seqlens": [0, 0, 0]}
    layer.check(target, arguments | {"initial_state": layer.states(arguments, 2)})


@EVERY_LAYER
@HALF_AND_FULL
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_packed_sequences_do_not_leak(target, layer, dtype, poison):
    arguments = layer.full(1, 200, dtype=dtype) | {"cu_seqlens": [0, 5, 70, 71, 71, 200]}
    arguments["initial_state"] = layer.states(arguments, 5)
    right_y, right_state = layer.expected(arguments)
    for name in {*layer.per_token, "initial_state"} & arguments.keys():
        spoiled = arguments[name].copy()
        spoiled[1 if name == "initial_state" else (0, [5, 40, 69])] = poison
        y, state = layer.run(target, arguments | {name: spoiled})
        y[:, 5:70], state[1] = right_y[:, 5:70], right_state[1]
        layer.assert_right((y, state), arguments)


@EVERY_LAYER
@HALF_AND_FULL
def test_a_nan_stays_in_its_own_row_and_head(target, layer, dtype):
    arguments = layer.sample(L=150, dtype=dtype)
    arguments[layer.narrow[0]][0, 90, 1] = np.nan
    (y, state), (right_y, right_state) = layer.run(target, arguments), layer.expected(arguments)
    y[0, :90, 1] = right_y[0, :90, 1]  # A chunk's matrix products may take it back in time.
    assert np.isnan(right_y[0, 90, 1]).all()
    assert_equal(np.isnan(state), np.isnan(right_state))
    layer.assert_right((y, state), arguments)


@EVERY_LAYER
@pytest.mark.parametrize(
    "offsets", [[0, 150, 20, 200], [-(2**31), -5, 2**31 - 1, 200], [0, 5, 70, 10**6]], ids=str
)
def test_bad_offsets_are_refused_or_harmless(target, layer, offsets):
    arguments = layer.sample(1, 200)
    operands, _ = layer.positional(target.put(arguments))
    on_device = target.put(np.int32(offsets))
    if target.backend.peek(on_device) is None:
        target.get(target.call(layer.name, *operands, cu_seqlens=on_device))
    else:
        with pytest.raises(ValueError, match="cu_seqlens"):
            target.call(layer.name, *operands, cu_seqlens=on_device)
    layer.assert_right(target.get(target.call(layer.name, *operands)), arguments)

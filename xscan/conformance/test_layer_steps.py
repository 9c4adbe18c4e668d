"""What every layer's step does: one token, in place, and from a pool of states."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, relative_error
from xscan.conformance.layers import BOUNDS, EVERY_LAYER, each
from xscan.conformance.layouts import DENSE, LAYOUTS, Placed
from xscan.conformance.target import same_bits


def check_step(target, layer, arguments, layout=DENSE):
    """Take the one token of a sequence's arguments as a step."""
    given = layer.tokens(arguments, 0) | {"state": arguments["initial_state"]}
    placed = {k: Placed(v, layout) if isinstance(v, np.ndarray) else v for k, v in given.items()}
    y, state = layer.run(target, placed)
    layer.assert_right((y[:, None], state), arguments)


def step_in_place(target, layer, arguments, state, **options):
    """Return `y` on the host, with a length of one."""
    target.needs_mutable()
    operands, others = layer.positional(target.put(layer.tokens(arguments, 0) | options))
    result = target.call(f"{layer.name}_step", *operands, **others, state=state, inplace=True)
    assert result.state is state
    return target.get(result.y)[:, None]


@each(
    "extras", lambda layer: [name for name in layer.extras if name not in layer.everything.split()]
)
def test_options(target, layer, extras):
    check_step(target, layer, layer.sample(L=1, extras=f"{extras} initial_state"))


@EVERY_LAYER
@pytest.mark.parametrize("dtype", samples.FLOATS)
def test_types(target, layer, dtype):
    check_step(target, layer, layer.full(L=1, dtype=dtype, **layer.real_heads))


@each("sizes", lambda layer: layer.odd_sizes)
def test_sizes(target, layer, sizes):
    check_step(target, layer, layer.full(**sizes | {"L": 1}))


@EVERY_LAYER
def test_a_batch_past_the_grid_limit(target, layer):
    check_step(target, layer, layer.full(**dict.fromkeys(layer.sizes, 1) | {"b": 70_000}))


@each("size", lambda layer: [size for size in layer.sizes if size not in "LGW"])
def test_empty_sizes(target, layer, size):
    check_step(target, layer, layer.full(L=1, **{size: 0}))


@EVERY_LAYER
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(target, layer, layout):
    check_step(target, layer, layer.full(L=1), LAYOUTS[layout])


@EVERY_LAYER
def test_steps_continue_a_sequence(target, layer):
    arguments = layer.full(L=75)
    first = layer.tokens(arguments, slice(70)) | {"initial_state": arguments["initial_state"]}
    y, state = layer.run(target, first)
    for t in range(70, 75):
        one, state = layer.run(target, layer.tokens(arguments, t) | {"state": state})
        y = np.concatenate([y, one[:, None]], axis=1)
    layer.assert_right((y, state), arguments)


@each("extras", lambda layer: [name for name in layer.extras if "log_decay" in name])
def test_an_infinite_decay_forgets(target, layer, extras):
    arguments = layer.sample(L=1, extras=f"{extras} initial_state")
    arguments["log_decay"][0] = -np.inf
    check_step(target, layer, arguments)


@EVERY_LAYER
@pytest.mark.parametrize("layout", ["offset", "strided", "transposed"])
def test_in_place(target, layer, layout):
    arguments, layout = layer.full(L=1), LAYOUTS[layout]
    before = arguments["initial_state"]
    whole = target.put(layout.surround(before))
    state = layout.select(whole, before.shape)
    y = step_in_place(target, layer, arguments, state)
    layer.assert_right((y, target.get(state)), arguments)
    assert same_bits(target.get(whole), layout.surround(target.get(state)))


@EVERY_LAYER
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_in_place_keeps_the_states_type(target, layer, dtype):
    arguments = layer.full(L=1)
    arguments["initial_state"] = arguments["initial_state"].astype(dtype)
    state = target.put(arguments["initial_state"])
    y = step_in_place(target, layer, arguments, state)
    for actual, expected in zip((y, target.get(state)), layer.expected(arguments), strict=True):
        assert relative_error(actual, expected) <= max(BOUNDS[dtype], BOUNDS["float32"])


@EVERY_LAYER
@pytest.mark.parametrize("form", [list, np.int32, np.int64])
def test_a_pool_of_states(target, layer, form):
    arguments = layer.full(4, 1)
    arguments[layer.narrow[0]][1] = np.nan
    before = layer.states(arguments, 7)
    pool = target.put(before)
    y = step_in_place(target, layer, arguments, pool, state_indices=form([5, -1, 0, 2]))
    after, rows, slots = target.get(pool), [0, 2, 3], [5, 0, 2]
    assert_equal(y[1], np.zeros_like(y[1]))
    assert_equal(np.delete(after, slots, axis=0), np.delete(before, slots, axis=0))
    active = {k: v[rows] if k in layer.per_token else v for k, v in arguments.items()}
    layer.assert_right((y[rows], after[slots]), active | {"initial_state": before[slots]})


@EVERY_LAYER
def test_a_slot_past_the_pool_is_refused_or_harmless(target, layer):
    arguments = layer.full(L=1)
    before = layer.states(arguments, 9)
    whole, indices = target.put(before), np.int32([3, 2**31 - 1])
    if target.backend.peek(whole) is None:
        step_in_place(target, layer, arguments, whole[:3, ...], state_indices=indices)
    else:
        with pytest.raises(ValueError, match="state_indices"):
            step_in_place(target, layer, arguments, whole[:3, ...], state_indices=indices)
    assert_equal(target.get(whole)[3:], before[3:])

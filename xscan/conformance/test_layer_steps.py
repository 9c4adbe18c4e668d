"""`ssd_step`."""

import numpy as np
import pytest

from xscan.conformance import layer, samples
from xscan.conformance.checks import assert_equal, relative_error
from xscan.conformance.layouts import DENSE, LAYOUTS, Placed
from xscan.conformance.target import same_bits


def one_token(extras=layer.EVERYTHING, **sizes):
    """Return the arguments of `ssd` for one token, from a state."""
    return layer.sample(L=1, extras=f"{extras} initial_state", **sizes)


def check_step(target, arguments, layout=DENSE):
    given = layer.tokens(arguments, 0) | {"state": arguments["initial_state"]}
    placed = {k: Placed(v, layout) if isinstance(v, np.ndarray) else v for k, v in given.items()}
    y, state = layer.run(target, placed, "ssd_step")
    layer.assert_right((y[:, None], state), arguments)


def step_in_place(target, arguments, state, **options):
    """Return `y` on the host, with a length of one."""
    target.needs_mutable()
    operands, others = layer.positional(target.put(layer.tokens(arguments, 0) | options))
    result = target.call("ssd_step", *operands, **others, state=state, inplace=True)
    assert result.state is state
    return target.get(result.y)[:, None]


@pytest.mark.parametrize("extras", ["", "D[H,P] dt_bias", "log_decay"])
def test_options(target, extras):
    check_step(target, one_token(extras))


@pytest.mark.parametrize("dtype", samples.FLOATS)
def test_types(target, dtype):
    check_step(target, one_token(dtype=dtype, P=64, N=128))


@pytest.mark.parametrize(
    "sizes",
    [
        {"P": 1, "N": 1},
        {"H": 3, "G": 1, "P": 24, "N": 96},
        {"H": 6, "G": 3, "P": 80, "N": 129},
        {"P": 5, "N": 600},
        {"b": 70_000, "H": 1, "G": 1, "P": 1, "N": 2},
        *({size: 0} for size in "bHPN"),
    ],
    ids=str,
)
def test_sizes(target, sizes):
    check_step(target, one_token(**sizes))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(target, layout):
    check_step(target, one_token(), LAYOUTS[layout])


def test_steps_continue_a_sequence(target):
    arguments = layer.sample(L=75, extras="D z softplus dt_limit")
    y, state = layer.run(target, layer.tokens(arguments, slice(70)))
    for t in range(70, 75):
        one, state = layer.run(target, layer.tokens(arguments, t) | {"state": state}, "ssd_step")
        y = np.concatenate([y, one[:, None]], axis=1)
    layer.assert_right((y, state), arguments)


def test_an_infinite_decay_forgets(target):
    arguments = one_token("log_decay")
    arguments["log_decay"][0] = -np.inf
    check_step(target, arguments)


@pytest.mark.parametrize("layout", ["offset", "strided", "transposed"])
def test_in_place(target, layout):
    arguments, layout = one_token(), LAYOUTS[layout]
    before = arguments["initial_state"]
    whole = target.put(layout.surround(before))
    state = layout.select(whole, before.shape)
    y = step_in_place(target, arguments, state)
    layer.assert_right((y, target.get(state)), arguments)
    assert same_bits(target.get(whole), layout.surround(target.get(state)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_in_place_keeps_the_states_type(target, dtype):
    arguments = one_token()
    arguments["initial_state"] = arguments["initial_state"].astype(dtype)
    state = target.put(arguments["initial_state"])
    y = step_in_place(target, arguments, state)
    for actual, expected in zip((y, target.get(state)), layer.expected(arguments), strict=True):
        assert relative_error(actual, expected) <= max(layer.BOUNDS[dtype], layer.BOUNDS["float32"])


@pytest.mark.parametrize("form", [list, np.int32, np.int64])
def test_a_pool_of_states(target, form):
    arguments, before = one_token(b=4), samples.values((7, 4, 32, 16))
    arguments["x"][1] = np.nan
    pool = target.put(before)
    y = step_in_place(target, arguments, pool, state_indices=form([5, -1, 0, 2]))
    after, rows, slots = target.get(pool), [0, 2, 3], [5, 0, 2]
    assert_equal(y[1], np.zeros_like(y[1]))
    assert_equal(np.delete(after, slots, axis=0), np.delete(before, slots, axis=0))
    active = {k: v[rows] if k in layer.PER_TOKEN else v for k, v in arguments.items()}
    layer.assert_right((y[rows], after[slots]), active | {"initial_state": before[slots]})


def test_a_slot_past_the_pool_is_refused_or_harmless(target):
    before = samples.values((9, 4, 32, 16))
    whole, indices = target.put(before), np.int32([3, 2**31 - 1])
    if target.backend.peek(whole) is None:
        step_in_place(target, one_token(), whole[:3, ...], state_indices=indices)
    else:
        with pytest.raises(ValueError, match="state_indices"):
            step_in_place(target, one_token(), whole[:3, ...], state_indices=indices)
    assert_equal(target.get(whole)[3:], before[3:])

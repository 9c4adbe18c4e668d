"""A layer refuses bad input by the argument's name, before it writes anything."""

import numpy as np
import pytest

from xscan.conformance.layers import CAUSAL_CONV, DELTA_RULE, EVERY_LAYER, SELECTIVE_SCAN, SSD


def zeros(*shape):
    return np.zeros(shape, np.float32)


def assert_refused(target, layer, arguments, changes, error=ValueError):
    """Require an error that names the first of the changes."""
    with pytest.raises(error, match=rf"\b{next(iter(changes))}\b"):
        layer.run(target, arguments | changes)


@EVERY_LAYER
def test_every_operands_rank_and_type(target, layer):
    arguments = layer.full(1, 8)
    for name, x in arguments.items():
        if isinstance(x, np.ndarray):
            assert_refused(target, layer, arguments, {name: x[None, None]})
            assert_refused(target, layer, arguments, {name: x.astype("int32")}, TypeError)
            assert_refused(target, layer, arguments, {name: x.astype("complex64")}, TypeError)


@EVERY_LAYER
def test_offsets(target, layer):
    arguments = layer.sample(1, 8)
    for offsets in ([1, 8], [0, 7], [0, 5, 3, 8], []):
        assert_refused(target, layer, arguments, {"cu_seqlens": offsets})
    assert_refused(target, layer, arguments, {"cu_seqlens": np.float32([0, 8])}, TypeError)
    assert_refused(target, layer, layer.sample(2, 8), {"cu_seqlens": [0, 8]})
    too_few = {"initial_state": layer.states(arguments, 1), "cu_seqlens": [0, 3, 8]}
    assert_refused(target, layer, arguments, too_few)


@pytest.mark.parametrize(
    ("layer", "changes"),
    [
        (SSD, {"dt": zeros(1, 7, 4)}),
        (SSD, {"A": zeros(3)}),
        (SSD, {"A": None}),
        (SSD, {"log_decay": zeros(1, 8, 4)}),
        (SSD, {"B": zeros(1, 8, 3, 16), "C": zeros(1, 8, 3, 16)}),
        (SSD, {"C": zeros(1, 8, 2, 15)}),
        (SSD, {"D": zeros(32)}),
        (SSD, {"z": zeros(1, 8, 4, 1)}),
        (SSD, {"dt_bias": zeros(1)}),
        (SSD, {"dt_limit": (2, 1)}),
        (SSD, {"dt_limit": (0, zeros())}),
        (SSD, {"initial_state": zeros(1, 4, 16, 32)}),
        (DELTA_RULE, {"k": zeros(1, 8, 2, 31)}),
        (DELTA_RULE, {"q": zeros(1, 8, 3, 32), "k": zeros(1, 8, 3, 32)}),
        (DELTA_RULE, {"beta": zeros(1, 8, 2)}),
        (DELTA_RULE, {"log_decay": zeros(1, 8, 4, 48)}),
        (DELTA_RULE, {"initial_state": zeros(1, 4, 48, 32)}),
        (SELECTIVE_SCAN, {"A": zeros(47, 16)}),
        (SELECTIVE_SCAN, {"B": zeros(1, 8, 5, 16), "C": zeros(1, 8, 5, 16)}),
        (CAUSAL_CONV, {"weight": zeros(48, 0)}),
        (CAUSAL_CONV, {"activation": "relu"}),
        (CAUSAL_CONV, {"initial_state": zeros(1, 48, 4)}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else str(value),
)
def test_sizes_and_options(target, layer, changes):
    assert_refused(target, layer, layer.sample(1, 8), changes)


def test_a_scale_that_is_an_array(target):
    assert_refused(target, DELTA_RULE, DELTA_RULE.sample(1, 8), {"scale": zeros()}, TypeError)


@EVERY_LAYER
def test_steps(target, layer):
    target.needs_mutable()
    sample, y = layer.sample(), layer.narrow[0]
    arguments = layer.tokens(sample, 0) | {"state": 0 * layer.states(sample, 2), "inplace": True}
    for changes in (
        {"state": 0 * layer.states(sample, 3)},
        {y: sample[y][:, :1]},
        {"state_indices": [0, 1], "inplace": False},
        {"state_indices": [0]},
        {"state_indices": [0, 2]},
    ):
        operands, options = layer.positional(target.put(arguments | changes))
        with pytest.raises(ValueError, match=rf"\b{next(iter(changes))}\b"):
            target.call(f"{layer.name}_step", *operands, **options)
        assert not target.get(options["state"]).any()

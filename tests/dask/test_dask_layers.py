"""Layers whose batch and length are in chunks."""

import numpy as np
import pytest

from xscan.conformance.checks import relative_error
from xscan.conformance.layers import EVERY_LAYER, SSD, each
from xscan.conformance.layers.ssd import ones
from xscan.frontend.function import REGISTRY

OFFSETS = [0, 0, 5, 6, 6, 7, 50, 61, 70, 70]


def check_packed(chunked, layer):
    chunked.chunks, arguments = 24, layer.sample(b=1)
    layer.check(chunked, arguments | {"cu_seqlens": OFFSETS})
    initial = layer.states(arguments, 9)
    layer.check(chunked, arguments | {"cu_seqlens": np.array(OFFSETS), "initial_state": initial})


@each("extras", lambda layer: ["", layer.everything, f"{layer.widest} initial_state"])
def test_sequences(chunked, layer, extras):
    layer.check(chunked, layer.sample(b=3, extras=extras))


def test_decays_of_ones_own(chunked):
    SSD.check(chunked, SSD.sample(b=3, extras="log_decay"))


@EVERY_LAYER
def test_packed_sequences(chunked, layer):
    check_packed(chunked, layer)


def test_without_transitions_the_state_passes_from_chunk_to_chunk(chunked, monkeypatch):
    monkeypatch.setitem(vars(REGISTRY["ssd"]), "transitions", None)
    SSD.check(chunked, SSD.full(b=3))
    check_packed(chunked, SSD)


@EVERY_LAYER
def test_a_nan_stays_in_its_packed_sequence(chunked, layer):
    chunked.chunks = 30
    arguments = layer.sample(b=1) | {"cu_seqlens": [0, 5, 30, 70]}
    expected = layer.expected(arguments)
    for name in arguments.keys() & layer.per_token:
        arguments[name][0, [10, 29]] = np.nan
    y, state = layer.run(chunked, arguments)
    assert relative_error(y[:, 30:], expected[0][:, 30:]) < 1e-5
    assert relative_error(state[::2], expected[1][::2]) < 1e-5
    assert np.isnan(state[1, ..., -1]).all()


@EVERY_LAYER
def test_a_step_continues_a_sequence(chunked, layer):
    arguments = layer.full(b=5, L=3)
    start = layer.tokens(arguments, slice(2)) | {"initial_state": arguments["initial_state"]}
    _, state = layer.run(chunked, start)
    y, state = layer.run(chunked, layer.tokens(arguments, 2) | {"state": state})
    expected = layer.expected(arguments)
    assert relative_error(y, expected[0][:, 2]) < 1e-5
    assert relative_error(state, expected[1]) < 1e-5


@pytest.mark.parametrize("offsets", [None, [0, 400, 1000]], ids=["one", "packed"])
def test_carries_do_not_overflow_a_state_of_zero(chunked, offsets):
    chunked.chunks, x = 12, [0] * 999 + [4]
    y, state = SSD.run(chunked, ones(1000, A=3, x=x, cu_seqlens=offsets))
    assert (y.ravel().tolist(), state[-1].item()) == (x, 4)

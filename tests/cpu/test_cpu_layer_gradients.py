"""The CPU's backward passes, against differences of each layer's float64 loop."""

import numpy as np
import pytest

from xscan.conformance.checks import relative_error
from xscan.conformance.layers import CAUSAL_CONV, DELTA_RULE, SELECTIVE_SCAN
from xscan.frontend.function import REGISTRY

LAYERS = DELTA_RULE, SELECTIVE_SCAN, CAUSAL_CONV
EVERY_LAYER = pytest.mark.parametrize("layer", LAYERS, ids=repr)
OPTIONS = {
    DELTA_RULE.name: lambda given: (given.get("scale"), "normalize_qk" in given),
    SELECTIVE_SCAN.name: lambda given: ("dt_softplus" in given,),
    CAUSAL_CONV.name: lambda given: ("activation" in given,),
}
SIZES = {
    DELTA_RULE.name: [(2, 70, 12, 40, 2, 19), (2, 530, 3, 3, 1, 35), (1, 1, 1, 1, 1, 1)],
    SELECTIVE_SCAN.name: [(2, 70, 600, 2, 5), (2, 530, 35, 1, 17), (1, 1, 1, 1, 1)],
    CAUSAL_CONV.name: [(2, 70, 2100, 4), (2, 530, 3, 40), (1, 1, 1, 1), (2, 2, 9, 5)],
}


def cotangents(layer, arguments):
    y, random = arguments[layer.narrow[0]], np.random.default_rng(1)
    rows = len(arguments["cu_seqlens"]) - 1 if "cu_seqlens" in arguments else len(y)
    dy = random.standard_normal(y.shape).astype(y.dtype)
    return {"dy": dy, "dstate": layer.states(arguments, rows)}


def gradients(layer, arguments, **changed):
    function = REGISTRY[f"{layer.name}_backward"]
    given = arguments | cotangents(layer, arguments) | changed
    found = function.run(tuple(map(given.get, function.operands)), OPTIONS[layer.name](given))
    return dict(zip([name for name in function.returns if name in given], found, strict=True))


def check(layer, arguments):
    """Hold each gradient to the loop's slope in a random direction."""
    dy, dstate = cotangents(layer, arguments).values()
    random, found = np.random.default_rng(2), gradients(layer, arguments)
    for name, gradient in found.items():
        move = 1e-6 * random.standard_normal(gradient.shape)
        (y, state), (low_y, low_state) = (
            layer.expected(arguments | {name: arguments[name] + sign * move}) for sign in (1, -1)
        )
        change = (np.sum((y - low_y) * dy) + np.sum((state - low_state) * dstate)) / 2
        bound = 1e-6 * np.linalg.norm(gradient * move) + 1e-14
        assert abs(np.sum(gradient * move) - change) <= bound, name
    return found


def widened(arguments):
    floats = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
    return arguments | {name: x.astype(np.float64) for name, x in floats.items()}


@pytest.mark.parametrize(
    ("layer", "sizes"), [(layer, sizes) for layer in LAYERS for sizes in SIZES[layer.name]], ids=str
)
def test_sizes(layer, sizes):
    check(layer, layer.full(*sizes, dtype="float64"))


@pytest.mark.parametrize(
    ("layer", "extras"), [*((layer, "") for layer in LAYERS), (DELTA_RULE, "log_decay[K]")], ids=str
)
def test_other_options(layer, extras):
    check(layer, layer.sample(dtype="float64", extras=extras))


@EVERY_LAYER
def test_empty_sizes(layer):
    for size in layer.sizes.keys() - {"G", "W"}:
        check(layer, layer.full(**{"L": 3, size: 0}, dtype="float64"))


@EVERY_LAYER
def test_packed_sequences_with_a_nan_next_door(layer):
    arguments = layer.full(1, 560, **layer.few_heads, dtype="float64")
    arguments["cu_seqlens"] = np.array([0, 0, 2, 20, 21, 560])
    arguments["initial_state"] = layer.states(arguments, 5)
    clean = check(layer, arguments)
    for name in set(layer.per_token) & set(arguments):
        arguments[name][:, 2:20] = np.nan
    for name, spoiled in gradients(layer, arguments).items():
        if name in (*layer.per_token, "initial_state"):
            inside, axis = (2, 0) if name == "initial_state" else (slice(2, 20), 1)
            np.testing.assert_equal(*(np.delete(x, inside, axis) for x in (spoiled, clean[name])))


@EVERY_LAYER
def test_a_half_type_with_time_contiguous_on_any_number_of_threads(layer, monkeypatch):
    arguments = layer.full(2, 1100, **layer.real_heads, dtype="bfloat16")
    expected = gradients(layer, widened(arguments), **widened(cotangents(layer, arguments)))
    for name in set(layer.per_token) & set(arguments):
        arguments[name] = np.moveaxis(np.moveaxis(arguments[name], 1, -1).copy(), -1, 1)
    runs = []
    for threads in "5", "1":
        monkeypatch.setenv("XSCAN_NUM_THREADS", threads)
        runs.append(gradients(layer, arguments))
    np.testing.assert_equal(*runs)
    for name, found in runs[0].items():
        bound = 1e-5 if found.dtype == np.float32 else 3e-3
        assert relative_error(found, expected[name]) <= bound, name


def test_the_gradient_of_a_strong_decay_does_not_cancel():
    arguments = DELTA_RULE.sample(dtype="float64", extras="log_decay[K]")
    arguments["log_decay"][...] = -20
    weaker = gradients(DELTA_RULE, arguments)["log_decay"]
    arguments["log_decay"][...] = -40
    arguments["log_decay"][:, 31:33] = -np.inf
    weaker[:, 31:33] = 0
    found = gradients(DELTA_RULE, arguments)["log_decay"]
    assert relative_error(found, weaker * np.exp(-20)) <= 1e-6

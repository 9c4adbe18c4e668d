"""The causal convolution."""

import numpy as np

from xscan.conformance.layers.harness import Arguments, Layer, silu
from xscan.conformance.reference import Host


def _advance(
    state: Host, x: Host, weight: Host, bias: Host | float = 0.0, activation: str | None = None
) -> tuple[Host, Host]:
    window = np.concatenate([state, x[..., None]], axis=-1)
    y = bias + np.sum(weight * window, axis=-1)
    return silu(y) if activation else y, window[..., 1:]


def _draw(random: np.random.Generator, b: int, L: int, E: int, W: int) -> dict[str, Arguments]:
    normal = random.standard_normal
    return {
        "": {"x": normal((b, L, E)), "weight": normal((E, W)) / 2},
        "bias": {"bias": normal(E)},
        "silu": {"activation": "silu"},
        "initial_state": {"initial_state": normal((b, E, W - 1))},
    }


_CHANNELS = (1, 1), (3, 2), (130, 4), (257, 3), (33, 9), (5, 100)

CAUSAL_CONV = Layer(
    name="causal_conv",
    advance=_advance,
    state_shape=lambda weight, **_: (weight.shape[0], weight.shape[1] - 1),
    leading=("x", "weight"),
    per_token=("x",),
    narrow=("x", "weight", "initial_state"),
    holds_inputs=True,
    draw=_draw,
    everything="bias silu initial_state",
    sizes={"b": 2, "L": 70, "E": 48, "W": 4},
    odd_sizes=[*({"E": E, "W": W} for E, W in _CHANNELS), {"b": 9, "L": 130, "E": 1024}],
    real_heads={"E": 256},
    few_heads={"E": 16},
)

"""The selective scan."""

import numpy as np

from xscan.conformance.layers.harness import Arguments, Layer, by_head, silu
from xscan.conformance.reference import Host


def _advance(
    state: Host,
    x: Host,
    dt: Host,
    A: Host,
    B: Host,
    C: Host,
    D: Host | None = None,
    z: Host | None = None,
    dt_bias: Host | float = 0.0,
    dt_softplus: bool = False,
) -> tuple[Host, Host]:
    step = np.logaddexp(0, dt + dt_bias) if dt_softplus else dt + dt_bias
    state = np.exp(step[..., None] * A) * state + (step * x)[..., None] * by_head(B, len(A))
    y = np.sum(state * by_head(C, len(A)), axis=-1)
    y = y if D is None else y + D * x
    return y if z is None else y * silu(z), state


def _draw(
    random: np.random.Generator, b: int, L: int, E: int, G: int, N: int
) -> dict[str, Arguments]:
    normal = random.standard_normal
    dt, A, bias = 10 ** random.uniform(-3, -1, (b, L, E)), -random.uniform(1, 16, (E, N)), normal(E)
    B, C = normal((2, b, L, G, N))
    return {
        "": {"x": normal((b, L, E)), "dt": dt, "A": A, "B": B, "C": C},
        "D": {"D": normal(E)},
        "z": {"z": normal((b, L, E))},
        "dt_bias": {"dt_bias": abs(bias) / 100},
        "softplus": {"dt": np.log(dt) - bias, "dt_bias": bias, "dt_softplus": True},
        "initial_state": {"initial_state": normal((b, E, N))},
    }


_CHANNELS = (1, 1, 1), (3, 3, 16), (130, 1, 16), (102, 3, 16), (33, 1, 5), (17, 1, 64), (2, 1, 300)

SELECTIVE_SCAN = Layer(
    name="selective_scan",
    advance=_advance,
    state_shape=lambda A, **_: A.shape,
    leading=("x", "dt", "A", "B", "C"),
    per_token=("x", "dt", "B", "C", "z"),
    narrow=("x", "B", "C", "z"),
    draw=_draw,
    everything="D z softplus initial_state",
    sizes={"b": 2, "L": 70, "E": 48, "G": 2, "N": 16},
    odd_sizes=[*({"E": E, "G": G, "N": N} for E, G, N in _CHANNELS), {"b": 9, "L": 130, "E": 256}],
    real_heads={"E": 256, "G": 1},
    few_heads={"E": 16, "G": 1},
)

"""SSD."""

from typing import Any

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
    dt_limit: tuple[float, float] = (-np.inf, np.inf),
    log_decay: Host | None = None,
) -> tuple[Host, Host]:
    step = np.clip(np.logaddexp(0, dt + dt_bias) if dt_softplus else dt + dt_bias, *dt_limit)
    state = np.exp(step * A if log_decay is None else log_decay)[..., None, None] * state
    state += (step[..., None] * x)[..., None] * by_head(B, x.shape[1])[:, :, None, :]
    y = np.einsum("bhpn,bhn->bhp", state, by_head(C, x.shape[1]))
    if D is not None:
        y += x * (D if D.ndim == 2 else D[:, None])
    return y if z is None else y * silu(z), state


def _draw(
    random: np.random.Generator, b: int, L: int, H: int, P: int, G: int, N: int
) -> dict[str, Arguments]:
    normal = random.standard_normal
    dt, A, bias = 10 ** random.uniform(-3, -1, (b, L, H)), -random.uniform(1, 16, H), normal(H)
    B, C = normal((2, b, L, G, N))
    return {
        "": {"x": normal((b, L, H, P)), "dt": dt, "A": A, "B": B, "C": C},
        "D": {"D": normal(H)},
        "D[H,P]": {"D": normal((H, P))},
        "z": {"z": normal((b, L, H, P))},
        "dt_bias": {"dt_bias": abs(bias) / 100},
        "softplus": {"dt": np.log(dt) - bias, "dt_bias": bias, "dt_softplus": True},
        "dt_limit": {"dt_limit": (2**-8, 2**-5)},
        "log_decay": {"A": None, "log_decay": dt[:, ::-1] * A},
        "initial_state": {"initial_state": normal((b, H, P, N))},
    }


_HEADS = (1, 1), (24, 96), (80, 129), (1, 256), (128, 64), (64, 256), (130, 300), (5, 600)

SSD = Layer(
    name="ssd",
    advance=_advance,
    state_shape=lambda x, B, **_: (*x.shape[2:], B.shape[3]),
    leading=("x", "dt", "A", "B", "C"),
    per_token=("x", "dt", "B", "C", "z", "log_decay"),
    narrow=("x", "B", "C", "z"),
    draw=_draw,
    everything="D z softplus dt_limit initial_state",
    widest="D[H,P]",
    sizes={"b": 2, "L": 70, "H": 4, "P": 32, "G": 2, "N": 16},
    odd_sizes=[
        *({"b": 1, "L": 100, "H": 3, "P": P, "G": 1, "N": N} for P, N in _HEADS),
        *({"H": H, "G": G} for H, G in [(1, 1), (3, 3), (6, 2), (10, 1), (24, 3)]),
        {"b": 9, "L": 130, "H": 32},
    ],
    real_heads={"P": 64, "G": 1, "N": 128},
    few_heads={"H": 2, "P": 64, "G": 1, "N": 64},
)


def ones(L: int, H: int = 1, G: int = 1, dtype: str = "float32", **changes: Any) -> Arguments:
    """Return `x = B = C = dt = 1` and `A = 0`, with changes that are broadcast to their shapes."""
    shapes = {"x": (1, L, H, 1), "B": (1, L, G, 1), "C": (1, L, G, 1), "A": (H,)}
    shapes |= {"dt": (1, L, H), "log_decay": (1, L, H), "initial_state": (1, H, 1, 1)}
    arguments = {"x": 1, "dt": 1, "A": 0, "B": 1, "C": 1} | changes
    for name, value in arguments.items():
        if name in shapes and value is not None:
            stored = dtype if name in "xBC" or dtype == "float64" else "float32"
            arguments[name] = np.resize(value, shapes[name]).astype(stored)
    return arguments

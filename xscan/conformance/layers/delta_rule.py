"""The gated delta rule."""

import numpy as np

from xscan.conformance.layers.harness import Arguments, Layer, by_head
from xscan.conformance.reference import Host


def unit(x: Host, floor: float = 0.0) -> Host:
    """Scale each row to a length of one."""
    return np.asarray(x / np.sqrt(np.sum(x * x, axis=-1, keepdims=True) + floor))


def _advance(
    state: Host,
    q: Host,
    k: Host,
    v: Host,
    beta: Host,
    log_decay: Host | None = None,
    scale: float | None = None,
    normalize_qk: bool = False,
) -> tuple[Host, Host]:
    q, k = (by_head(unit(x, 1e-6) if normalize_qk else x, v.shape[1]) for x in (q, k))
    if log_decay is not None:
        state = np.exp(np.atleast_3d(log_decay))[..., None] * state
    written = beta[..., None] * (v - np.einsum("bhk,bhkv->bhv", k, state))
    state = state + k[..., None] * written[..., None, :]
    scale = max(k.shape[-1], 1) ** -0.5 if scale is None else scale
    return scale * np.einsum("bhk,bhkv->bhv", q, state), state


def _draw(
    random: np.random.Generator, b: int, L: int, H: int, V: int, G: int, K: int
) -> dict[str, Arguments]:
    normal = random.standard_normal
    q, k = normal((2, b, L, G, K))
    beta = 1 / (1 + np.exp(normal((b, L, H))))
    return {
        "": {"q": unit(q), "k": unit(k), "v": normal((b, L, H, V)), "beta": beta},
        "log_decay": {"log_decay": -(10 ** random.uniform(-4, -1, (b, L, H)))},
        "log_decay[K]": {"log_decay": -(10 ** random.uniform(-4, -1, (b, L, H, K)))},
        "scale": {"scale": 0.75},
        "normalize_qk": {"q": q, "k": k, "normalize_qk": True},
        "beta<2": {"beta": 2 * beta},
        "initial_state": {"initial_state": normal((b, H, K, V))},
    }


_HEADS = (1, 1), (96, 192), (129, 24), (256, 32), (3, 260), (300, 5)

DELTA_RULE = Layer(
    name="gated_delta_rule",
    advance=_advance,
    state_shape=lambda k, v, **_: (v.shape[2], k.shape[3], v.shape[3]),
    leading=("q", "k", "v", "beta"),
    per_token=("q", "k", "v", "beta", "log_decay"),
    narrow=("v", "k", "q"),
    draw=_draw,
    everything="log_decay scale normalize_qk initial_state",
    widest="log_decay[K]",
    sizes={"b": 2, "L": 70, "H": 4, "V": 48, "G": 2, "K": 32},
    odd_sizes=[
        *({"b": 1, "L": 100, "H": 3, "V": V, "G": 1, "K": K} for K, V in _HEADS),
        *({"H": H, "G": G} for H, G in [(1, 1), (3, 3), (10, 2)]),
        {"b": 9, "L": 130, "H": 16},
    ],
    real_heads={"H": 2, "V": 128, "G": 1, "K": 128},
    few_heads={"H": 2, "G": 1},
)

"""SSD's reference, one token at a time in float64, with its sample inputs and its bounds."""

from itertools import pairwise
from typing import Any

import numpy as np

from xscan.conformance.checks import relative_error
from xscan.conformance.layouts import on_host
from xscan.conformance.reference import Host
from xscan.conformance.samples import values
from xscan.conformance.target import Target

BOUNDS = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 5e-3}

PER_TOKEN = ("x", "dt", "B", "C", "z", "log_decay")
"""The arguments that have a length."""

EVERYTHING = "D z softplus dt_limit initial_state"
"""The `extras` of a layer that uses every part of the formula."""


def sample(
    b: int = 2,
    L: int = 70,
    H: int = 4,
    P: int = 32,
    G: int = 2,
    N: int = 16,
    *,
    dtype: str = "float32",
    extras: str = "",
    seed: int = 0,
) -> dict[str, Any]:
    """Return arguments of `ssd` as in a trained model. `extras` names optional ones to add."""
    random = np.random.default_rng(seed)
    wide = "float64" if dtype == "float64" else "float32"
    dt, A = 10 ** random.uniform(-3, -1, (b, L, H)), -random.uniform(1, 16, H)
    arguments = {
        "x": values((b, L, H, P), dtype, seed + 1),
        "dt": dt.astype(wide),
        "A": A.astype(wide),
        "B": values((b, L, G, N), dtype, seed + 2),
        "C": values((b, L, G, N), dtype, seed + 3),
    }
    bias = values((H,), wide, seed + 4)
    optional: dict[str, dict[str, Any]] = {
        "D": {"D": values((H,), wide, seed + 5)},
        "D[H,P]": {"D": values((H, P), wide, seed + 5)},
        "z": {"z": values((b, L, H, P), dtype, seed + 6)},
        "dt_bias": {"dt_bias": abs(bias) / 100},
        "softplus": {"dt": (np.log(dt) - bias).astype(wide), "dt_bias": bias, "dt_softplus": True},
        "dt_limit": {"dt_limit": (2**-8, 2**-5)},
        "log_decay": {"A": None, "log_decay": (dt[:, ::-1] * A).astype(wide)},
        "initial_state": {"initial_state": values((b, H, P, N), wide, seed + 7)},
    }
    for name in extras.split():
        arguments |= optional[name]
    return arguments


def ones(L: int, H: int = 1, G: int = 1, dtype: str = "float32", **changes: Any) -> dict[str, Any]:
    """Return `x = B = C = dt = 1` and `A = 0`, with changes that are broadcast to their shapes."""
    shapes = {"x": (1, L, H, 1), "B": (1, L, G, 1), "C": (1, L, G, 1), "A": (H,)}
    shapes |= {"dt": (1, L, H), "log_decay": (1, L, H), "initial_state": (1, H, 1, 1)}
    arguments = {"x": 1, "dt": 1, "A": 0, "B": 1, "C": 1} | changes
    for name, value in arguments.items():
        if name in shapes and value is not None:
            stored = dtype if name in "xBC" or dtype == "float64" else "float32"
            arguments[name] = np.resize(value, shapes[name]).astype(stored)
    return arguments


def tokens(arguments: dict[str, Any], which: int | slice) -> dict[str, Any]:
    """Return the arguments for some tokens. Those for one are `ssd_step`'s, less the state."""
    return {
        name: value[:, which] if name in PER_TOKEN else value
        for name, value in arguments.items()
        if name not in ("initial_state", "cu_seqlens")
    }


def positional(arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Split arguments as they are passed."""
    options = dict(arguments)
    return [options.pop(name) for name in ("x", "dt", "A", "B", "C")], options


def run(target: Target, arguments: dict[str, Any], function: str = "ssd") -> tuple[Host, Host]:
    """Return the backend's `y` and state."""
    operands, options = positional(arguments)
    y, state = target.run(function, *operands, **options)
    return y, state


def check(target: Target, arguments: dict[str, Any], slack: float = 1) -> tuple[Host, Host]:
    """Run `ssd`, require it to be right, and return its results.

    The bounds are promised for a trained model's decays. A longer memory takes `slack`.
    """
    results = run(target, arguments)
    assert_right(results, arguments, slack)
    return results


def assert_right(results: tuple[Host, Host], arguments: dict[str, Any], slack: float = 1) -> None:
    """Require `results` to be those of `ssd`."""
    arguments = {name: on_host(value) for name, value in arguments.items()}
    stored = arguments["x"].dtype.name
    dtypes = stored, "float64" if stored == "float64" else "float32"
    bound = slack * max(BOUNDS[arguments[name].dtype.name] for name in "xBC")
    for name, actual, right, dtype in zip(
        ("y", "the state"), results, expected(arguments), dtypes, strict=True
    ):
        assert actual.dtype == dtype, f"{name} has type {actual.dtype}, not {dtype}"
        error = relative_error(actual, right)
        assert error <= bound, f"{name} has a relative error of {error:.3g}, over {bound:.3g}"


def expected(arguments: dict[str, Any]) -> tuple[Host, Host]:
    """Return `y` and the state, taking packed sequences one by one."""
    given: dict[str, Any] = {
        name: value.astype(np.float64) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
    offsets, initial = given.pop("cu_seqlens", None), given.pop("initial_state", None)
    if offsets is None:
        return _recur(initial, **given)
    parts = [
        _recur(None if initial is None else initial[[k]], **tokens(given, slice(*ends)))
        for k, ends in enumerate(pairwise(map(int, offsets)))
    ]
    return np.concatenate([y for y, _ in parts], 1), np.concatenate([s for _, s in parts])


@np.errstate(all="ignore")
def _recur(
    state: Host | None,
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
    b, L, H, P = x.shape
    G, N = B.shape[2:]
    step = np.clip(np.logaddexp(0, dt + dt_bias) if dt_softplus else dt + dt_bias, *dt_limit)
    decay = np.exp(step * A if log_decay is None else log_decay)
    B, C = np.repeat(B, H // G, axis=2), np.repeat(C, H // G, axis=2)
    state, y = np.zeros((b, H, P, N)) if state is None else state.copy(), np.empty_like(x)
    for t in range(L):
        state *= decay[:, t, :, None, None]
        state += (step[:, t, :, None] * x[:, t])[..., None] * B[:, t, :, None, :]
        y[:, t] = np.einsum("bhpn,bhn->bhp", state, C[:, t])
    if D is not None:
        y += x * (D if D.ndim == 2 else D[:, None])
    return y if z is None else y * z / (1 + np.exp(-z)), state

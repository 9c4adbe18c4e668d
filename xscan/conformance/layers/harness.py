"""Runs a layer, and holds it to a loop over its tokens in float64."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from xscan.conformance.checks import relative_error
from xscan.conformance.layouts import on_host
from xscan.conformance.reference import Host
from xscan.conformance.target import Target

BOUNDS = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 5e-3}

Arguments: TypeAlias = dict[str, Any]


@dataclass(frozen=True, repr=False, kw_only=True)
class Layer:
    """What the suite knows of a layer, which is nothing that the library told it."""

    name: str
    advance: Callable[..., tuple[Host, Host]]
    """The reference: from a state and one token's arguments to `y` and the next state."""
    state_shape: Callable[..., tuple[int, ...]]
    """From a sequence's arguments to the shape of one state."""
    leading: Sequence[str]
    """The positional arguments."""
    per_token: Sequence[str]
    """Those that have a length."""
    narrow: Sequence[str]
    """Those that models store in half types. The first has the shape and type of `y`."""
    holds_inputs: bool = False
    draw: Callable[..., dict[str, Arguments]]
    """From a generator and sizes to arguments as in a trained model, and extras to add by name."""
    everything: str
    """The extras that together use every part of the formula."""
    widest: str = ""
    """The extra that gives an operand an axis more."""
    sizes: Mapping[str, int]
    """The usual ones, `b` and `L` first."""
    odd_sizes: Sequence[Mapping[str, int]]
    """Changes to them that reach the edges of tiles, groups and a backend's paths."""
    real_heads: Mapping[str, int]
    """Those of a real model's heads."""
    few_heads: Mapping[str, int]
    """Those at which a backend may split one long sequence."""

    def __repr__(self) -> str:
        return self.name

    @property
    def extras(self) -> list[str]:
        """The names of all the extras, after an empty one for none."""
        return list(self.draw(np.random.default_rng(0), **dict.fromkeys(self.sizes, 1)))

    def full(self, *sizes: int, **options: Any) -> Arguments:
        """Return a sample that uses every part of the formula."""
        return self.sample(*sizes, extras=self.everything, **options)

    def sample(
        self, *sizes: int, dtype: str = "float32", extras: str = "", seed: int = 0, **named: int
    ) -> Arguments:
        """Return arguments as in a trained model. `extras` names optional ones to add."""
        named = {**self.sizes, **dict(zip(self.sizes, sizes, strict=False)), **named}
        drawn = self.draw(np.random.default_rng(seed), **named)
        arguments = {k: v for extra in ("", *extras.split()) for k, v in drawn[extra].items()}
        wide = "float64" if dtype == "float64" else "float32"
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                arguments[name] = value.astype(dtype if name in self.narrow else wide)
        return arguments

    def states(self, arguments: Arguments, rows: int) -> Host:
        """Return some states that suit the arguments."""
        shape = (rows, *self.state_shape(**arguments))
        return np.random.default_rng(7).standard_normal(shape).astype(self._held(arguments))

    def tokens(self, arguments: Arguments, which: Any) -> Arguments:
        """Return the arguments for some tokens. Those for one are the step's, less the state."""
        return {
            name: value[:, which] if name in self.per_token else value
            for name, value in arguments.items()
            if name not in ("initial_state", "cu_seqlens")
        }

    def positional(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """Split arguments as they are passed."""
        options = dict(arguments)
        return [options.pop(name) for name in self.leading], options

    def run(self, target: Target, arguments: Arguments) -> tuple[Host, Host]:
        """Return the backend's `y` and state: from the step, if the arguments have a `state`."""
        operands, options = self.positional(arguments)
        y, state = target.run(self.name + "_step" * ("state" in options), *operands, **options)
        return y, state

    def check(self, target: Target, arguments: Arguments, slack: float = 1) -> tuple[Host, Host]:
        """Run a sequence, require it to be right, and return its results.

        The bounds are promised for a trained model's decays. A longer memory takes `slack`.
        """
        results = self.run(target, arguments)
        self.assert_right(results, arguments, slack)
        return results

    def assert_right(self, results: Sequence[Host], arguments: Arguments, slack: float = 1) -> None:
        """Require `results` to be those of a sequence."""
        arguments = {name: on_host(value) for name, value in arguments.items()}
        stored = [arguments[name].dtype.name for name in self.narrow if name in arguments]
        bound = slack * max(BOUNDS[dtype] for dtype in stored)
        dtypes = stored[0], self._held(arguments)
        for name, actual, right, dtype in zip(
            ("y", "the state"), results, self.expected(arguments), dtypes, strict=True
        ):
            assert actual.dtype == dtype, f"{name} has type {actual.dtype}, not {dtype}"
            error = relative_error(actual, right)
            assert error <= bound, f"{name} has a relative error of {error:.3g}, over {bound:.3g}"

    @np.errstate(all="ignore")
    def expected(self, arguments: Arguments) -> tuple[Host, Host]:
        """Return `y` and the states, taking packed sequences one by one."""
        given = {
            name: value.astype(np.float64) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
        y, offsets = np.empty_like(given[self.narrow[0]]), given.get("cu_seqlens")
        spans = list(pairwise(map(int, (0, y.shape[1]) if offsets is None else offsets)))
        if (states := given.get("initial_state")) is None:
            states = np.zeros((len(spans) * len(y), *self.state_shape(**given)))
        for state, span in zip(np.split(states, len(spans)), spans, strict=True):
            for t in range(*span):
                y[:, t], state[...] = self.advance(state, **self.tokens(given, t))
        return y, states

    def _held(self, arguments: Arguments) -> str:
        stored: str = arguments[self.narrow[0]].dtype.name
        return stored if self.holds_inputs or stored == "float64" else "float32"


def by_head(x: Host, heads: int) -> Host:
    """Give each head of a token its group's row."""
    return np.repeat(x, heads // x.shape[1], axis=1)


def silu(x: Host) -> Host:
    """Return `x * sigmoid(x)`."""
    return np.asarray(x / (1 + np.exp(-x)))

"""From a few Python functions to an `Operator`, with casts, scalars and segments woven in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from xscan.operators.dtypes import DType, computed_as, widened
from xscan.operators.graph import Graph
from xscan.operators.operator import Operator
from xscan.operators.tracer import Trace, Traced, replay, where

Values: TypeAlias = tuple[Traced, ...]


def constant(value: float, like: Traced) -> Traced:
    """Return a number with the type of a traced value."""
    return like.trace.value(value, like.dtype)


def _as_they_are(*values: Traced) -> Values:
    return values


@dataclass(frozen=True)
class Recipe:
    """An operator before its types are known. Elements arrive in the accumulator's type."""

    combine: Callable[[Values, Values], Values]
    lift: Callable[..., Values] = _as_they_are
    finish: Callable[..., Values] = _as_they_are
    seed: Callable[..., Values] | None = None
    """Takes a blank of each input, for its type, then `initial`. By default `initial` is lifted."""
    identity: Callable[[DType], Any] | None = None
    commutes: bool = False
    widens: bool = False
    """Whether a long serial run needs double precision."""


class Feed(NamedTuple):
    """Where one value comes from."""

    stored: DType
    dtype: DType
    """What it is cast to before anything is computed."""
    parameter: int | None = None
    """Its number, if it is a scalar."""


@lru_cache(maxsize=256)
def from_graph(combine: Graph) -> Recipe:
    """Return the recipe of a user's traced function."""
    return Recipe(lambda earlier, later: replay(combine, earlier + later))


@lru_cache(maxsize=1024)
def build(
    recipe: Recipe,
    inputs: tuple[Feed, ...],
    outputs: tuple[DType, ...],
    *,
    parameters: tuple[DType, ...] = (),
    seeds: tuple[Feed, ...] = (),
    identity: tuple[Feed, ...] = (),
    ids: DType | None = None,
) -> Operator:
    """Trace a recipe.

    Args:
        recipe: What to compute.
        inputs: The arguments of its `lift`.
        outputs: The types that its results are stored in.
        parameters: The type of every scalar that the feeds or the recipe refer to.
        seeds: `initial`, if there is one.
        identity: For a recipe that has none of its own.
        ids: The type of the segment ids, which become the last input and the last seed.
    """
    weaver = _Weaver if ids is None else _SegmentWeaver
    narrow = weaver(recipe, inputs, outputs, seeds, identity, ids, computed_as)
    wide = weaver(recipe, inputs, outputs, seeds, identity, ids, widened)
    gains = recipe.widens and any(widened(feed.dtype) != feed.dtype for feed in inputs)
    return narrow.operator(parameters, wide.operator(parameters, None) if gains else None)


@dataclass(frozen=True)
class _Weaver:
    """Traces each graph of an operator at one precision."""

    recipe: Recipe
    inputs: tuple[Feed, ...]
    outputs: tuple[DType, ...]
    seeds: tuple[Feed, ...]
    identity: tuple[Feed, ...]
    ids: DType | None
    precision: Callable[[DType], DType]

    def operator(self, parameters: tuple[DType, ...], wide: Operator | None) -> Operator:
        lift = _traced(self.lift)
        state = lift.result_dtypes
        has_identity = bool(self.identity or self.recipe.identity)
        return Operator(
            parameters=parameters,
            lift=lift,
            combine=_traced(self.combine, state, state),
            finish=_traced(self.finish, state),
            commutes=self.recipe.commutes and self.ids is None,
            seed=_traced(self.seed) if self.seeds else None,
            empty=_traced(self.empty) if has_identity else None,
            before=_traced(self.before, state, state) if self.ids and has_identity else None,
            emit=_traced(self.emit, state) if self.ids and has_identity else None,
            wide=wide,
        )

    def lift(self, trace: Trace) -> Values:
        return self.recipe.lift(*self._read(trace, self.inputs))

    def combine(self, trace: Trace, earlier: Values, later: Values) -> Values:
        return self.recipe.combine(earlier, later)

    def finish(self, trace: Trace, state: Values) -> Values:
        return self._stored(trace, self.recipe.finish(*state))

    def seed(self, trace: Trace) -> Values:
        initial = self._read(trace, self.seeds)
        if self.recipe.seed is None:
            return self.recipe.lift(*initial)
        blanks = (trace.value(0, self.precision(feed.dtype)) for feed in self.inputs)
        return self.recipe.seed(*blanks, *initial)

    def empty(self, trace: Trace) -> Values:
        return self._stored(trace, self._identity(trace))

    def before(self, trace: Trace, earlier: Values, own: Values) -> Values:
        return self.finish(trace, earlier)

    def emit(self, trace: Trace, earlier: Values) -> Values:
        return self.before(trace, earlier, self.lift(trace))

    def _read(self, trace: Trace, feeds: Sequence[Feed]) -> list[Traced]:
        return [
            (
                trace.argument(feed.stored)
                if feed.parameter is None
                else trace.node("parameter", feed.stored, payload=feed.parameter)
            )
            .astype(feed.dtype)
            .astype(self.precision(feed.dtype))
            for feed in feeds
        ]

    def _identity(self, trace: Trace) -> list[Traced]:
        if self.recipe.identity is None:
            return self._read(trace, self.identity)
        (dtype,) = self.outputs
        return [trace.value(self.recipe.identity(dtype), self.precision(dtype))]

    def _stored(self, trace: Trace, values: Sequence[Any]) -> Values:
        return tuple(map(trace.value, values, self.outputs))


class _SegmentWeaver(_Weaver):
    """Puts three members in front of the state: the first id, the last, and whether any changed.

    Comparing ids when states meet means that no kernel has to look at a neighbouring element.
    """

    def lift(self, trace: Trace) -> Values:
        return self._tagged(trace, super().lift(trace))

    def seed(self, trace: Trace) -> Values:
        return self._tagged(trace, super().seed(trace))

    def combine(self, trace: Trace, earlier: Values, later: Values) -> Values:
        cut = later[2] | (earlier[1] != later[0])
        joined = super().combine(trace, earlier[3:], later[3:])
        state = (where(cut, alone, both) for alone, both in zip(later[3:], joined, strict=True))
        return (earlier[0], later[1], earlier[2] | cut, *state)

    def finish(self, trace: Trace, state: Values) -> Values:
        return super().finish(trace, state[3:])

    def before(self, trace: Trace, earlier: Values, own: Values) -> Values:
        starts = earlier[1] != own[0]
        choices = zip(self._identity(trace), self.recipe.finish(*earlier[3:]), strict=True)
        return self._stored(trace, [where(starts, *pair) for pair in choices])

    def _tagged(self, trace: Trace, state: Values) -> Values:
        assert self.ids is not None
        segment = trace.argument(self.ids)
        return (segment, segment, trace.value(False, "bool"), *state)


def _traced(function: Callable[..., Values], *arguments: tuple[DType, ...]) -> Graph:
    trace = Trace()
    return trace.graph(function(trace, *(tuple(map(trace.argument, types)) for types in arguments)))

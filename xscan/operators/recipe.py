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


def constant(value: complex, like: Traced) -> Traced:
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
    finds: str | None = None
    """As in `Operator`."""
    widens: bool = False
    """Whether a long serial run needs double precision."""
    neutral: tuple[float, ...] = ()
    """A state that changes no other that it is combined with: what a skipped NaN is lifted to."""
    without_nan: "Recipe | None" = None
    """The recipe to skip NaNs with, if this one has no such state."""
    counts: bool = False
    """Whether the state's last member is the number of its elements."""


class Feed(NamedTuple):
    """Where one value comes from."""

    stored: DType
    dtype: DType
    """What it is cast to before anything is computed."""
    parameter: int | None = None
    """Its number, if it is a scalar."""
    constant: bytes | None = None
    """Its value, if it is compiled in."""

    @property
    def is_argument(self) -> bool:
        """Whether it is read from an array."""
        return self.parameter is None and self.constant is None

    def value(self, trace: Trace) -> Traced:
        """Add it to a graph, as stored."""
        if self.constant is not None:
            return trace.node("constant", self.stored, payload=self.constant)
        if self.parameter is not None:
            return trace.node("parameter", self.stored, payload=self.parameter)
        return trace.argument(self.stored)


def from_graphs(lift: Graph, combine: Graph | None, finish: Graph) -> Recipe:
    """Return the recipe of a user's functions, whose `initial` and identity are states."""
    return Recipe(
        lambda earlier, later: replay(combine, earlier + later) if combine else later,
        lift=lambda *inputs: replay(lift, inputs),
        finish=lambda *state: replay(finish, state),
        seed=lambda *values: values[len(lift.arguments) :],
    )


@lru_cache(maxsize=256)
def with_blanks(recipe: Recipe) -> Recipe:
    """Add a last member to a user's state, true in a seed that is output but never combined.

    That is how an identity gets into a kernel when it is an array, which only a seed can read.
    """

    def combine(earlier: Values, later: Values) -> Values:
        pairs = zip(later[:-1], recipe.combine(earlier[:-1], later[:-1]), strict=True)
        return (*(where(earlier[-1], *pair) for pair in pairs), later[-1])

    return Recipe(
        combine,
        lift=lambda *inputs: (*recipe.lift(*inputs), inputs[0].trace.value(False, "bool")),
        finish=lambda *state: recipe.finish(*state[:-1]),
        seed=recipe.seed,
    )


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
    resets: bool = False,
) -> Operator:
    """Trace a recipe.

    Args:
        recipe: What to compute.
        inputs: The arguments of its `lift`.
        outputs: The types that its results are stored in.
        parameters: The type of every scalar that the feeds or the recipe refer to.
        seeds: `initial`, if there is one.
        identity: A state, for a recipe that has none of its own. Those of its members that are
            arguments follow the inputs, and serve only at the starts of segments.
        ids: The type of the segment ids, which become the last input and the last seed.
        resets: Whether that input says instead where the scan starts afresh. It is then no seed.
    """
    weaver = _Weaver if ids is None else _ResetWeaver if resets else _SegmentWeaver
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
        needs_no_array = has_identity and not any(feed.is_argument for feed in self.identity)
        return Operator(
            parameters=parameters,
            lift=lift,
            combine=_traced(self.combine, state, state),
            finish=_traced(self.finish, state),
            commutes=self.recipe.commutes and self.ids is None,
            finds=self.recipe.finds if self.ids is None else None,
            seed=_traced(self.seed) if self.seeds else None,
            empty=_traced(self.empty) if needs_no_array else None,
            emit=_traced(self.emit, state) if self.ids and has_identity else None,
            wide=wide,
        )

    def lift(self, trace: Trace) -> Values:
        return self.recipe.lift(*self._read(trace, self.inputs + self.identity)[: len(self.inputs)])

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

    def emit(self, trace: Trace, earlier: Values) -> Values:
        return self.finish(trace, earlier)

    def _read(self, trace: Trace, feeds: Sequence[Feed]) -> list[Traced]:
        return [x.value(trace).astype(x.dtype).astype(self.precision(x.dtype)) for x in feeds]

    def _identity(self, trace: Trace) -> Sequence[Traced]:
        """Return the outputs of no elements."""
        if self.recipe.identity is None:
            return self.recipe.finish(*self._read(trace, self.identity))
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

    def emit(self, trace: Trace, earlier: Values) -> Values:
        assert self.ids is not None
        self._read(trace, self.inputs)
        choices = zip(self._identity(trace), self.recipe.finish(*earlier[3:]), strict=True)
        starts = earlier[1] != trace.argument(self.ids)
        return self._stored(trace, [where(starts, *pair) for pair in choices])

    def _tagged(self, trace: Trace, state: Values) -> Values:
        assert self.ids is not None
        segment = trace.argument(self.ids)
        return (segment, segment, trace.value(False, "bool"), *state)


class _ResetWeaver(_Weaver):
    """Puts one member in front of the state: whether any of its elements is a reset."""

    def lift(self, trace: Trace) -> Values:
        state = super().lift(trace)
        return (trace.argument("bool"), *state)

    def seed(self, trace: Trace) -> Values:
        return (trace.value(False, "bool"), *super().seed(trace))

    def combine(self, trace: Trace, earlier: Values, later: Values) -> Values:
        pairs = zip(later[1:], super().combine(trace, earlier[1:], later[1:]), strict=True)
        return (earlier[0] | later[0], *(where(later[0], *pair) for pair in pairs))

    def finish(self, trace: Trace, state: Values) -> Values:
        return super().finish(trace, state[1:])

    def emit(self, trace: Trace, earlier: Values) -> Values:
        self._read(trace, self.inputs)
        choices = zip(self._identity(trace), self.recipe.finish(*earlier[1:]), strict=True)
        starts = trace.argument("bool")
        return self._stored(trace, [where(starts, *pair) for pair in choices])


def _traced(function: Callable[..., Values], *arguments: tuple[DType, ...]) -> Graph:
    trace = Trace()
    return trace.graph(function(trace, *(tuple(map(trace.argument, types)) for types in arguments)))

"""An associative operator, as the engines see it."""

from dataclasses import dataclass, replace
from typing import Any

from xscan.operators.dtypes import DType
from xscan.operators.graph import Graph, Node


@dataclass(frozen=True)
class Operator:
    """A handful of graphs around one state, which is a tuple of scalars.

    An inclusive scan is `finish(combine(...combine(lift(x[0]), lift(x[1]))..., lift(x[t])))`,
    grouped in any way, with `seed(...)` in front if there is one. A reduction is its last output.
    There need be no identity state, so an engine masks partial tiles.

    Any graph may be evaluated on made-up values, such as the rest of a partial tile: none traps.
    """

    parameters: tuple[DType, ...]
    """The scalars that arrive with each call. Every graph may read them."""
    lift: Graph
    """One element of each input, as stored -> state."""
    combine: Graph
    """The earlier state, then the later state -> state."""
    finish: Graph
    """State -> one element of each output, as stored."""
    commutes: bool = False
    """Whether a reduction may reorder its elements."""
    finds: str | None = None
    """`maximum` or `minimum`, if the state is a value and its position, and `combine` only keeps
    the first NaN or else the first such value. An engine may then search in its own way."""
    seed: Graph | None = None
    """One element of each seed operand -> the state that is carried in."""
    empty: Graph | None = None
    """Nothing -> the outputs where no element and no seed came before."""
    emit: Graph | None = None
    """Stands in for `finish` in an exclusive scan, if the output depends on its own element.

    The state before the element, then the element's inputs as stored -> outputs.
    """
    wide: "Operator | None" = None
    """The same operator with a double-precision state, for an engine that folds long runs.

    Its inputs, outputs and parameters are this one's, and the states convert by casting each
    member. `None` where nothing would be gained or the types are the user's choice.
    """

    def __hash__(self) -> int:
        """Hash once: graphs may be large, and operators are keys at every call."""
        if "_hash" not in vars(self):
            vars(self)["_hash"] = hash((self.lift, self.combine, self.finish, self.seed, self.emit))
        return int(vars(self)["_hash"])

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the hash, which differs between processes."""
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    @property
    def inputs(self) -> tuple[DType, ...]:
        """The stored type of each input."""
        return self.lift.arguments

    @property
    def state(self) -> tuple[DType, ...]:
        """The type of each member of the state. Never a half type."""
        return self.finish.arguments

    @property
    def outputs(self) -> tuple[DType, ...]:
        """The stored type of each output."""
        return self.finish.result_dtypes

    def unfinished(self) -> "Operator":
        """Return the operator whose outputs are the state's members: an early pass of several."""
        return replace(self, finish=_pass_through(self.state), empty=None, emit=None, wide=None)

    def resumed(self) -> "Operator":
        """Return the operator whose inputs are the state's members: a later pass of several."""
        return replace(self, lift=_pass_through(self.state), wide=None)

    def carried(self) -> "Operator":
        """Return the operator whose seed operands are the state's members."""
        return replace(self, seed=_pass_through(self.state), wide=None)


def copying(dtype: DType) -> Operator:
    """Return an operator whose scan of an axis of length one is a copy."""
    same = _pass_through((dtype,))
    later = _pass_through((dtype, dtype))._replace(results=(1,))
    return Operator(parameters=(), lift=same, combine=later, finish=same)


def _pass_through(dtypes: tuple[DType, ...]) -> Graph:
    nodes = tuple(Node("argument", dtype, (), number) for number, dtype in enumerate(dtypes))
    return Graph(dtypes, nodes, tuple(range(len(dtypes))))

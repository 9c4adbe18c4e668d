"""The record of a function, from which the frontend, torch, JAX and Dask learn all they know."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from xscan import dispatch
from xscan.contract import Adapter, Array, Described, Plan, Problem, Shape, Spec, Traits
from xscan.frontend import calls
from xscan.frontend.framework import Framework
from xscan.frontend.operands import check_offsets
from xscan.operators import DType, dtypes

Arrays: TypeAlias = Sequence[Array | None]

REGISTRY: dict[str, "Function"] = {}
"""Every function that has been declared, by name."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Function(ABC):
    """A declaration. Each family of functions is a subclass, and each function an instance."""

    name: str
    gradient: Callable[..., Arrays] | None = None
    """From a `Point` and each result's cotangent to the operands' gradients, maybe still broadcast.

    Nothing is conjugated. It is made of differentiable calls, which gives every higher order, and
    transposing it gives forward mode. Without it, a framework differentiates `portably`.
    """
    unread: tuple[int, ...] = ()
    """The operands whose values the gradient does not need."""
    reads_results: bool = False

    out_name: ClassVar[str] = "out"
    static_scalars: ClassVar[bool] = False
    """Whether a framework keeps scalar operands in the `Call`, and does not make them arrays."""

    def __post_init__(self) -> None:
        assert REGISTRY.setdefault(self.name, self) is self, f"{self.name} is declared twice"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.name,)

    @abstractmethod
    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """Check a call, and state its problem, if no call like it is remembered.

        The problem's `call` is what frameworks transform. With none, they run it `portably`.
        """

    def shapes(self, call: "Call", operands: Sequence[Shape | None]) -> Sequence[Shape]:
        """Return the shapes of the results, with no needless test of a size: it may be symbolic."""
        raise NotImplementedError(f"no call names {self.name}")

    def batch(self, on: Framework, call: "Call", operands: Arrays, size: int) -> Sequence[Array]:
        """Map a call over the first axis of its operands, whose length is `size` or one."""
        raise NotImplementedError(f"no call names {self.name}")

    run = calls.run

    def plan(self, adapter: Adapter, problem: Problem) -> Plan:
        """Solve a problem."""
        return adapter.plan(problem)

    def portably(
        self, on: Framework, problem: Problem, operands: Arrays, out: Arrays = ()
    ) -> Sequence[Array]:
        """Solve a problem in a framework's own operations."""
        return dispatch.load("portable").plan(problem)(operands, out)

    def check(self, problem: Problem, operands: Sequence[Any]) -> None:
        """Refuse bad values in operands that are in host memory."""
        check_offsets(problem, operands.__getitem__)

    def differentiated(self, call: "Call") -> "Call":
        """Return the call to make where a gradient may follow. It may have further results."""
        return call

    def needed(self, call: "Call", operands: Arrays, results: Arrays) -> tuple[Arrays, Arrays]:
        """Return the operands and results, with `None` for each that the gradient does not read."""
        kept = [None if slot in self.unread else x for slot, x in enumerate(operands)]
        return kept, [y if self.reads_results else None for y in results]


def _registered(name: str) -> Function:
    return REGISTRY[name]


class Call(NamedTuple):
    """A function and its settled options: what a framework records, transforms and replays.

    It holds no length, so it serves for symbolic shapes too.
    """

    function: Function
    options: Any
    rank: int = 0
    """Of the shape that the inputs of a scan or a reduction broadcast to."""
    scalars: tuple[tuple[int, DType, bytes], ...] = ()
    """The slot and value of each static scalar."""

    def __call__(self, *operands: Array | None, out: Arrays = ()) -> Sequence[Array]:
        """Return the results, by way of the frontend."""
        filled = list(operands)
        for slot, dtype, value in self.scalars:
            filled[slot] = np.frombuffer(value, dtype)[0]
        return self.function.run(filled, self.options, out)

    @staticmethod
    def of(problem: Problem) -> "Call | None":
        """Return a problem's call, unless a framework has to differentiate it `portably`."""
        call: Call | None = problem.call
        smooth = any(spec.dtype in dtypes.INEXACT for spec in problem.results)
        return None if call and smooth and not call.function.gradient else call

    def mapped(self, on: Framework, operands: Arrays, axes: Sequence[Any]) -> Sequence[Array]:
        """Map the call over `axes` of its operands. The results have the mapped axis first."""
        pairs = list(zip(operands, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if x is not None and axis is not None)
        leading = [
            x if x is None else x[None] if at is None else on.move(x, at, 0) for x, at in pairs
        ]
        return self.function.batch(on, self, leading, size)

    def changed(self, **options: Any) -> "Call":
        """Return the call with other options."""
        return self._replace(options=self.options._replace(**options))

    def on_arrays(
        self, operands: Sequence[Any], convert: Callable[[Any], Array]
    ) -> tuple["Call", Arrays]:
        """Return the call and its operands, with each scalar converted or else made static."""
        static = self.function.static_scalars
        scalars = {slot: x for slot, x in enumerate(operands) if isinstance(x, np.generic)}
        arrays = list(operands)
        for slot, x in scalars.items():
            arrays[slot] = None if static else convert(x)
        kept = tuple((slot, x.dtype.name, x.tobytes()) for slot, x in scalars.items() if static)
        return self._replace(scalars=kept) if kept else self, arrays


class Point(NamedTuple):
    """A call that is to be differentiated, and where it was made."""

    on: Framework
    call: Call
    operands: Sequence[Any]
    """`None` for each that was not given or is not `needed`."""
    results: Sequence[Any]
    """Likewise."""
    specs: Sequence[Spec | None]
    """The shape and type of each operand that was given."""
    wanted: Sequence[bool]
    """For each operand, whether its gradient is asked for."""

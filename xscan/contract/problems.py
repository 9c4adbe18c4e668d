"""Problem records: a checked call, less the values of its operands.

The frontend states a problem once for each combination of options, shapes, strides and types. A
backend turns it into a plan, and the plan is then called with the operands themselves: a flat
sequence of arrays, NumPy scalars and `None`s that lines up with `problem.operands`.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, Self, TypeAlias

from xscan.operators import DType, Operator

Shape: TypeAlias = tuple[int, ...]


class _Unknown(int):
    def __repr__(self) -> str:
        return "nan"


UNKNOWN = _Unknown(2**31 - 1)
"""Stands in for a size that Dask does not know. It is prime, so it shows in any product."""


class Spec(NamedTuple):
    """What is known of an array without reading it."""

    shape: Shape
    dtype: DType
    device: Hashable = None
    strides: tuple[int, ...] | None = None
    """In bytes. `None` if the array's library hides its layout."""
    alignment: int = 0
    """A power of two, at most 16, that divides the address of the first element.

    0 if kernels cannot read the array as it is, because its bytes are swapped, say.
    """
    weak: bool = False
    """Whether it stands for a Python number, as JAX's 0-d arrays may."""


class Scalar(NamedTuple):
    """An operand that is passed by value."""

    dtype: DType
    weak: bool = False
    """Whether it is a Python number, whose type yields to an array's."""


Described: TypeAlias = Spec | Scalar | None


class View(NamedTuple):
    """One number of each element of an array, seen at the problem's rank."""

    slot: int
    """Its place among the operands."""
    shape: Shape
    """Its leading axes with ones inserted, which broadcast to the problem's."""
    at: tuple[int, ...] = ()
    """Picks the number from the array's last axes, which are those of an element."""
    shift: int = 0
    """In a scan's input, -1 or 1 reads the position scanned before or after. Past an end any value
    will do. Only gradients use it."""


class Position(NamedTuple):
    """An int64 input that takes no memory: `start + sum(weights[d] * index[d])`."""

    weights: tuple[int, ...]
    start: int = 0


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What all problems have."""

    function: str
    """The name of the public function that was called."""
    operands: tuple[Described, ...]
    results: tuple[Spec, ...]
    """The shape and type of each result, and the layout of any that the caller supplies."""
    given: tuple[bool, ...] = ()
    """For each result, whether the caller supplies the array to write. Empty if none is."""
    call: Any = None
    """What states this problem again, for torch, JAX and Dask. A backend has no use for it."""

    @property
    def device(self) -> Hashable:
        """The device that all the arrays are on."""
        for spec in self.operands:
            if isinstance(spec, Spec):
                return spec.device
        raise ValueError("a problem needs an array")

    def changed(self, **fields: Any) -> Self:
        """Return what `dataclasses.replace` would, in a tenth of the time."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy


@dataclass(frozen=True, kw_only=True)
class FoldProblem(Problem):
    """A problem that applies an associative operator."""

    operator: Operator
    shape: Shape
    """The shape that the inputs broadcast to."""
    inputs: tuple[View | Position, ...]
    """The arguments of `operator.lift`."""
    parameters: tuple[int, ...] = ()
    """The slot of each of `operator.parameters`."""
    element_ndims: tuple[int, ...] = ()
    """For each result, how many of its last axes are an element's. Empty if none has any."""

    @property
    def outputs(self) -> tuple[View, ...]:
        """Where each of `operator.outputs` goes. A slot is here a place among the results."""
        if not (ndims := self.element_ndims):
            return tuple([View(number, spec.shape) for number, spec in enumerate(self.results)])
        return tuple(
            View(number, shape[: len(shape) - ndim], index)
            for number, ((shape, *_), ndim) in enumerate(zip(self.results, ndims, strict=True))
            for index in product(*map(range, shape[len(shape) - ndim :]))
        )


@dataclass(frozen=True, kw_only=True)
class ScanProblem(FoldProblem):
    """A scan along one axis.

    The operands are the function's own arrays or scalars (`x`; `a`, `b`; the members of `xs`),
    then an `initial` for each result, then `segment_ids`, then any further parameters. Segments
    are part of the operator: a backend sees the ids as one more input.
    """

    axis: int
    reverse: bool = False
    exclusive: bool = False
    include_initial: bool = False
    """The results are one longer than the inputs, and start as an exclusive scan's do."""
    seeds: tuple[View, ...] = ()
    """The arguments of `operator.seed`, each read at the first position that is scanned."""


@dataclass(frozen=True, kw_only=True)
class ReduceProblem(FoldProblem):
    """A reduction over some axes, in row-major order unless the operator commutes.

    The operands are `x` or the members of `xs`, then the parameters.
    """

    axes: tuple[int, ...]
    """In rising order. May be empty."""
    keepdims: bool = False


@dataclass(frozen=True, kw_only=True)
class MapProblem(FoldProblem):
    """An elementwise function: each output is `finish(lift(inputs))`, and nothing is combined."""


@dataclass(frozen=True, kw_only=True)
class ArrayProblem(Problem):
    """A problem that only `portable` solves, by calling `form(space, problem, operands)`."""

    form: Any = field(repr=False, compare=False)
    schedule: str
    source: str = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class LayerProblem(Problem):
    """A recurrent layer, whose results are `y` and the state, or its backward pass.

    A layer that has kernels names its operands and sizes in `xscan.layers.<layer>.problem`.
    """

    names: tuple[str, ...] = ()
    """Of each operand, whether or not it is given."""
    declared: tuple[str, ...] = ()
    """The axes of each operand and result of a forward pass. A step's still have their `L`."""
    axes: tuple[tuple[str, int], ...] = ()
    """The size of each named axis."""
    options: Any = ()
    """The layer's own."""
    step: bool = False
    """Whether it is one token. If so and `given[1]`, the second result is the state operand."""
    form: Any = field(default=None, repr=False, compare=False)
    """Its Array API form, which the `portable` backend runs."""

    @classmethod
    def of(cls, **fields: Any) -> "LayerProblem":
        """Make the problem. A subclass adds its own fields and checks."""
        return cls(**fields)

    def lacks_length(self, slot: int) -> bool:
        """Return whether an operand or result is one token of what has a length in a sequence."""
        return self.step and "L" in self.declared[slot].split()

    @property
    def state_slot(self) -> int:
        """Where the state is: before the last operand, which is `cu_seqlens` or `state_indices`."""
        return len(self.operands) - 2

    @property
    def real(self) -> DType:
        """The type to compute in: float32, unless a result is float64."""
        return "float64" if any(spec.dtype == "float64" for spec in self.results) else "float32"

"""Problem records: a checked call, less the values of its operands.

The frontend states a problem once for each combination of options, shapes, strides and types. A
backend turns it into a plan, and the plan is then called with the operands themselves: a flat
sequence of arrays, NumPy scalars and `None`s that lines up with `problem.operands`.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from xscan.operators import DType, Operator

T = TypeVar("T")
Shape: TypeAlias = tuple[int, ...]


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


class Scalar(NamedTuple):
    """An operand that is passed by value."""

    dtype: DType
    weak: bool = False
    """Whether it is a Python number, whose type yields to an array's."""


Described: TypeAlias = Spec | Scalar | None


class View(NamedTuple):
    """An array operand, seen at the problem's rank."""

    slot: int
    """Its place among the operands."""
    shape: Shape
    """Its own shape with ones inserted, which broadcasts to the problem's."""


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

    @property
    def device(self) -> Hashable:
        """The device that all the arrays are on."""
        return next(spec.device for spec in self.operands if isinstance(spec, Spec))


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


class SSDOperands(NamedTuple, Generic[T]):
    """The operands of `ssd` and `ssd_step`, in order. Those that were not given are `None`."""

    x: T
    dt: T
    A: T
    B: T
    C: T
    D: T
    z: T
    dt_bias: T
    log_decay: T
    state: T
    """`initial_state` of `ssd`, `state` of `ssd_step`."""
    indices: T
    """`cu_seqlens` of `ssd`, `state_indices` of `ssd_step`: of any integer type and stride.

    Those in host memory were checked. Those on a GPU may hold anything.
    """


PER_TOKEN = ("x", "dt", "B", "C", "z", "log_decay")
"""The `SSDOperands` that have a length in `ssd`, and none in `ssd_step`."""


class SSDSizes(NamedTuple):
    """The sizes of an SSD layer. Any but `groups` may be zero."""

    batch: int
    length: int
    heads: int
    head_size: int
    groups: int
    state_size: int
    states: int
    """Rows of the state: the batch, the number of packed sequences, or the slots of a pool."""


@dataclass(frozen=True, kw_only=True)
class LayerProblem(Problem):
    """What `ssd` and `ssd_step` have in common. The results are `y` and the state."""

    sizes: SSDSizes
    softplus: bool = False
    limit: tuple[float, float] | None = None

    @property
    def specs(self) -> SSDOperands[Spec | None]:
        """The operands by name."""
        return SSDOperands._make(self.operands)

    @property
    def real(self) -> DType:
        """The type to compute in: float32, unless a result is float64."""
        return "float64" if any(spec.dtype == "float64" for spec in self.results) else "float32"


@dataclass(frozen=True, kw_only=True)
class SSDProblem(LayerProblem):
    """`ssd`: a whole sequence."""


@dataclass(frozen=True, kw_only=True)
class StepProblem(LayerProblem):
    """`ssd_step`: one token. If `given[1]`, the second result is the `state` operand itself."""


class BackwardOperands(NamedTuple, Generic[T]):
    """The operands of SSD's backward pass. The last four may be `None`."""

    x: T
    step: T
    """(b, L, H), in the state's type: `dt` after its bias, softplus and clamp."""
    log_decay: T
    """(b, L, H), in the state's type. May hold -inf."""
    B: T
    C: T
    dy: T
    D: T
    state: T
    indices: T
    dstate: T


@dataclass(frozen=True, kw_only=True)
class BackwardProblem(Problem):
    """The vector-Jacobian product of `ssd(x, step, None, B, C, log_decay=..., D=...)`.

    The results are the gradients of `x`, `step`, `log_decay`, `B` and `C`, then of `D` and of
    `state` if those are given, each with its operand's shape and type. The gate and the making of
    `step` and `log_decay` are elementwise, and left to the caller.
    """

    sizes: SSDSizes

    @property
    def specs(self) -> BackwardOperands[Spec | None]:
        """The operands by name."""
        return BackwardOperands._make(self.operands)

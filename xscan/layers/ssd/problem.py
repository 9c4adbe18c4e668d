"""SSD's problems, as a backend's planners get them."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from xscan.contract import LayerProblem, Spec

T = TypeVar("T")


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


_OWN = len(SSDOperands._fields)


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


def _sizes(axes: Any) -> SSDSizes:
    return SSDSizes._make(
        dict(axes).get(axis, 1) for axis in ("b", "L", "H", "P", "G", "N", "rows")
    )


@dataclass(frozen=True, kw_only=True)
class SSDProblem(LayerProblem):
    """`ssd`, `ssd_step`, or the whole backward pass of `ssd`."""

    sizes: SSDSizes
    softplus: bool = False
    limit: tuple[float, float] | None = None

    @classmethod
    def of(cls, **fields: Any) -> LayerProblem:
        """Make the problem, if its decay is given in one way."""
        given, (softplus, limit) = (
            SSDOperands[Any]._make(fields["operands"][:_OWN]),
            fields["options"],
        )
        if (given.A is None) == (given.log_decay is None):
            found = "neither was" if given.A is None else "both were"
            raise ValueError(f"exactly one of A and log_decay is needed, but {found} given")
        return cls(sizes=_sizes(fields["axes"]), softplus=bool(softplus), limit=limit, **fields)

    @property
    def specs(self) -> SSDOperands[Spec | None]:
        """The operands by name."""
        return SSDOperands._make(self.operands[:_OWN])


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
class BackwardProblem(LayerProblem):
    """The vector-Jacobian product of `ssd(x, step, None, B, C, log_decay=..., D=...)`.

    The results are the gradients of `x`, `step`, `log_decay`, `B` and `C`, then of `D` and of
    `state` if those are given, each with its operand's shape and type. The gate and the making of
    `step` and `log_decay` are elementwise, and left to the caller.
    """

    sizes: SSDSizes

    @classmethod
    def of(cls, **fields: Any) -> LayerProblem:
        """Make the problem."""
        return cls(sizes=_sizes(fields["axes"]), **fields)

    @property
    def specs(self) -> BackwardOperands[Spec | None]:
        """The operands by name."""
        return BackwardOperands._make(self.operands)

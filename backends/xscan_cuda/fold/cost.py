"""What an operator asks of registers and of the compiler."""

from collections.abc import Iterable

from xscan.contract.rounding import ceil_div, round_up
from xscan.operators import DType, Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.graph import LEAVES, Graph

MOST_UNROLLED = 2560
"""Operations in a thread's unrolled loop, which bounds the compile time."""

_SLOW = {"decay", "exp", "expm1", "log", "log1p", "logaddexp", "pow", "floor_divide", "remainder"}
_SLOW |= {"sin", "cos", "tanh"}
"""Operations that take dozens of instructions."""


def slow_operations(graph: Graph) -> int:
    """Return how many operations are long sequences of instructions."""
    return sum(node.op in _SLOW for node in graph.nodes)


def is_sum(operator: Operator) -> bool:
    """Return whether an operator only adds floats, maybe in segments."""
    return operator.wide is not None and not slow_operations(operator.combine)


def instructions(graph: Graph) -> int:
    """Return a rough count of the machine's instructions."""
    return sum(node.op not in LEAVES for node in graph.nodes) + 64 * slow_operations(graph)


def struct_layout(dtypes: Iterable[DType]) -> tuple[list[int], int]:
    """Return the offset of each member of a C struct, and its size, in bytes."""
    offsets, size, widest = [], 0, 1
    for dtype in dtypes:
        alignment = min(ITEMSIZE[dtype], 8)
        offsets.append(round_up(size, alignment))
        size, widest = offsets[-1] + ITEMSIZE[dtype], max(widest, alignment)
    return offsets, round_up(size, widest)


def state_words(operator: Operator) -> int:
    """Return the size of the C struct `State`, in 32-bit words."""
    return ceil_div(struct_layout(operator.state)[1], 4)

"""What an operator asks of registers and of the compiler."""

from xscan.contract.rounding import ceil_div, round_up
from xscan.operators import Operator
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


def instructions(graph: Graph) -> int:
    """Return a rough count of the machine's instructions."""
    return sum(node.op not in LEAVES for node in graph.nodes) + 64 * slow_operations(graph)


def state_words(operator: Operator) -> int:
    """Return the size of the C struct `State`, in 32-bit words."""
    size = widest = 0
    for dtype in operator.state:
        alignment = min(ITEMSIZE[dtype], 8)
        size, widest = round_up(size, alignment) + ITEMSIZE[dtype], max(widest, alignment)
    return ceil_div(round_up(size, widest), 4)

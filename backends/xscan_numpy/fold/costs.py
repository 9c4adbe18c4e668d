"""What schedules and kernels need to know of an operator."""

from functools import lru_cache

from xscan.contract.rounding import ceil_div
from xscan.operators import Operator, dtypes
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import lower, real_parts
from xscan_numpy.ir import printer

_LEAST_COST = 4
_CHEAP = 16


@lru_cache(maxsize=1024)
def cost(operator: Operator, *names: str) -> int:
    """Estimate the work of one element, in vector instructions with their loads and stores."""
    graphs = filter(None, (getattr(operator, name) for name in names or ("lift", "combine")))
    return _LEAST_COST + sum(printer.cost(lower(graph, operator.parameters)) for graph in graphs)


def is_trivial(operator: Operator) -> bool:
    """Return whether `combine` is one operation, which costs no more than a shuffle."""
    return cost(operator, "combine") <= _LEAST_COST + 1


def is_cheap(operator: Operator) -> bool:
    """Return whether an element takes little longer than a turn of the loop around it."""
    return cost(operator) <= _CHEAP


def only_moves(operator: Operator) -> bool:
    """Return whether a map is a copy or a fill of one array, which does no harm if done twice."""
    return len(operator.outputs) == 1 and cost(operator, "lift", "finish") == _LEAST_COST


def is_costly_when_wide(operator: Operator) -> bool:
    """Return whether it is worth avoiding a `combine` in double precision for each element."""
    return operator.wide is not None and cost(operator, "combine") > 2 * _CHEAP


def work_of(elements: int, operator: Operator, lanes: int, searches: bool) -> int:
    """Return elements times their cost, which is less where many narrow ones share a vector."""
    return ceil_div(elements * (_LEAST_COST if searches else cost(operator)), max(lanes // 16, 1))


@lru_cache(maxsize=1024)
def lanes_of(operator: Operator, vector_bytes: int) -> int:
    """Fill a register with the widest float of the state, or else with its widest member."""
    members = real_parts(operator.state)
    floats = [dtype for dtype in members if dtype in dtypes.FLOATS]
    return max(vector_bytes, 32) // max(4, *(ITEMSIZE[dtype] for dtype in floats or members))


@lru_cache(maxsize=1024)
def selects(operator: Operator) -> bool:
    """Return whether each member of the result of `combine` is one of its arguments."""
    graph = lower(operator.combine, operator.parameters)
    chosen: list[bool] = []
    for node in graph.nodes:
        among = {"where": node.operands[1:], "maximum": node.operands, "minimum": node.operands}
        picks = node.op in among and all(chosen[at] for at in among[node.op])
        chosen.append(picks or node.op == "argument")
    return operator.wide is None and all(chosen[at] for at in graph.results)


@lru_cache(maxsize=1024)
def rounds(operator: Operator) -> bool:
    """Return whether a long chain of `combine` gathers error that no wider total absorbs."""
    exact = {"argument", "parameter", "constant", "where", "maximum", "minimum"}
    nodes = operator.combine.nodes
    return not operator.wide and any(n.dtype in dtypes.INEXACT and n.op not in exact for n in nodes)

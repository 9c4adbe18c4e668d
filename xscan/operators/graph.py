"""The typed expression graph that every operator is traced into.

A graph is a flat list of nodes in evaluation order. It holds numbers and names from the closed
lists below and nothing else, so it hashes, pickles, and is safe to print as source code.

The tracer inserts every cast: a node's operands all have one type, except for the condition of
`where`. Half types appear only as arguments, as results, and on either side of a `cast`, which
rounds once. After lowering they convert to and from float32 only.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xscan.operators.dtypes import DType

T = TypeVar("T")

LEAVES = frozenset({"argument", "parameter", "constant"})
"""Nodes without operands. A parameter is a scalar that is passed to the kernel at each call."""

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})

PRIMITIVES = COMPARISONS | {
    # Any real type. Integers wrap; `cast` to bool tests for non-zero; extrema propagate NaN.
    *("cast", "where", "maximum", "minimum"),
    # Integers and floats. An integer's exponent is read as unsigned.
    *("add", "subtract", "multiply", "negative", "abs", "pow"),
    # Integers and bool.
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert"),
    # Integers, as in C: the divisor is never 0 or -1, and the shift is less than the width.
    *("c_divide", "c_left_shift", "c_right_shift"),
    # Floats. Only `fma` may fuse a product with a sum: compensated arithmetic relies on that.
    *("divide", "fma", "fmod", "floor", "copysign", "sqrt", "hypot"),
    *("exp", "expm1", "log", "log1p", "sin", "cos", "atan2"),
    # exp(x) for x <= 0 or NaN. A printer may trade relative error of `abs(x)` ulps for speed.
    "decay",
}
"""What a printer must know: all that is left of a graph after `lowering.lower`."""

COMPOSITES = frozenset({
    *("floor_divide", "remainder", "bitwise_left_shift", "bitwise_right_shift"),
    *("logaddexp", "tanh", "isnan", "isinf"),
    *("conj", "imag", "sign"),  # Of complex numbers only.
    # a * b, or a * b + c, where a zero factor makes the product zero. Only gradients use it.
    "chain",
})  # fmt: skip
"""Operations with NumPy's meaning that lowering spells in primitives.

Lowering also removes complex arithmetic.
"""


class Node(NamedTuple):
    """One operation."""

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    """Positions of earlier nodes."""
    payload: int | bytes = 0
    """The number of an argument or parameter, or a constant's bytes (-0.0 is not 0.0)."""

    @property
    def value(self) -> Any:
        """A constant's value as a Python number."""
        assert isinstance(self.payload, bytes)
        return np.frombuffer(self.payload, self.dtype).item()


class Graph(NamedTuple):
    """A pure function from typed arguments to typed results."""

    arguments: tuple[DType, ...]
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        """The type of each result."""
        return tuple(self.nodes[position].dtype for position in self.results)

    def evaluate(
        self, arguments: Sequence[T], visit: Callable[[Node, list[T]], T]
    ) -> tuple[T, ...]:
        """Walk the graph, calling `visit(node, operand values)` on all but the arguments.

        Values are dropped after their last use, since they may be whole arrays.
        """
        last_use = {used: at for at, node in enumerate(self.nodes) for used in node.operands}
        last_use.update(dict.fromkeys(self.results, len(self.nodes)))
        values: dict[int, T] = {}
        for at, node in enumerate(self.nodes):
            if node.op == "argument":
                values[at] = arguments[int(node.payload)]
                continue
            values[at] = visit(node, [values[used] for used in node.operands])
            for used in set(node.operands):
                if last_use[used] == at:
                    del values[used]
        return tuple(values[position] for position in self.results)

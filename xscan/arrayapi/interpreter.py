"""Evaluates operator graphs on whole arrays."""

from collections.abc import Sequence

import numpy as np

from xscan.arrayapi.space import Space
from xscan.contract import Array
from xscan.operators import DType, Graph, Node, dtypes, halves


class Interpreter:
    """Calls the namespace's function of each node's name, unless it might differ from NumPy's.

    Ties in `maximum`, `minimum` and `abs` take one side, so that a gradient goes whole to the first
    of equal elements.
    """

    def __init__(self, space: Space, parameters: Sequence[np.generic]) -> None:
        self._space, self._xp, self._parameters = space, space.xp, parameters
        self._scalars: dict[Node, Array] = {}

    def __call__(self, graph: Graph, arguments: Sequence[Array]) -> tuple[Array, ...]:
        """Return the results, each with the shape that its own operands broadcast to."""
        typed = graph.evaluate(list(zip(arguments, graph.arguments, strict=True)), self._visit)
        return tuple(value for value, _ in typed)

    def _visit(self, node: Node, operands: list[tuple[Array, DType]]) -> tuple[Array, DType]:
        if not operands:
            return self._scalar(node), node.dtype
        values, dtype = [value for value, _ in operands], operands[0][1]
        if node.op == "cast":
            return self._cast(values[0], dtype, node.dtype), node.dtype
        apply = self._inexact if dtype in dtypes.INEXACT else self._exact
        return apply(node.op, dtype, values), node.dtype

    def _scalar(self, node: Node) -> Array:
        if node not in self._scalars:
            constant = node.op == "constant"
            value = node.value if constant else self._parameters[int(node.payload)].item()
            self._scalars[node] = self._space.full((), value, node.dtype)
        return self._scalars[node]

    def _cast(self, x: Array, source: DType, dtype: DType) -> Array:
        if source in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
            x = x != 0 if dtype == "bool" else self._xp.real(x)
        if dtype in dtypes.HALVES and source != "float32":  # Libraries round twice.
            (x,) = self(halves.graph_toward(dtypes.PART.get(source, source), dtype), [x])
        return self._space.cast(x, dtype)

    def _inexact(self, op: str, dtype: DType, operands: list[Array]) -> Array:
        xp = self._xp
        match op, operands:
            case "fma", [a, b, c]:
                return a * b + c
            case "chain", [a, b, *total]:
                return sum(total, xp.where((a == 0) | (b == 0), 0.0, a * b))
            case "decay", [a]:
                return xp.exp(a)
            case "maximum" | "minimum", [a, b]:
                return xp.where((a >= b if op == "maximum" else a <= b) | xp.isnan(a), a, b)
            case "abs", [a] if dtype in dtypes.FLOATS:
                return xp.where(xp.signbit(a), -a, a)
            case "logaddexp", [a, b]:
                # The derivative of equal infinities would be NaN.
                stuck = (a == b) & xp.isinf(a)
                total = xp.logaddexp(xp.where(stuck, 0.0, a), xp.where(stuck, 0.0, b))
                return xp.where(stuck, a, total)
        return getattr(xp, op)(*operands)

    def _exact(self, op: str, dtype: DType, operands: list[Array]) -> Array:
        xp, signed = self._xp, dtype in dtypes.SIGNED
        match op, operands:
            case "isnan" | "isinf", [a]:
                return xp.zeros_like(a, dtype=xp.bool)
            case "floor_divide" | "remainder", [a, b]:
                traps = (b == 0) | (b == -1) if signed else b == 0
                result = getattr(xp, op)(a, xp.where(traps, 1, b))
                return xp.where(traps, a * b, result) if op == "floor_divide" else result
            case "bitwise_left_shift" | "bitwise_right_shift", [a, b]:
                highest = 8 * dtypes.ITEMSIZE[dtype] - 1
                within = (b >= 0) & (b <= highest)
                result = getattr(xp, op)(a, xp.where(within, b, highest))
                fills_with_sign = signed and op == "bitwise_right_shift"
                return result if fills_with_sign else xp.where(within, result, 0)
        return getattr(xp, op)(*operands)

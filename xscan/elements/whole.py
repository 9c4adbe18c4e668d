"""Runs programs on whole arrays, a step at a time, in the arrays' own namespace."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xscan.arrayapi.interpreter import Interpreter
from xscan.arrayapi.space import Space
from xscan.contract import Array, Shape
from xscan.elements.captures import Constant, Source
from xscan.elements.program import WEAK, Walk, trace_elementwise
from xscan.operators import DType, Graph, dtypes
from xscan.operators.tracer import Trace, Traced


class WholeArrays(Walk):
    """An elementwise step is traced, and `portable`'s interpreter gives it NumPy's meaning."""

    def __init__(
        self, space: Space, rank: int, sources: Sequence[Source], floats: Sequence[Any]
    ) -> None:
        super().__init__(space.xp, rank)
        self._space, self._sources, self._floats = space, sources, floats
        self._interpret = Interpreter(space, ())
        self._graphs: dict[Hashable, Graph] = {}
        self._uploaded: dict[int, Array] = {}

    def upload(self, host: NDArray[Any], dtype: DType) -> Array:
        """Return a constant, with leading axes of length one."""
        space = self._space
        values = host.astype(dtype).ravel().tolist()
        x = self.xp.asarray(values, dtype=space.dtype(dtype), device=space.device)
        return self.xp.reshape(x, (1,) * self.rank + host.shape)

    def captured(self, number: int, shape: Shape, dtype: str) -> Any:
        """Return a value from a closure."""
        source = self._sources[number]
        if dtype == "int":
            return source
        if number not in self._uploaded:
            if isinstance(source, Constant):
                host = source.array()
            else:
                host = np.reshape(self._floats[source : source + prod(shape)], shape)
            self._uploaded[number] = host.item() if dtype in WEAK else self.upload(host, dtype)
        return self._uploaded[number]

    def cast(self, x: Any, dtype: DType) -> Array:
        """Convert an array or a Python number."""
        if isinstance(x, int | float | complex):
            return self.upload(np.asarray(x, dtype), dtype)
        if x.dtype == self._space.dtype(dtype):
            return x
        return self._traced(dtype, lambda operands: operands[0].astype(dtype), [x])

    def elementwise(self, op: str, operands: list[Any]) -> Array:
        """Apply an operation."""
        return self._traced(op, partial(trace_elementwise, op), operands)

    def reduce(self, op: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        """Reduce over some axes."""
        if dtype == "bool":
            op = "any" if op == "max" else "all"
        return getattr(self.xp, op)(x, axis=axes, keepdims=True)

    def matmul(self, a: Array, b: Array, dtype: DType) -> Array:
        """Multiply. Libraries have no product of bools, and on a GPU perhaps none of integers."""
        if dtype in dtypes.INEXACT:
            return self.cast(a @ b, dtype)
        total = self._space.full((*a.shape[:-1], b.shape[-1]), False, dtype)
        for k in range(a.shape[-1]):
            term = self.elementwise("multiply", [a[..., k : k + 1], b[..., k : k + 1, :]])
            total = self.elementwise("add", [total, term])
        return total

    def solve(self, a: Array, b: Array, dtype: DType) -> Array:
        """Call the library's solver."""
        return solve(self.xp, a, b)

    def _traced(self, name: str, function: Callable[..., Traced], operands: list[Any]) -> Array:
        arrays = [x for x in operands if not isinstance(x, int | float | complex)]
        kinds = [self._space.name(x.dtype) if hasattr(x, "dtype") else None for x in operands]
        key = name, *(kind or repr(x) for x, kind in zip(operands, kinds, strict=True))
        if key not in self._graphs:
            trace = Trace(doubles="float64" in self._space.dtypes)
            pairs = zip(operands, kinds, strict=True)
            result = function([trace.argument(kind) if kind else x for x, kind in pairs])
            self._graphs[key] = trace.graph([result])
        (y,) = self._interpret(self._graphs[key], arrays)
        return y if y.ndim else self.xp.broadcast_arrays(y, *arrays)[0]


def solve(xp: Any, a: Array, b: Array) -> Array:
    """Solve a stack of linear systems, which Dask's own function cannot."""
    import array_api_compat

    if not array_api_compat.is_dask_namespace(xp):
        return xp.linalg.solve(a, b)
    import dask.array

    if b.ndim == 1:
        return solve(xp, a, b[:, None])[..., 0]
    dtype = np.result_type(a.dtype, b.dtype, 1.0)
    signature = "(n,n),(n,k)->(n,k)"
    return dask.array.apply_gufunc(
        np.linalg.solve, signature, a, b, output_dtypes=dtype, allow_rechunk=True
    )

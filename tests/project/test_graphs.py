"""The lists of operations in `xscan.operators.graph`, which printers rely on, are complete."""

import contextlib

import numpy as np
import pytest

from xscan.elements import errors
from xscan.elements.numpy_names import OPERATORS
from xscan.operators import dtypes, tracer
from xscan.operators.graph import COMPOSITES, LEAVES, PRIMITIVES
from xscan.operators.lowering import lower


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex128"])
def test_lowering_leaves_only_primitives_on_real_types(dtype):
    trace, results = tracer.Trace(), []
    operands = trace.argument(dtype), trace.argument(dtype)
    for op in (*OPERATORS, *errors.ELEMENTWISE[1:]):
        with contextlib.suppress(TypeError):  # Not every function takes every type.
            results.append(tracer.apply(op, *operands[: getattr(np, op).nin]))
    assert len(results) > 20
    graph = trace.graph(results)
    assert {node.op for node in graph.nodes} <= LEAVES | PRIMITIVES | COMPOSITES
    for node in lower(graph).nodes:
        assert node.op in LEAVES | PRIMITIVES
        assert node.dtype not in dtypes.COMPLEX

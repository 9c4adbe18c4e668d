"""Both engines on problems stated by hand: elements with axes, shifts, `emit` and maps.

Integers wrap, so every grouping must give the loop's result exactly.
"""

import mmap
from dataclasses import replace
from functools import reduce
from itertools import accumulate

import numpy as np
import pytest

from xscan.contract import MapProblem, Position, ReduceProblem, ScanProblem, Spec, View
from xscan.operators import Operator
from xscan.operators.tracer import Trace
from xscan_numpy import backend

SHAPES = [(1, 1), (1, 70), (3, 33), (70, 5), (1, 70_001), (5, 9001)]


def graph(function, *dtypes):
    trace = Trace()
    return trace.graph(list(function(*map(trace.argument, dtypes))))


def products(n, dtype):
    """Return the operator that multiplies square matrices."""

    def multiply(*numbers):
        a, b = np.array(numbers, object).reshape(2, n, n)
        return (a @ b).ravel()

    same = graph(lambda *numbers: numbers, *[dtype] * n * n)
    return Operator((), lift=same, combine=graph(multiply, *[dtype] * 2 * n * n), finish=same)


def views(slot, x, ndim, shift=0):
    leading = x.shape[: x.ndim - ndim]
    return tuple(View(slot, leading, at, shift) for at in np.ndindex(x.shape[x.ndim - ndim :]))


def run(kind, operands, result, ndim=0, **fields):
    problem = kind(
        function="test",
        operands=tuple(map(backend.describe, operands)),
        results=(Spec(result.shape, result.dtype.name),),
        element_ndims=(ndim,),
        **fields,
    )
    np.testing.assert_array_equal(backend.plan(problem)(operands, ())[0], result)


def unimodular(shape, n, dtype):
    """Return matrices whose products never become zero."""
    x = np.random.default_rng(0).integers(0, 50, (*shape, n, n)) * 2 + np.eye(n, dtype=int)
    return x.astype(dtype)


def running(x, axis, initial=None):
    return np.stack(list(accumulate(np.moveaxis(x, axis, 0), np.matmul, initial=initial)), axis)


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_emit_sees_the_state_before_and_shifted_inputs(n, reverse, axis):
    """Each output is state + position, less the neighbours that exist times the element."""
    size, base = n * n, products(n, "int32")
    dtypes = ["int32"] * 3 * size + ["int64", "int64"]

    def emit(*numbers):
        (state, own, before, after), (at, left) = np.reshape(numbers[:-2], (4, -1)), numbers[-2:]
        first, last = (at > 0).astype("int32"), (left > 0).astype("int32")
        pairs = zip(state, own, before, after, strict=True)
        return [s + at.astype("int32") - x * (b * first + a * last) for s, x, b, a in pairs]

    def lift(*numbers):
        last = (numbers[-1] > 0).astype("int32")
        return [numbers[k] + 2 * numbers[2 * size + k] * last for k in range(size)]

    operator = replace(
        base,
        lift=graph(lift, *dtypes),
        seed=base.lift,
        emit=graph(lambda *numbers: emit(*np.array(numbers, object)), *base.state, *dtypes),
    )
    for shape in SHAPES:
        x, initial = unimodular(shape, n, "int32"), unimodular(shape[:1], n, "int32")
        length, turn = shape[1], slice(None, None, -1 if reverse else 1)
        padded = np.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)])
        at = np.arange(length, dtype="int32")[:, None, None]
        states = running(x + 2 * padded[:, 2:], 1, initial)[:, :-1]
        expected = states + at - x * (padded[:, :-2] + padded[:, 2:])
        x, expected, initial = x[:, turn], expected[:, turn], initial[:, None]
        if axis == 0:
            x, expected, initial = (each.swapaxes(0, 1) for each in (x, expected, initial))
        x, weights = x.copy(), np.eye(2, dtype=int)[axis]
        counts = Position(tuple(weights.tolist())), Position(tuple((-weights).tolist()), length - 1)
        run(
            ScanProblem,
            (x, initial),
            expected,
            2,
            operator=operator,
            shape=x.shape[:2],
            inputs=(*views(0, x, 2), *views(0, x, 2, -1), *views(0, x, 2, 1), *counts[turn]),
            seeds=views(1, initial, 2),
            axis=axis,
            reverse=reverse,
            exclusive=True,
        )


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("lines", [1, 32])
def test_a_shift_touches_nothing_outside_its_array(n, lines):
    import ctypes

    page, size = mmap.PAGESIZE, n * n
    pages = np.frombuffer(mmap.mmap(-1, 3 * page), "int32")
    for guard in 0, 2 * page:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + guard), page, 0)
    x = pages[page // 4 : page // 2].reshape(-1, lines, n, n)
    x[...] = unimodular(x.shape[:2], n, "int32")

    def lift(*numbers):
        """Subtract and add a neighbour, in a way that the compiler does not see through."""
        hidden = numbers[size : 2 * size], numbers[2 * size :]
        return [x + (a * a + a + b * b + b & 1) for x, a, b in zip(numbers, *hidden, strict=False)]

    operator = replace(products(n, "int32"), lift=graph(lift, *["int32"] * 3 * size))
    inputs = (*views(0, x, 2), *views(0, x, 2, -1), *views(0, x, 2, 1))
    fields = {"operator": operator, "shape": x.shape[:2], "inputs": inputs, "axis": 0}
    run(ScanProblem, (x,), running(x, 0), 2, **fields)


@pytest.mark.parametrize(("n", "dtype"), [(2, "uint8"), (3, "int32"), (5, "int64")])
def test_matrices_in_any_layout(each_processor, n, dtype):
    for shape in (1, 3001), (70, 5), (3, 700):
        x = unimodular(shape, n, dtype)
        expected = running(x, 1)
        for each in x, x.mT.copy().mT, np.asfortranarray(x):
            fields = {"operator": products(n, dtype), "shape": shape, "inputs": views(0, x, 2)}
            run(ScanProblem, (each,), expected, 2, **fields, axis=1)
        run(ReduceProblem, (x,), expected[:, -1], 2, **fields, axes=(1,))
        whole = reduce(np.matmul, expected[:, -1])
        run(
            ReduceProblem,
            (x.swapaxes(0, 1).copy().swapaxes(0, 1),),
            whole,
            2,
            **fields,
            axes=(0, 1),
        )


@pytest.mark.parametrize("length", [0, 5, 2000])
def test_matrices_start_from_the_identity(length):
    x, eye = unimodular((3, length), 2, "int32"), np.eye(2, dtype="int32")
    trace = Trace()
    empty = trace.graph([trace.value(number, "int32") for number in eye.flat])
    fields = {"shape": x.shape[:2], "inputs": views(0, x, 2), "axis": 1, "include_initial": True}
    expected = running(x, 1, np.broadcast_to(eye, (3, 2, 2)))
    run(
        ScanProblem,
        (x,),
        expected,
        2,
        operator=replace(products(2, "int32"), empty=empty),
        **fields,
    )


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (300, 301), (30_000, 3), (2, 70_001)])
def test_a_map_with_one_array_broadcast(n, shape):
    base = products(n, "int32")
    a = unimodular(shape, n, "int32")
    for x in a, a.swapaxes(0, 1).copy().swapaxes(0, 1):
        for y in a[:1] + 2, a[:, :1] + 2, a[::-1, ::-1]:
            inputs = views(0, x, 2) + views(1, y, 2)
            operator = replace(base, lift=base.combine)
            run(MapProblem, (x, y), x @ y, 2, operator=operator, shape=shape, inputs=inputs)

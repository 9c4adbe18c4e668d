"""The suite of user operators: matrices, a Kalman filter, their training, and `map`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

import xscan
from xscan.bench import checks, data, kalman, peers, startup
from xscan.bench.cases import Case, Check, label
from xscan.bench.devices import Device, cores
from xscan.contract import Array, Shape

_ROTATIONS = 4099
_ROW = 4096


class Scanned(NamedTuple):
    """An operator on tuples of arrays, and its operands."""

    name: str
    combine: Callable[[Any, Any], Any]
    shape: Shape
    """Less the axes of an element."""
    axis: int
    element_ndim: int
    inputs: Callable[[], Sequence[Array]]
    expect: Callable[..., Check]
    tolerance: float = 1e-4
    trained: int = 0
    """The result that a loss is taken of."""


def cases(device: Device, full: bool) -> Iterator[Case]:
    """The Kalman filter is first, since JAX takes longest to compile it."""
    size = device.elements(full)
    filtering = _kalman(device, min(size // 32, 1 << 20))
    affine = _affine(device, (8, size >> (15 if device.is_gpu else 14), 1536))
    filtered = _forward(filtering)
    # JAX's batched solves wait for each other for ever in a pool of two threads.
    alone = replace(filtered, calls={"xscan": filtered.calls["xscan"]})
    yield filtered if device.is_gpu or cores() > 2 else alone
    for each in (*(_matrices(device, size // 64, side) for side in (2, 3, 4)), affine):
        yield _forward(each)
    if peers.has_torch(device):
        yield _training(device, affine)
        yield _training(device, _matrices(device, size // 256, 3))
    for other in ((size // _ROW, 1), (_ROW,)):
        yield _map(device, (size // _ROW, _ROW), other)
    if full:
        yield startup.first_call(device, first_filter)
    if full and peers.has_torch(device):
        yield startup.first_call(device, first_filter_gradient)


def first_filter(device: Device) -> Case:
    """Return a Kalman filter too short for its own time to count beside that of compiling."""
    return _forward(_kalman(device, 1 << 16))


def first_filter_gradient(device: Device) -> Case:
    """Return the same with its gradient."""
    return _training(device, _kalman(device, 1 << 16))


def _kalman(device: Device, length: int) -> Scanned:
    inputs = partial(kalman.elements, device, length)
    name = "kalman/float64"
    return Scanned(name, kalman.combine, (length,), 0, 2, inputs, kalman.expect, 1e-10, trained=1)


def _matrices(device: Device, length: int, side: int) -> Scanned:
    """Rotations, whose products neither grow nor forget."""

    def inputs() -> list[Array]:
        drawn = np.linalg.qr(np.random.default_rng(0).normal(size=(_ROTATIONS, side, side))).Q
        return [device.tiled(drawn.astype(np.float32).ravel(), (length, side, side))]

    def expect(x: Array) -> Check:
        check = checks.scan(device, [x], 0, products, element_ndim=2)
        return lambda result, fetch: check(result[0], fetch)

    def products(x: checks.Values) -> checks.Values:
        return np.array(list(accumulate(x, operator.matmul)))

    name = f"matmul/{side}x{side}"
    return Scanned(name, lambda a, b: (a[0] @ b[0],), (length,), 0, 2, inputs, expect, 1e-3)


def _affine(device: Device, shape: Shape) -> Scanned:
    def inputs() -> list[Array]:
        return [data.random(device, kind, shape, "float32") for kind in ("normal", "gates")]

    def expect(*members: Array) -> Check:
        check = checks.scan(device, members, 1, checks.recurrence)
        return lambda result, fetch: check(result[0], fetch)

    return Scanned("affine", peers.affine, shape, 1, 0, inputs, expect)


def _ours(scanned: Scanned, *members: Array) -> Any:
    axis, ndim = scanned.axis, scanned.element_ndim
    return xscan.associative_scan(scanned.combine, members, axis=axis, element_ndim=ndim)


def _jax(scanned: Scanned, *members: Array) -> Any:
    return import_module("jax").lax.associative_scan(scanned.combine, members, axis=scanned.axis)


def _tree(scanned: Scanned, *members: Array) -> Any:
    """Scan in torch's own operations: join neighbours, scan the pairs, and fill in between."""
    torch = import_module("torch")

    def scan(xs: Sequence[Array]) -> Sequence[Array]:
        if len(xs[0]) < 2:
            return xs
        odd = scan(scanned.combine([x[:-1:2] for x in xs], [x[1::2] for x in xs]))
        even = scanned.combine([y[: (len(xs[0]) - 1) // 2] for y in odd], [x[2::2] for x in xs])
        results = [torch.empty_like(x) for x in xs]
        for y, x, at_odd, at_even in zip(results, xs, odd, even, strict=True):
            y[:1], y[1::2], y[2::2] = x[:1], at_odd, at_even
        return results

    results = scan([x.movedim(scanned.axis, 0) for x in members])
    return tuple(y.movedim(0, scanned.axis) for y in results)


def _forward(scanned: Scanned) -> Case:
    return Case(
        function=scanned.name,
        label=f"{label(scanned.shape)} axis {scanned.axis}",
        inputs=scanned.inputs,
        calls={
            "xscan": lambda *members: partial(_ours, scanned, *members),
            "jax": peers.jitted(partial(_jax, scanned)),
        },
        expect=scanned.expect,
        tolerance=scanned.tolerance,
    )


def _training(device: Device, scanned: Scanned) -> Case:
    """The forward pass, and the gradients of all members from that of one result."""

    def inputs() -> list[Array]:
        members = scanned.inputs()
        like = members[scanned.trained]
        return [*members, data.random(device, "normal", like.shape, like.dtype.name, seed="dy")]

    def expect(*operands: Array) -> Check:
        exact = bound(_tree, scanned._replace(axis=0))
        check = checks.gradients(device, operands, scanned.shape, scanned.axis, exact)
        # The filter is associative for symmetric `C` and `J` only, so theirs depend on the tree.
        return lambda gradients, fetch: check(gradients[:2], fetch)

    def bound(scan: Callable[..., Any], scanned: Scanned) -> Any:
        return peers.backward(lambda *members: lambda: scan(scanned, *members)[scanned.trained])

    def jax(*operands: Array) -> Any:
        *members, dy = operands
        vjp = import_module("jax").vjp
        y, pullback = vjp(lambda *x: _jax(scanned, *x)[scanned.trained], *members)
        return *pullback(dy), y  # Or XLA would drop what no gradient needs.

    return replace(
        _forward(scanned),
        function=f"{scanned.name}/backward",
        inputs=inputs,
        calls={
            "xscan": bound(_ours, scanned),
            "torch": bound(_tree, scanned),
            "jax": peers.jitted(jax),
        },
        expect=expect,
        memory_bound=False,
        arrays="torch",
    )


def _map(device: Device, shape: Shape, other: Shape) -> Case:
    def expect(x: Array, y: Array) -> Check:
        row = (shape[0] - 1,)
        right = device.fetch(x, row) - device.fetch(y, row if y.ndim == 2 else ())
        return lambda result, fetch: checks.relative_error([(fetch(result, row), right)])

    return Case(
        function="map/subtract",
        label=f"{label(shape)} and {label(other)}",
        inputs=lambda: [data.random(device, "normal", each, "float32") for each in (shape, other)],
        calls={
            "xscan": lambda x, y: partial(xscan.map, operator.sub, x, y),
            **dict.fromkeys(("numpy", "cupy", "torch"), lambda x, y: partial(operator.sub, x, y)),
            "jax": peers.jitted(operator.sub),
        },
        expect=expect,
        tolerance=0,
    )

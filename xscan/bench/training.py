"""The suite of training: a forward pass and the gradients of all its operands, through torch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from xscan.bench import checks, data, folds, peers
from xscan.bench.cases import Call, Case
from xscan.bench.devices import Device
from xscan.bench.layers import ssd
from xscan.contract import Array, Shape


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Every built-in that has a gradient, the recurrence at two sizes, and SSD."""
    if not peers.has_torch(device):
        return
    size = device.elements(full)
    for name, fold in folds.BUILT_IN.items():
        if is_smooth(fold) and (full or name == "cumsum"):
            yield _fold(device, name, fold, (max(size >> 14, 1), 4096))
    long = 8, max(size >> 15, 2), 1536
    yield _fold(device, "recurrence", folds.RECURRENCE, long)
    if full and data.HAS_BFLOAT16:
        yield _fold(
            device, "recurrence/bfloat16", folds.RECURRENCE._replace(dtype="bfloat16"), long
        )
    for name, fold in (("cumsum", folds.BUILT_IN["cumsum"]), ("recurrence", folds.RECURRENCE)):
        yield replace(_fold(device, name, fold, (64, 256)), memory_bound=False)
    yield from ssd.backward(device, full)


def is_smooth(fold: folds.Fold) -> bool:
    """Return whether floats give floats, and so a gradient."""
    return np.asarray(fold.reference(np.ones(2))).dtype.kind == "f"


def with_backward(device: Device, case: Case, fold: folds.Fold, shape: Shape, axis: int) -> Case:
    """Extend a case of a fold with its backward pass, for xscan and torch."""
    result = (*shape[:axis], *shape[axis + 1 :]) if fold.reduces else shape
    dy = partial(data.random, device, "normal", result, fold.dtype, seed="dy")
    # Libraries differ over ties, so the check is against xscan's own float64 on the CPU.
    exact = peers.backward(lambda *lines: partial(fold.function, *lines, axis=0))
    on_torch = (each for each in ("xscan", "torch", "fla-core") if each in case.calls)
    return replace(
        case,
        function=f"{case.function}/backward",
        inputs=lambda: [*case.inputs(), dy()],
        calls={each: peers.backward(case.calls[each]) for each in on_torch},
        expect=lambda *operands: checks.gradients(device, operands, shape, axis, exact),
        tolerance=max(case.tolerance, 1e-3),
        arrays="torch",
    )


def _fold(device: Device, name: str, fold: folds.Fold, shape: Shape) -> Case:
    case = folds.case(device, name, fold, shape, 1)
    if len(shape) == 3:
        case = replace(case, calls={**case.calls, "fla-core": _fla})
    return with_backward(device, case, fold, shape, 1)


def _fla(b: Array, a: Array) -> Call:
    scan = import_module("fla.ops.hgrn").chunk_hgrn
    return lambda: scan(b, a.log())

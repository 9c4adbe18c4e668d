"""Works out once, from shapes and strides, at which distances an output would spoil an operand."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from xscan.contract.arrays import byte_span
from xscan.contract.geometry import element_strides
from xscan.contract.problems import LayerProblem, MapProblem, Problem, ScanProblem, Spec, View
from xscan.operators.dtypes import ITEMSIZE


class Hazard(NamedTuple):
    """An operand that an output may overlap."""

    slot: int
    distances: range
    """The operand's address less the output's, wherever their spans of bytes meet."""
    may_coincide: bool
    """Whether a distance of zero is safe, since kernels read each element before they write it."""


def hazards(problem: Problem, written: Spec) -> Iterator[Hazard]:
    """Yield a hazard for each array operand."""
    for slot, spec in enumerate(problem.operands):
        if isinstance(spec, Spec) and 0 not in spec.shape + written.shape:
            (low, high), (its_low, its_high) = _span(written), _span(spec)
            distances = range(low - its_high + 1, high - its_low)
            yield Hazard(slot, distances, _may_coincide(problem, slot, spec, written))


def overlaps_itself(spec: Spec) -> bool:
    """Return whether two elements share a byte, as far as the library tells its layout."""
    if spec.strides is None or 0 in spec.shape:
        return False
    axes = zip(map(abs, spec.strides), spec.shape, strict=True)
    itemsize = reach = ITEMSIZE[spec.dtype]
    nested = True
    for stride, size in (moving := sorted(axis for axis in axes if axis[1] > 1)):
        nested &= stride >= reach
        reach += stride * (size - 1)
    if nested or reach < prod(spec.shape) * itemsize:
        return not nested
    offsets = sum(np.ix_(*(stride * np.arange(size) for stride, size in moving)))
    return bool(np.diff(np.sort(offsets, axis=None)).min() < itemsize)


def _span(spec: Spec) -> tuple[int, int]:
    assert spec.strides is not None
    return byte_span(spec.shape, spec.strides, ITEMSIZE[spec.dtype])


def _may_coincide(problem: Problem, slot: int, spec: Spec, written: Spec) -> bool:
    if isinstance(problem, LayerProblem):
        return slot == problem.state_slot
    if not isinstance(problem, ScanProblem | MapProblem):
        return False
    views = *problem.inputs, *(problem.seeds if isinstance(problem, ScanProblem) else ())
    return (
        [view for view in views if isinstance(view, View) and view.slot == slot]
        == [View(slot, written.shape)]
        and View(slot, written.shape) in problem.inputs
        and ITEMSIZE[spec.dtype] == ITEMSIZE[written.dtype]
        and spec.shape == written.shape == problem.shape
        and element_strides(spec) == element_strides(written)
    )

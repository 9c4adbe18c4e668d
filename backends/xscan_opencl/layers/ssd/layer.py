"""The host's side of layer.h."""

from collections.abc import Collection
from math import inf

from xscan.layers.ssd.problem import SSDProblem
from xscan_opencl.device import Limits
from xscan_opencl.layers.layer import Layer, is_packed

_ARRANGED = {"H": "1 1 H", "H P": "1 1 H P"}


def describe(
    problem: SSDProblem, limits: Limits, streamed: Collection[str], spans: int = 1
) -> Layer:
    """Return a problem as SSD's kernels see it."""
    sizes = problem.sizes
    integers = (
        1 if problem.step else sizes.length,
        sizes.heads,
        sizes.head_size,
        sizes.heads // sizes.groups,
        sizes.state_size,
        sizes.states,
        spans,
        is_packed(problem),
        problem.softplus,
    )
    reals = problem.limit or (-inf, inf)
    return Layer(problem, limits, _ARRANGED, streamed=streamed, integers=integers, reals=reals)

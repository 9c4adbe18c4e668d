"""What a rule is told of the call that it differentiates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xscan.contract import Shape
from xscan.interop.calls import Call
from xscan.interop.framework import Framework
from xscan.operators import DType


class Outline(NamedTuple):
    """What is remembered of an array whose values may not be."""

    shape: Shape
    dtype: DType


class Point(NamedTuple):
    """A call, and where it was made."""

    on: Framework
    call: Call
    operands: Sequence[Any]
    """`None` for each that was not given or is not `needed`."""
    results: Sequence[Any]
    """Likewise."""
    outlines: Sequence[Outline | None]
    """Of each operand that was given."""
    wanted: Sequence[bool]
    """For each operand, whether its gradient is asked for."""

"""What the frontend and a backend agree on. Provisional: see `PROTOCOL_VERSION`."""

from xscan.contract.backend import (
    PROTOCOL_VERSION,
    Adapter,
    Array,
    Backend,
    Explanation,
    Plan,
    Traits,
    UnsupportedError,
)
from xscan.contract.geometry import (
    Accessor,
    Geometry,
    Loop,
    ReduceGeometry,
    ScanGeometry,
    element_strides,
)
from xscan.contract.kernels import Kernels, Launch, Memory
from xscan.contract.problems import (
    Described,
    FoldProblem,
    LayerProblem,
    MapProblem,
    Position,
    Problem,
    ReduceProblem,
    Scalar,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.contract.strided import StridedPlan

__all__ = [
    "PROTOCOL_VERSION",
    "Accessor",
    "Adapter",
    "Array",
    "Backend",
    "Described",
    "Explanation",
    "FoldProblem",
    "Geometry",
    "Kernels",
    "Launch",
    "LayerProblem",
    "Loop",
    "MapProblem",
    "Memory",
    "Plan",
    "Position",
    "Problem",
    "ReduceGeometry",
    "ReduceProblem",
    "Scalar",
    "ScanGeometry",
    "ScanProblem",
    "Shape",
    "Spec",
    "StridedPlan",
    "Traits",
    "UnsupportedError",
    "View",
    "element_strides",
]

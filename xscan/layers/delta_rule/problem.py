"""The delta rule's problems, as a backend's planners get them."""

from dataclasses import dataclass
from typing import Any

from xscan.contract import LayerProblem

NORM_FLOOR = 1e-6
"""Added to the squared length of `q` and `k` where they are normalised."""


@dataclass(frozen=True, kw_only=True)
class DeltaRuleProblem(LayerProblem):
    """`gated_delta_rule`, its step or its backward pass."""

    scale: float
    normalize: bool

    @classmethod
    def of(cls, **fields: Any) -> LayerProblem:
        """Make the problem, with the default scale filled in."""
        scale, normalize = fields["options"]
        scale = max(dict(fields["axes"])["K"], 1) ** -0.5 if scale is None else scale
        return cls(scale=scale, normalize=bool(normalize), **fields)

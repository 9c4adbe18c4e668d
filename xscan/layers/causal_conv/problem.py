"""The convolution's problems, as a backend's planners get them."""

from typing import Any

from xscan.contract import LayerProblem


class CausalConvProblem(LayerProblem):
    """`causal_conv`, its step or its backward pass."""

    @classmethod
    def of(cls, **fields: Any) -> LayerProblem:
        """Make the problem, if it has a weight for the current token."""
        if not dict(fields["axes"])["W"]:
            raise ValueError("weight has W = 0 columns, but needs at least one")
        return cls(**fields)

    @property
    def silu(self) -> bool:
        """Whether the activation is silu. If not, there is none."""
        return bool(self.options[0])

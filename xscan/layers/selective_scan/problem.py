"""The selective scan's problems, as a backend's planners get them."""

from xscan.contract import LayerProblem


class SelectiveScanProblem(LayerProblem):
    """`selective_scan`, its step or its backward pass."""

    @property
    def softplus(self) -> bool:
        """Whether the steps go through softplus."""
        return bool(self.options[0])

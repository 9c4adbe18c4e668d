"""The SSD layer, its decoding step and its backward pass."""

from xscan_numpy.ssd.decode import step
from xscan_numpy.ssd.gradients import backward
from xscan_numpy.ssd.prefill import forward

__all__ = ["backward", "forward", "step"]

"""The SSD layer, its decoding step and its backward pass."""

from typing import Any

from xscan_numpy.layers.ssd import backward, forward, step

PLANNERS: dict[str, Any] = {
    "ssd": forward.plan,
    "ssd_step": step.plan,
    "ssd_backward": backward.plan,
}

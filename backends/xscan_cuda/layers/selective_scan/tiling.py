"""The host's side of tile.cuh: how a block holds the state, and how sequences are split."""

from math import isqrt
from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_above, round_up
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.layers.launch import WARP
from xscan_cuda.layers.selective_scan.layer import QUAD, Layer
from xscan_cuda.runtime import Device

_BUSY_THREADS = 256
"""So many keep a multiprocessor busy. No block has more."""
_START_TOKENS = 48
"""Starting a block takes as long as this many tokens."""
_MOST_WAVES = 8
_RAGGED = 0.15
"""The part of a wave that is lost at its end. Among packed sequences it may be all of one."""
_SPLIT_COST = {"forward": 2.0, "backward": 1.1}
"""A backward pass follows the state twice, whether or not it is split."""
_SHARED = {"summaries": (4, 0), "forward": (3, 1), "backward": (6, 3)}
"""The `ChannelPlane`s and the `Parts` of each kernel."""


class Policy(NamedTuple):
    """The geometry of tile.cuh, which explains it."""

    width: int
    depth: int
    tokens: int
    batch: int
    """The tokens whose sums are stored together."""
    registers: int
    bands: int = WARP
    threads: int = 0
    shared_bytes: int = 0

    @property
    def channels(self) -> int:
        """How many a block has."""
        return self.width * self.bands

    @property
    def states(self) -> int:
        """The state size, with its padding."""
        return self.depth * self.threads // self.bands

    def sized_for(self, kernel: str, itemsize: int) -> "Policy":
        """Add the size of a kernel's `Shared`."""
        if kernel not in _SHARED:
            return self._replace(shared_bytes=0)
        planes, parts = _SHARED[kernel]
        token = planes * self.channels + 2 * self.states + parts * self.threads * self.width
        numbers = self.tokens * token + (planes + 2) * WARP + 2 * self.channels
        if kernel == "backward":
            numbers += (self.tokens + 2 * QUAD) * self.threads + 2 * self.states * self.channels
        return self._replace(shared_bytes=numbers * itemsize)


_POLICIES = {  # By (pass, bytes of a real).
    ("forward", 4): Policy(width=1, depth=4, tokens=32, batch=16, registers=96),
    ("forward", 8): Policy(width=1, depth=4, tokens=16, batch=4, registers=128),
    ("backward", 4): Policy(width=2, depth=4, tokens=16, batch=2, registers=256),
    ("backward", 8): Policy(width=1, depth=4, tokens=8, batch=2, registers=256),
}


def fit(kind: str, layer: Layer, device: Device) -> Policy | None:
    """Return how a block of the `forward` or `backward` pass holds the state, if it can."""
    itemsize = ITEMSIZE[layer.real]
    policy = _POLICIES[kind, itemsize]
    splits = max(power_above(ceil_div(layer.axes["N"], policy.depth)), policy.width)
    # A backward pass needs a lane for each of a split's gradients of B and C.
    fewest = max(2 * policy.depth if kind == "backward" else QUAD, WARP // splits)
    bands = max(power_above(ceil_div(layer.channels, policy.width)), fewest)
    bands = min(bands, policy.bands, _BUSY_THREADS // splits)
    if bands < fewest:
        return None
    policy = policy._replace(bands=bands, threads=bands * splits)
    # A thread should have no more than two quads of B on their way.
    policy = policy._replace(tokens=min(policy.tokens, 2 * QUAD * bands // policy.depth))
    while policy.sized_for(kind, itemsize).shared_bytes > device.shared_bytes:
        policy = policy._replace(tokens=policy.tokens // 2)
    return policy._replace(batch=min(policy.batch, policy.tokens)).sized_for(kind, itemsize)


def span(kind: str, layer: Layer, device: Device, policy: Policy, columns: int) -> int:
    """Return the tokens that a block should take, if `columns` blocks cover the channels.

    Packed sequences count as one, since their lengths are not known.
    """
    length, blocks = layer.axes["L"], max(layer.axes["b"] * columns, 1)
    resident = min(_BUSY_THREADS // policy.threads, device.shared_bytes // policy.shared_bytes)
    wave = device.multiprocessors * resident

    def cost(size: int) -> float:
        waves = ceil_div(blocks * ceil_div(length, size), wave) + (1 if layer.packed else _RAGGED)
        return waves * (size + _START_TOKENS) * (_SPLIT_COST[kind] if size < length else 1)

    counts = (max(waves * wave // blocks, 1) for waves in range(_MOST_WAVES + 1))
    # A block goes through the summaries of all the spans before its own, so they must be few.
    sizes = (max(ceil_div(length, count), isqrt(length), 1) for count in counts)
    return min((round_up(size, policy.tokens) for size in sizes), key=cost)

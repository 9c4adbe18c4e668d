"""How an SSD layer is divided into tasks: pure functions of its sizes.

A task takes some heads of one group through one *window* of one sequence, a *chunk* at a time. The
heads share the work on B and C. Windows keep tasks short, so that Ctrl-C never waits long.
"""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.layers.ssd.problem import SSDSizes

CHUNK = 32

# Work is counted in state elements times tokens.
_LEAST_WORK = 1 << 20
"""For less than this, waking a thread costs more than it gains."""
_MOST_WORK = 1 << 27
_STEP_COST = 4
"""How much dearer a token is alone than in a chunk."""
_CACHED_ELEMENTS = 1 << 17
"""A task's states should stay in a core's own cache."""
_BACKWARD_WINDOW = 16 * CHUNK
_BACKWARD_HEADS = 8
_BACKWARD_TASKS = 8


class Partition(NamedTuple):
    """The tasks of one window."""

    heads: int
    """Of a task."""
    blocks: int
    """Tasks for each group of each sequence."""
    tasks: int
    grain: int
    window: int
    """In tokens: a whole number of chunks."""

    def workers(self, threads: int) -> int:
        """Return how many threads can be of use."""
        return max(1, min(threads, ceil_div(self.tasks, self.grain)))

    def windows(self, sizes: SSDSizes) -> range:
        """Return the numbers of the windows. An empty sequence has one too."""
        return range(max(1, ceil_div(sizes.length, self.window)))


def forward(sizes: SSDSizes, threads: int) -> Partition:
    """Keep the threads evenly busy. The results are the same however the heads are shared out."""

    def time(heads: int) -> float:
        return ceil_div(_divide(sizes, heads, CHUNK).tasks, threads) * (heads + 0.5)

    heads = min(range(1, _most_heads(sizes) + 1), key=time)
    return _divide(sizes, heads, _MOST_WORK // (heads * _head_work(sizes)))


def backward(sizes: SSDSizes) -> Partition:
    """Divide by the sizes alone, since the blocks group the sums that make dB and dC."""
    heads = min(sizes.states * sizes.heads // _BACKWARD_TASKS, _BACKWARD_HEADS, _most_heads(sizes))
    return _divide(sizes, max(heads, 1), _BACKWARD_WINDOW)


def step(sizes: SSDSizes) -> Partition:
    """Make a task of each head."""
    grain = ceil_div(_LEAST_WORK, _STEP_COST * _head_work(sizes))
    return Partition(1, sizes.heads // sizes.groups, sizes.batch * sizes.heads, grain, CHUNK)


def _divide(sizes: SSDSizes, heads: int, window: int) -> Partition:
    blocks = ceil_div(sizes.heads, sizes.groups * heads)
    window = max(1, min(window // CHUNK, ceil_div(sizes.length, CHUNK))) * CHUNK
    tokens = min(sizes.batch * sizes.length // max(sizes.states, 1), window)
    grain = ceil_div(_LEAST_WORK, heads * _head_work(sizes) * (tokens + 8))
    return Partition(heads, blocks, sizes.states * sizes.groups * blocks, grain, window)


def _most_heads(sizes: SSDSizes) -> int:
    return max(1, min(sizes.heads // sizes.groups, _CACHED_ELEMENTS // _head_work(sizes)))


def _head_work(sizes: SSDSizes) -> int:
    """Return the work of one token of one head. A small one is as slow as its padded tiles."""
    return max(sizes.head_size, CHUNK) * max(sizes.state_size, CHUNK)

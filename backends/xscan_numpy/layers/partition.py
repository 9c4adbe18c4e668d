"""How a layer is divided into tasks: pure functions of its sizes.

Every layer has heads of `P` independent columns, with `N` numbers of state for each column. A head
is cut into *strips* of columns. A task takes some strips of one group through one *window* of one
sequence, a *chunk* at a time, and they share the work on the group's operands. Windows keep tasks
short, so that Ctrl-C never waits long.
"""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div

# Work is counted in pairs of multiplications.
_LEAST_WORK = 1 << 20
"""For less than this, waking a thread costs more than it gains."""
_MOST_WORK = 1 << 27
_STEP_COST = 4
"""How much dearer a token is alone than in a chunk."""
_CACHED_WORK = 1 << 17
"""Bounds a task's work on one token, so that its states stay in a core's own cache."""
_BACKWARD_CHUNKS = 16
_BACKWARD_STRIPS = 8
_BACKWARD_TASKS = 8


class Sizes(NamedTuple):
    """A problem's sizes, any of which but `groups` may be zero, and how its layer cuts it up."""

    batch: int
    length: int
    heads: int
    P: int
    groups: int
    N: int
    states: int
    """Rows of the state: the batch, the number of packed sequences, or the slots of a pool."""
    width: int
    """Of a strip."""
    chunk: int
    work: int
    """Of one token of one strip."""
    whole_heads: bool = False
    """Whether the strips of a head have operands of their own in common."""

    @property
    def head_strips(self) -> int:
        """How many strips a head has. An empty one has one too."""
        return max(1, ceil_div(self.P, self.width))

    @property
    def group_strips(self) -> int:
        """How many strips a group has."""
        return self.heads // self.groups * self.head_strips

    @property
    def tokens(self) -> int:
        """The length of the longest chunk."""
        return min(self.chunk, self.length)


class Partition(NamedTuple):
    """The tasks of one window."""

    strips: int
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

    def windows(self, sizes: Sizes) -> range:
        """Return the numbers of the windows. An empty sequence has one too."""
        return range(max(1, ceil_div(sizes.length, self.window)))


def forward(sizes: Sizes, threads: int) -> Partition:
    """Keep the threads evenly busy. The results are the same however the strips are shared out."""

    def time(strips: int) -> float:
        return ceil_div(_divide(sizes, strips, sizes.chunk).tasks, threads) * (strips + 0.5)

    strips = min(range(1, _most_strips(sizes) + 1), key=time)
    return _divide(sizes, strips, _MOST_WORK // (strips * sizes.work))


def backward(sizes: Sizes) -> Partition:
    """Divide by the sizes alone, since the blocks group the sums that make some gradients."""
    every, fewest = sizes.states * sizes.groups * sizes.group_strips, _fewest_strips(sizes)
    strips = min(every // _BACKWARD_TASKS, _BACKWARD_STRIPS, _most_strips(sizes))
    return _divide(sizes, max(strips // fewest, 1) * fewest, _BACKWARD_CHUNKS * sizes.chunk)


def step(sizes: Sizes) -> Partition:
    """Make the tasks small, since one token has little to share."""
    strips = _fewest_strips(sizes)
    blocks, grain = sizes.group_strips // strips, _LEAST_WORK // _STEP_COST
    tasks = sizes.batch * sizes.groups * blocks
    return Partition(strips, blocks, tasks, ceil_div(grain, strips * sizes.work), sizes.chunk)


def _divide(sizes: Sizes, strips: int, window: int) -> Partition:
    blocks = ceil_div(sizes.group_strips, strips)
    window = max(1, min(window // sizes.chunk, ceil_div(sizes.length, sizes.chunk))) * sizes.chunk
    tokens = min(sizes.batch * sizes.length // max(sizes.states, 1), window)
    grain = ceil_div(_LEAST_WORK, strips * sizes.work * (tokens + 8))
    return Partition(strips, blocks, sizes.states * sizes.groups * blocks, grain, window)


def _fewest_strips(sizes: Sizes) -> int:
    return sizes.head_strips if sizes.whole_heads else 1


def _most_strips(sizes: Sizes) -> int:
    return max(1, min(sizes.group_strips, _CACHED_WORK // sizes.work))

"""Scanning the lanes of one vector of states."""

from xscan_numpy.fold.states import Fold, State, choose


def running(fold: Fold, state: State) -> State:
    """Return the inclusive scan of a vector's lanes."""
    distance, lanes = 1, range(fold.lanes)
    while distance < fold.lanes:
        earlier = [member.shuffle((i - distance) % len(lanes) for i in lanes) for member in state]
        reached = fold.f.vector("bool", (i >= distance for i in lanes))
        state = choose(reached, fold.combine(earlier, state), state)
        distance *= 2
    return state


def moved_up(state: State, first: State) -> State:
    """Return each lane's predecessor, with the first lane of `first` in front."""
    picks = [state[0].lanes, *range(state[0].lanes - 1)]
    return [a.shuffle(picks, b) for a, b in zip(state, first, strict=True)]

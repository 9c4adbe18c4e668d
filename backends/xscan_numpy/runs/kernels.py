"""What a kernel does with a vector's worth of runs."""

from xscan_numpy.fold.states import needed_members
from xscan_numpy.ir import Value, Variable
from xscan_numpy.ir.rows import Row
from xscan_numpy.runs.lanes import Lanes


class Running:
    """The state of each lane so far, if it has one."""

    def __init__(self, lanes: Lanes, wanted: frozenset[int] | None = None) -> None:
        self._lanes, self._wanted = lanes, wanted
        self._rows = lanes.row(lanes.operator.state, 2)
        self._turn = Variable(lanes.f.word(0))
        self.started = Variable(lanes.start < 0)

    @property
    def state(self) -> Row:
        """It stays as it is through the next `extend`."""
        return self._rows.later(*self._turn.get())

    def extend(self, later: Row, exists: Value | None = None) -> None:
        """Put a state at the end, in the lanes where it `exists`."""
        earlier, (started,) = self.state, self.started.get()
        self._turn.set(self._turn.get()[0] ^ 1)
        join(self._lanes, (earlier, started), (later, exists), self.state, self._wanted)
        self.started.set(started.like(True) if exists is None else started | exists)


def join(
    lanes: Lanes,
    earlier: tuple[Row, Value],
    later: tuple[Row, Value | None],
    out: Row,
    wanted: frozenset[int] | None = None,
) -> Row:
    """Combine two states, which come with the lanes that they exist in."""
    lanes.apply("combine", [earlier[0], later[0]], out, wanted)
    for (_, exists), (other, _) in (earlier, later), (later, earlier):
        if exists is not None:
            with lanes.f.when((~exists).any()):
                out.take(other, ~exists)
    return out


def scan(lanes: Lanes) -> None:
    """Scan each run, from its seed or its carry."""
    f, operator, start = lanes.f, lanes.operator, lanes.start
    running, own = Running(lanes, needed_members(operator)), lanes.row(operator.state)
    lanes.read("carries", running.state)
    running.started.set(start >= (0 if operator.seed else 1))
    if operator.seed:
        seeds = lanes.read("seeds", lanes.row(operator.seed.arguments))
        running.state.take(lanes.apply("seed", [seeds], own), start.equals(0))
    written = start, start, lanes.stop
    with lanes.steps(lanes.run, start.__add__, written) as (_, inputs, outputs):
        if lanes.variant.exclusive:
            arguments = [running.state, inputs] if operator.emit else [running.state]
            lanes.apply("emit" if operator.emit else "finish", arguments, outputs)
            if operator.empty:
                with f.when((first := ~running.started.get()[0]).any()):
                    outputs.take(lanes.apply("empty", [], lanes.row(operator.outputs)), first)
        running.extend(lanes.lifted(inputs, own))
        if not lanes.variant.exclusive:
            lanes.apply("finish", [running.state], outputs)


def reduce(lanes: Lanes) -> None:
    """Write each run's total as it ends."""
    running, own, last = Running(lanes), lanes.row(lanes.operator.state), lanes.stop - 1
    with lanes.steps(lanes.run, lanes.start.__add__) as (step, inputs, outputs):
        running.extend(lanes.lifted(inputs, own))
        position = lanes.start + step
        with lanes.f.when(position.equals(last).any()):
            lanes.write(lanes.apply("finish", [running.state], outputs), position, last, lanes.stop)


def map(lanes: Lanes) -> None:
    """Apply a function to each element of each run."""
    start, own = lanes.start, lanes.row(lanes.operator.state)
    with lanes.steps(lanes.run, start.__add__, (start, start, lanes.stop)) as (_, inputs, outputs):
        lanes.apply("finish", [lanes.lifted(inputs, own)], outputs)

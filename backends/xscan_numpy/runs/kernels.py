"""What a kernel does with a vector's worth of runs."""

from collections.abc import Callable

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

    def extend(self, later: Row, at_edge: Value, exists: Callable[[], Value] | None = None) -> None:
        """Put a state at the end. Only `at_edge` may a lane lack a state, or `later`."""
        earlier = self.state
        self._turn.set(self._turn.get()[0] ^ 1)
        self._lanes.apply("combine", [earlier, later], self.state, self._wanted)
        with self._lanes.f.when(at_edge):
            (started,) = self.started.get()
            self.state.take(later, ~started)
            self.started.set(started | (there := exists() if exists else started.like(True)))
            if exists:
                self.state.take(earlier, ~there)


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
    with lanes.steps(lanes.run, start.__add__, written) as (step, inputs, outputs):
        if lanes.variant.exclusive:
            arguments = [running.state, inputs] if operator.emit else [running.state]
            lanes.apply("emit" if operator.emit else "finish", arguments, outputs)
            if operator.empty:
                with f.when(step.equals(0)):
                    empty = lanes.apply("empty", [], lanes.row(operator.outputs))
                    outputs.take(empty, ~running.started.get()[0])
        running.extend(lanes.lifted(inputs, own), step.equals(0))
        if not lanes.variant.exclusive:
            lanes.apply("finish", [running.state], outputs)


def reduce(lanes: Lanes) -> None:
    """Write each run's total as it ends."""
    running, own, last = Running(lanes), lanes.row(lanes.operator.state), lanes.stop - 1
    with lanes.steps(lanes.run, lanes.start.__add__) as (step, inputs, outputs):
        running.extend(lanes.lifted(inputs, own), step.equals(0))
        position = lanes.start + step
        with lanes.f.when(position.equals(last).any()):
            lanes.write(lanes.apply("finish", [running.state], outputs), position, last, lanes.stop)


def map(lanes: Lanes) -> None:
    """Apply a function to each element of each run."""
    start, own = lanes.start, lanes.row(lanes.operator.state)
    with lanes.steps(lanes.run, start.__add__, (start, start, lanes.stop)) as (_, inputs, outputs):
        lanes.apply("finish", [lanes.lifted(inputs, own)], outputs)

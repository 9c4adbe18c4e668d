"""One token: a single pass over the state, where it lies."""

import math

from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.layers.frame import Scope
from xscan_numpy.layers.ssd import common
from xscan_numpy.layers.tasks import Chunk
from xscan_numpy.layers.views import View, copy, panel, total


def run(s: Scope, token: Chunk, head: Value, before: View, after: View) -> None:
    """Write a head's `y` and its next state."""
    for name in "BC":
        copy(s.tile(name).repeated(), token.shared(s[name]), 1, s.number("N"))
    common.load_inputs(s, token, head)
    _update_state(s, before.T, after.T)
    common.write_y(s, token, head)


def _update_state(s: Scope, before: View, after: View) -> None:
    """Also leave `state @ C` in the tile `y`."""
    f, real, N, lanes = s.function, s.real, s.number("N"), panel(s.real) // 2
    x, y, B, C = s.tile("x")[0], s.tile("y")[0], s.tile("B"), s.tile("C")
    step, decay = s.tile("step").load(), s.tile("decay").load(dtype=real)
    forgets = s.tile("log_decay").load().equals(-math.inf)
    contiguous = before.strides[1].equals(1) & after.strides[1].equals(1)
    overflows = decay.equals(math.inf)
    whole = (contiguous & ~forgets & ~overflows).where(N & -lanes, 0)

    with f.loop(0, s.number("P")) as p:
        weight = step * x[p].load()

        def update(start: Value | int, stop: Value, width: int) -> Value:
            dot = Variable(f.constant(Type(real, width), 0))
            with f.loop(start, stop, width or 1) as n:
                old = before[p, n].load(width, real)
                added = weight * B[n].load(width)
                new = mad(old, decay, added)
                if not width:
                    new = (forgets | overflows & old.equals(0)).where(added, new)
                after[p, n].store(new)
                dot.set(mad(new, C[n].load(width), *dot.get()))
            return dot.get()[0]

        y[p].store(total(update(0, whole, lanes)) + update(whole, N, 0))

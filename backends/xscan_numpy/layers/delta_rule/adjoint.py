"""The gradients of one chunk.

Sweeps like the forward pass's find what each token wrote, and the gradient of its `v`. Given those,
no number of the state depends on any other. The other gradients are sums over `V`, so they are
taken on the transposed state, a few rows at a time in registers.
"""

from collections.abc import Sequence

from xscan.layers.delta_rule.problem import DeltaRuleProblem
from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.layers.delta_rule import forward
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.parts import Parts
from xscan_numpy.layers.tasks import Chunk, strips
from xscan_numpy.layers.views import View, clear, copy, dot, panel, total

_ROWS = 4


def declare(frame: Frame, problem: DeltaRuleProblem, sizes: Sizes, parts: Parts) -> None:
    """Add the tiles and parts that `reverse` uses."""
    T, by_key, turned = sizes.tokens, forward.key_shape(sizes), [sizes.width, sizes.N]
    frame.tiles(dq=by_key, dk=by_key, dlog_decay=by_key, turned=turned, dturned=turned)
    frame.tiles(dy=[T, sizes.width], dv=[T, sizes.width], history=[T, _ROWS, sizes.width])
    frame.tiles(overlap=[T], dbeta=[T], ones=[sizes.N])
    parts.of_blocks("dq", "dk")


def reverse(s: Scope, chunk: Chunk, states: View, dstates: View) -> None:
    """Turn the gradients of the states after a chunk into those of the `states` before it."""
    f, K, count = s.function, s.number("N"), chunk.count
    forward.load_keys(s, chunk, "qk")
    with f.loop(0, count) as t:
        s.tile("overlap")[t].store(dot(s.tile("q")[t], s.tile("k")[t], K))
    for name in "dq", "dk":
        clear(s.tile(name), count, K)
    with strips(s, chunk.task) as strip:
        state, dstate = states[strip.number], dstates[strip.number]
        with f.when(strip.column.equals(0)):
            clear(s.tile("dbeta").repeated(), 1, count)
            clear(s.tile("dlog_decay"), count, K)
        copy(s.tile("turned"), state.T, strip.width, K)
        copy(s.tile("dturned"), dstate.T, strip.width, K)
        forward.recur(s, chunk, strip, state)
        strip.read(s.tile("dy"), chunk.of(s["dy"]), count)
        _reverse_values(s, dstate, count)
        strip.write(chunk.of(s["dv"]), s.tile("dv"), count)
        with f.loop(0, K, panel(s.real)) as i, f.loop(0, strip.columns, _ROWS) as j:
            _replay_rows(s, i, j, count)
            _reverse_rows(s, i, j, count)
        with f.when((strip.column + strip.columns).equals(s.number("P"))):
            _write_head(s, chunk, strip.head)
    for name in "qk":
        _write_keys(s, chunk, name)


def _reverse_values(s: Scope, dstate: View, count: Value) -> None:
    """Fill the tile `dv` and add to `dbeta`. Scale `dy`, and turn `v` into what was written."""
    lanes, scale = panel(s.real), s.number("scale", s.real)
    q, k, v, beta, dv, dy = map(s.tile, ("q", "k", "v", "beta", "dv", "dy"))

    def start(i: Value, row: Value, recalled: Value) -> Sequence[Value]:
        return row, mad(k[count - 1, i].load(), row, recalled)

    recalled = Variable(*forward.sweep(s, dstate, start, 1))
    with s.function.loop(1, count + 1) as back:
        t = count - back
        dy[t].store(given := dy[t].load(lanes) * scale)
        dwritten, error = mad(given, s.tile("overlap")[t].load(), *recalled.get()), v[t].load(lanes)
        s.tile("dbeta")[t].add(total(dwritten * error))
        v[t].store(error * beta[t].load())
        dv[t].store(derror := dwritten * beta[t].load())
        decay, earlier = forward.decay_of(s, t), k[(t - 1).at_least(0)]

        def undo(i: Value, row: Value, recalled: Value) -> Sequence[Value]:
            row = decay(i, mad(k[t, i].load(), -derror, mad(q[t, i].load(), given, row)))
            return row, mad(earlier[i].load(), row, recalled)

        recalled.set(*forward.sweep(s, dstate, undo, 1))


def _replay_rows(s: Scope, i: Value, j: Value, count: Value) -> None:
    """Take a block of the transposed state forwards, adding what it gives to `dq` and `dk`."""
    lanes, history = panel(s.real), s.tile("history")
    keys, dqs, dks = (s.tile(name)[:, i:] for name in ("k", "dq", "dk"))
    written, dv, dy = (s.tile(name)[:, j:] for name in ("v", "dv", "dy"))
    block = Variable(*(s.tile("turned")[j + r, i].load(lanes) for r in range(_ROWS)))
    with s.function.loop(0, count) as t:
        k, dq, dk = (tile[t].load(lanes) for tile in (keys, dqs, dks))
        decay = forward.decay_of(s, t, lanes)
        rows = [decay(i, row) for row in block.get()]
        for r, row in enumerate(rows):
            if "log_decay" in s:
                history[t, r].store(row)
            rows[r] = mad(k, written[t, r].load(), row)
            dq, dk = mad(rows[r], dy[t, r].load(), dq), mad(-row, dv[t, r].load(), dk)
        block.set(*rows)
        dqs[t].store(dq)
        dks[t].store(dk)


def _reverse_rows(s: Scope, i: Value, j: Value, count: Value) -> None:
    """Take that block's gradient backwards, adding what it gives to `dk` and `dlog_decay`."""
    lanes, history = panel(s.real), s.tile("history")
    queries, keys, dks, dlogs = (s.tile(name)[:, i:] for name in ("q", "k", "dk", "dlog_decay"))
    written, dv, dy = (s.tile(name)[:, j:] for name in ("v", "dv", "dy"))
    block = Variable(*(s.tile("dturned")[j + r, i].load(lanes) for r in range(_ROWS)))
    with s.function.loop(1, count + 1) as back:
        t = count - back
        q, k, dk, dlog = (tile[t].load(lanes) for tile in (queries, keys, dks, dlogs))
        decay, rows = forward.decay_of(s, t, lanes), block.get()
        for r, row in enumerate(rows):
            after = mad(q, dy[t, r].load(), row)
            rows[r] = mad(-k, dv[t, r].load(), after)
            dk = mad(after, written[t, r].load(), dk)
            dlog = mad(rows[r], history[t, r].load(lanes), dlog)
        block.set(*[decay(i, row) for row in rows])
        dks[t].store(dk)
        if "log_decay" in s:
            dlogs[t].store(dlog)


def _write_head(s: Scope, chunk: Chunk, head: Value) -> None:
    f, K, count, dlog_decay = s.function, s.number("N"), chunk.count, s.tile("dlog_decay")
    copy(chunk.of(s["dbeta"])[:, head].repeated(), s.tile("dbeta").repeated(), 1, count)
    if forward.decays_by_channel(s):
        copy(chunk.of(s["dlog_decay"])[:, head], dlog_decay, count, K)
    elif "log_decay" in s:
        ones = s.tile("ones")
        with f.loop(0, K, panel(s.real)) as i:
            ones[i].store(f.constant(Type(s.real, panel(s.real)), 1))
        with f.loop(0, count) as t:
            chunk.of(s["dlog_decay"])[t, head].store(dot(dlog_decay[t], ones, K))


def _write_keys(s: Scope, chunk: Chunk, name: str) -> None:
    """Take the gradient of `q` or `k` back before it was normalised, and write this task's part."""
    K, lanes, keys, found = s.number("N"), panel(s.real), s.tile(name), s.tile(f"d{name}")
    if "normalize" in s:
        with s.function.loop(0, chunk.count) as t:
            along, shrink = dot(keys[t], found[t], K), s.tile(f"{name}_shrink")[t].load()
            with s.function.loop(0, K, lanes) as i:
                across = mad(keys[t, i].load(lanes), -along, found[t, i].load(lanes))
                found[t, i].store(across * shrink)
    copy(chunk.shared(s[f"d{name} parts"][chunk.task.block]), found, chunk.count, K)

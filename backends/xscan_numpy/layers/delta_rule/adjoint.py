"""The gradients of one chunk.

Sweeps like the forward pass's find what each token wrote, and the gradient of its `v`. Given those,
the state is a sum of decayed terms: the state that entered, and an outer product for each token.
Matrix products take the sums over `V` for each term, and `_follow` takes it through the decays. So
the gradient of a decay is the sum of the very terms that it scales, and nothing cancels.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xscan.layers.delta_rule.problem import DeltaRuleProblem
from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.layers.backward import notes
from xscan_numpy.layers.delta_rule import forward, operands
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.parts import Parts
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import (
    SPARE_ROWS,
    View,
    clear,
    copy,
    dot,
    multiply,
    panel,
    prefetch,
    total,
)

_BY_KEY = "dy state", "dv state", "written dstate", "dlog_decay"
_BY_TOKEN = "dy written", "dv written"
"""A head's sums. A tile with two names holds the dots of each row of one with each of the other."""


def declare(frame: Frame, problem: DeltaRuleProblem, sizes: Sizes, parts: Parts) -> None:
    """Add the tiles and parts that `reverse` uses."""
    T, K, width = sizes.tokens, sizes.N, sizes.width
    frame.spare_rows = SPARE_ROWS
    frame.tiles(**dict.fromkeys(("dq", "dk", *_BY_KEY), operands.key_shape(sizes)))
    frame.tiles(**dict.fromkeys(_BY_TOKEN, (T, T)))
    frame.tiles(**dict.fromkeys(("dy", "dv", "written", "history"), (T, width)))
    frame.tiles(**{"state.T": [width, K], "dstate.T": [width, K], "written.T": [width, T]})
    frame.tiles(overlap=[T], dbeta=[T], across=[K], ones=[K + 1])
    parts.of_blocks("dq", "dk")


def advance(s: Scope, chunk: Chunk, states: View) -> None:
    """Take the states past a chunk, and note by how much each `v` differed from what was held."""
    operands.load_keys(s, chunk, "k")
    with strips(s, chunk.task) as strip:
        errors = notes(s, chunk, strip)
        forward.recur(s, chunk, strip, states[strip.number], errors)


def reverse(s: Scope, chunk: Chunk, states: View, dstates: View) -> None:
    """Turn the gradients of the states after a chunk into those of the `states` before it."""
    f, K, lanes, count = s.function, s.number("N"), panel(s.real), chunk.count
    operands.load_keys(s, chunk, "qk")
    with f.loop(0, count) as t:
        s.tile("overlap")[t].store(dot(s.tile("q")[t], s.tile("k")[t], K))
    with f.loop(0, K + 1, lanes) as i:
        s.tile("ones")[i].store(f.constant(Type(s.real, lanes), 1))
    for name in "dq", "dk":
        clear(s.tile(name), count, K)
    with strips(s, chunk.task) as strip:
        with f.when(strip.column.equals(0)):
            operands.load_head(s, chunk, strip.head)
            _clear_sums(s, count)
        _reverse_strip(s, chunk, strip, states[strip.number], dstates[strip.number])
        with f.when((strip.column + strip.columns).equals(s.number("P"))):
            with f.loop(0, K, lanes) as i:
                _follow_terms(s, i, count)
            _write_head(s, chunk, strip.head)
    for name in "qk":
        _write_keys(s, chunk, name)


def _clear_sums(s: Scope, count: Value) -> None:
    for names, columns in (_BY_KEY, s.number("N")), (_BY_TOKEN, count):
        for name in names:
            clear(s.tile(name), count, columns)
    clear(s.tile("across").repeated(), 1, s.number("N"))
    clear(s.tile("dbeta").repeated(), 1, count)


def _reverse_strip(s: Scope, chunk: Chunk, strip: Strip, state: View, dstate: View) -> None:
    """Write `dv`, and add to the head's sums."""
    f, K, lanes, count = s.function, s.number("N"), panel(s.real), chunk.count
    state_t, dstate_t, across = map(s.tile, ("state.T", "dstate.T", "across"))
    copy(state_t, state.T, strip.width, K)
    copy(dstate_t, dstate.T, strip.width, K)
    strip.read(s.tile("dy"), chunk.of(s["dy"]), count)
    wanted = forward.upcoming(
        s, chunk.preceding(), strip, ("q", "k", "log_decay", "dy", "dv", "dlog_decay")
    )
    _reverse_values(s, dstate, notes(s, chunk, strip), count, wanted)
    strip.write(chunk.of(s["dv"]), s.tile("dv"), count)

    copy(s.tile("written.T"), s.tile("written").T, strip.width, count)
    for names, columns in (_BY_KEY[:-1], K), (_BY_TOKEN, count):
        for name in names:
            a, b = name.split()
            shape, keep = (count, strip.columns, columns), s.tile("ones").restrided(f.word(0))
            multiply(s.tile(name), s.tile(a), s.tile(f"{b}.T"), shape, keep)
    with f.loop(0, strip.columns) as j, f.loop(0, K, lanes) as i:
        across[i].add(state_t[j, i].load(lanes) * dstate_t[j, i].load(lanes))


def _reverse_values(
    s: Scope, dstate: View, errors: View, count: Value, wanted: Sequence[View]
) -> None:
    """Scale the tile `dy`, fill `written` and `dv`, and add to `dbeta`."""
    lanes, scale = panel(s.real), s.number("scale", s.real)
    q, k, beta, dv, dy = map(s.tile, ("q", "k", "beta", "dv", "dy"))

    def start(i: Value, row: Value, recalled: Value) -> Sequence[Value]:
        return row, mad(k[count - 1, i].load(), row, recalled)

    recalled = Variable(*forward.sweep(s, dstate, start, 1))
    with s.function.loop(1, count + 1) as back:
        t = count - back
        prefetch(wanted, t)
        dy[t].store(given := dy[t].load(lanes) * scale)
        dwritten = mad(given, s.tile("overlap")[t].load(), *recalled.get())
        error = errors[t].load(lanes)
        s.tile("dbeta")[t].add(total(dwritten * error))
        s.tile("written")[t].store(error * beta[t].load())
        dv[t].store(derror := dwritten * beta[t].load())
        decay, earlier = operands.decay_of(s, s.tile("decay")[t]), k[(t - 1).at_least(0)]

        def undo(i: Value, row: Value, recalled: Value) -> Sequence[Value]:
            row = decay(i, mad(k[t, i].load(), -derror, mad(q[t, i].load(), given, row)))
            return row, mad(earlier[i].load(), row, recalled)

        recalled.set(*forward.sweep(s, dstate, undo, 1))


def _follow_terms(s: Scope, i: Value, count: Value) -> None:
    """Add what each term of the state gives to one panel of `dq`, `dk` and `dlog_decay`."""
    lanes, follow = panel(s.real), partial(_follow, s, i, count)
    q, k, dq, dk = (s.tile(name)[:, i] for name in ("q", "k", "dq", "dk"))
    entering = [s.tile(name)[:, i] for name in ("dy state", "dv state")]
    across = s.tile("across")[i].load(lanes)
    follow(0, across.like(1), across, lambda t: [each[t].load(lanes) for each in entering])
    with s.function.loop(0, count) as j:
        dots = [s.tile(name)[:, j] for name in _BY_TOKEN]
        key, leaving = k[j].load(lanes), s.tile("written dstate")[j, i].load(lanes)
        dkey = follow(j + 1, key, leaving, lambda t: [each[t].load() for each in dots])
        dq[j].add(key * dots[0][j].load())
        dk[j].add(mad(q[j].load(lanes), dots[0][j].load(), dkey))


def _follow(
    s: Scope,
    i: Value,
    count: Value,
    first: Value | int,
    term: Value,
    dleaving: Value,
    dots: Callable[[Value], Sequence[Value]],
) -> Value:
    """Take a term's factor along `K` from a token to the chunk's end, and return its gradient.

    `dots` gives the dots of its other factor with a token's `dy` and `dv`.
    """
    f, lanes, strides = s.function, term.lanes, s.tile("k").strides
    # With one stride, these need only one index register.
    q, k, dq, dk, dlog_decay, decays = (
        s.tile(name).restrided(*strides) for name in ("q", "k", "dq", "dk", "dlog_decay", "decay")
    )
    history, running = s.tile("history"), Variable(term)
    with f.loop(first, count) as t:
        term, (read, recalled) = operands.decay_of(s, decays[t], lanes)(i, *running.get()), dots(t)
        running.set(term)
        history[t].store(term)
        dq[t, i].store(mad(term, read, dq[t, i].load(lanes)))
        dk[t, i].store(mad(term, -recalled, dk[t, i].load(lanes)))
    running.set(dleaving)
    with f.loop(first, count) as back:
        t = count - 1 + first - back
        read, recalled = dots(t)
        dterm = running.get()[0] + mad(k[t, i].load(lanes), -recalled, q[t, i].load(lanes) * read)
        dlog_decay[t, i].store(mad(dterm, history[t].load(lanes), dlog_decay[t, i].load(lanes)))
        running.set(operands.decay_of(s, decays[t], lanes)(i, dterm))
    return running.get()[0]


def _write_head(s: Scope, chunk: Chunk, head: Value) -> None:
    K, count, dlog_decay = s.number("N"), chunk.count, s.tile("dlog_decay")
    copy(chunk.of(s["dbeta"])[:, head].repeated(), s.tile("dbeta").repeated(), 1, count)
    if operands.decays_by_channel(s):
        copy(chunk.of(s["dlog_decay"])[:, head], dlog_decay, count, K)
    elif "log_decay" in s:
        with s.function.loop(0, count) as t:
            chunk.of(s["dlog_decay"])[t, head].store(dot(dlog_decay[t], s.tile("ones"), K))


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

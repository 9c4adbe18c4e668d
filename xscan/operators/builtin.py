"""The built-in operators, each written once for every backend."""

import operator
from collections.abc import Callable
from functools import partial

from xscan.operators import dtypes
from xscan.operators.recipe import Recipe, Values
from xscan.operators.tracer import Traced, apply, primitive, where

_isnan, _isinf = partial(apply, "isnan"), partial(apply, "isinf")
_fma = partial(primitive, "fma")


def _elementwise(op: str) -> Callable[[Values, Values], Values]:
    return lambda earlier, later: (apply(op, earlier[0], later[0]),)


def _constant(value: float, like: Traced) -> Traced:
    return like.trace.value(value, like.dtype)


def _multiply_add(a: Traced, b: Traced, c: Traced) -> Traced:
    return _fma(a, b, c) if c.dtype in dtypes.FLOATS else a * b + c


SUM = Recipe(_elementwise("add"), identity=lambda _: 0, commutes=True, widens=True)
MAX = Recipe(_elementwise("maximum"), identity=lambda t: dtypes.extremes(t)[0], commutes=True)
MIN = Recipe(_elementwise("minimum"), identity=lambda t: dtypes.extremes(t)[1], commutes=True)


# Products. A tree that multiplies equal factors makes the same rounding error in every branch, so
# its error grows with the length where a loop's grows with the square root. Keeping a product as a
# rounded value and its error removes that, with no need of a wider type.


def _compensated_product(a: Traced, a_error: Traced, b: Traced, b_error: Traced) -> Values:
    product = a * b
    error = _multiply_add(a_error, b + b_error, _fma(a, b, -product))
    return product, _multiply_add(a, b_error, error)


def _corrected(product: Traced, error: Traced) -> Traced:
    """Add the error back, unless an infinity has spoilt it or it would hide a zero's sign."""
    total = product + error
    return where(abs(total) > 0 if total.dtype in dtypes.FLOATS else total == total, total, product)


def _lift_factor(x: Traced) -> Values:
    if x.dtype in dtypes.FLOATS:
        return x, _constant(0, x), abs(x) < float("inf")
    return (x, _constant(0, x)) if x.dtype in dtypes.COMPLEX else (x,)


def _multiply(earlier: Values, later: Values) -> Values:
    a, b = earlier[0], later[0]
    if a.dtype in dtypes.COMPLEX:
        return _compensated_product(*earlier, *later)
    if a.dtype not in dtypes.FLOATS:
        return (a * b,)
    product, error = _compensated_product(*earlier[:2], *later[:2])
    # Finite factors give NaN only when a zero meets a group that overflowed.
    finite = earlier[2] & later[2]
    zero = primitive("copysign", 0, a) * primitive("copysign", 0, b)
    return where(finite & _isnan(product), zero, product), error, finite


PROD = Recipe(
    _multiply,
    lift=_lift_factor,
    finish=lambda *state: (_corrected(*state[:2]),) if len(state) > 1 else state,
    identity=lambda _: 1,
)
"""Not said to commute: of `2, 0.5, 2, ...` no prefix overflows, but every other factor does."""


def _compose(earlier: Values, later: Values) -> Values:
    """Compose two maps `h -> a * h + b`, each held as (a, the error of a, b)."""
    a, error = _compensated_product(*earlier[:2], *later[:2])
    slope, carry = later[0], earlier[2]
    # A slope that was rounded first would err the same way at every step of a chain.
    nudged = _multiply_add(later[1], carry, later[2])
    finite = abs(nudged) < float("inf") if a.dtype in dtypes.FLOATS else nudged - nudged == 0
    b = _multiply_add(slope, carry, where(finite, nudged, later[2]))
    if a.dtype in dtypes.FLOATS:
        # A zero wins against a slope that overflowed. A NaN in `later` has reached b already.
        a = where(_isnan(a) & ~_isnan(earlier[0]), 0, a)
        b = where(_isinf(slope) & (carry == 0), later[2], b)
    return a, error, b


RECURRENCE = Recipe(
    _compose,
    lift=lambda a, b: (a, _constant(0, a), b),
    finish=lambda a, error, b: (b,),
    seed=lambda a, b, initial: (_constant(1, a), _constant(0, a), initial),
)


def _log_add(earlier: Values, later: Values) -> Values:
    """Join two (peak, rest) states, each standing for `exp(peak) * (1 + rest)`."""
    (a, a_rest), (b, b_rest) = earlier, later
    # Only infinite peaks are masked, so that autodiff of this graph is right at a finite tie.
    scale = primitive("decay", where(_isnan(a - b), 0, -abs(a - b)))
    higher, lower = where(a >= b, a_rest, b_rest), where(a >= b, b_rest, a_rest)
    return apply("maximum", a, b), _fma(lower + 1, scale, higher)


LOGSUMEXP = Recipe(
    _log_add,
    lift=lambda x: (x, _constant(0, x)),
    finish=lambda peak, rest: (peak + apply("log1p", rest),),
    identity=lambda _: float("-inf"),
    commutes=True,
    widens=True,
)


def _position_of(beats: Callable[[Traced, Traced], Traced]) -> Recipe:
    """Return the reduction of (value, position) to the position of the first NaN or best value."""

    def choose(one: Values, other: Values) -> Values:
        (a, a_at), (b, b_at) = one, other
        better, as_good = beats(b, a), ~beats(a, b)
        if a.dtype in dtypes.FLOATS:
            better = ~_isnan(a) & (better | _isnan(b))
            as_good = _isnan(b) | (b == a)
        take = better | (as_good & (b_at < a_at))
        return where(take, b, a), where(take, b_at, a_at)

    return Recipe(choose, finish=lambda value, position: (position,), commutes=True)


SEGSUM = Recipe(
    lambda earlier, later: (earlier[0] + later[0], later[1]),
    lift=lambda x, below: (where(below > 0, x, 0), below >= 0),
    finish=lambda total, inside: (where(inside, total, float("-inf")),),
    widens=True,
)
"""Scanned down the rows of a matrix, on `x[row]` and `row - column`."""

BY_NAME = {
    "sum": SUM,
    "prod": PROD,
    "max": MAX,
    "min": MIN,
    "logsumexp": LOGSUMEXP,
    "argmax": _position_of(operator.gt),
    "argmin": _position_of(operator.lt),
}

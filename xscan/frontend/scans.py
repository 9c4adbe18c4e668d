"""The built-in scans."""

from typing import Any

from xscan.contract import Array, Described, Problem, Traits
from xscan.frontend.arguments import (
    broadcast,
    dtype_name,
    given,
    inexact_dtype,
    plain_axis,
    result_dtype,
    scan_axis,
    shape_of,
)
from xscan.frontend.calls import run
from xscan.frontend.folds import Fold
from xscan.operators import DType, builtin, dtypes


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the running sum along an axis.

    For `[1, 2, 3]` that is `[1, 3, 6]`: `[0, 1, 3]` if exclusive, `[6, 5, 3]` in reverse,
    `[5, 3, 0]` if both, and `[0, 1, 3, 6]` with `include_initial`.

    Args:
        x: An array of any backend.
        axis: May be left out only if `x` is 1-D.
        dtype: The result's type, to which `x` is cast first. By default that of `x`, with bool and
            narrow integers widened to the library's default integer.
        include_initial: Start with the identity (or `initial`), so that the result is one longer.
            Not with `exclusive` or `segment_ids`.
        exclusive: Leave each element out of its own result.
        reverse: Scan from the end.
        initial: The carry in, which takes the identity's place. A scalar, or an array that
            broadcasts to the shape of `x` without `axis`.
        segment_ids: Integers or bools, either 1-D along `axis` or of the rank of `x`. The scan
            restarts wherever the id changes, and `initial` reaches only the first segment scanned.
        out: Where to write the result. It may be `x`, or overlap any operand.
    """
    options = "sum", plain_axis(axis), dtype_name(dtype), include_initial, exclusive, reverse
    return run(_cumulative, (x, initial, segment_ids), options, () if out is None else (out,))[0]


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the running product along an axis, with the arguments of `cumulative_sum`.

    Once a product of finite real numbers has met a zero it is zero, whatever overflowed.
    """
    options = "prod", plain_axis(axis), dtype_name(dtype), include_initial, exclusive, reverse
    return run(_cumulative, (x, initial, segment_ids), options, () if out is None else (out,))[0]


def cumulative_logsumexp(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the running `log(sum(exp(x)))` along an axis, with the arguments of `cumulative_sum`.

    The identity is `-inf`. Integers give the library's default float.
    """
    options = "logsumexp", plain_axis(axis), dtype_name(dtype), include_initial, exclusive, reverse
    return run(_cumulative, (x, initial, segment_ids), options, () if out is None else (out,))[0]


def cumulative_max(
    x: Any,
    /,
    *,
    axis: int | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the running maximum along an axis, with the arguments of `cumulative_sum`.

    A NaN is carried on. The identity is the type's lowest value.
    """
    options = "max", plain_axis(axis), None, include_initial, exclusive, reverse
    return run(_cumulative, (x, initial, segment_ids), options, () if out is None else (out,))[0]


def cumulative_min(
    x: Any,
    /,
    *,
    axis: int | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
    out: Array | None = None,
) -> Array:
    """Return the running minimum along an axis, with the arguments of `cumulative_sum`.

    A NaN is carried on. The identity is the type's highest value.
    """
    options = "min", plain_axis(axis), None, include_initial, exclusive, reverse
    return run(_cumulative, (x, initial, segment_ids), options, () if out is None else (out,))[0]


def linear_recurrence(
    a: Any,
    b: Any,
    /,
    *,
    axis: int | None = None,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Any = None,
    out: Array | None = None,
) -> Array:
    """Return `h` with `h[t] = a[t] * h[t - 1] + b[t]` along an axis.

    Args:
        a: Real or complex factors. A scalar gives an exponential moving average.
        b: Terms. `a` and `b` broadcast against each other without being expanded in memory.
            Integers give the library's default float.
        axis: An axis of the broadcast shape. May be left out only if that is 1-D.
        reverse: Use `h[t + 1]` in place of `h[t - 1]`.
        initial: The `h` before the first step. Without it the first `h` is its `b`.
        segment_ids: As for `cumulative_sum`.
        out: As for `cumulative_sum`.
    """
    operands, options = (a, b, initial, segment_ids), (plain_axis(axis), reverse)
    return run(state_recurrence, operands, options, () if out is None else (out,))[0]


def segsum(x: Any, /) -> Array:
    """Return the sums of all segments of the last axis: `(..., L)` gives `(..., L, L)`.

    Element `[i, j]` is `x[j + 1] + ... + x[i]`, which is 0 on the diagonal, and `-inf` above it.
    Its `exp` is SSD's decay matrix. Nothing is subtracted, so `-inf` in `x` gives no NaN.
    """
    return run(_segsum, (x,), ())[0]


def _cumulative(
    traits: Traits,
    operands: tuple[Described, ...],
    kind: str,
    axis: int | None,
    dtype: DType | None,
    include_initial: bool,
    exclusive: bool,
    reverse: bool,
) -> Problem:
    x = given(operands[0], "x")
    dtype = result_dtype(traits, kind, x.dtype, dtype)
    fold = Fold(f"cumulative_{kind}", operands, shape_of(x))
    fold.read(0, dtype)
    return fold.scan(
        builtin.BY_NAME[kind],
        (dtype,),
        scan_axis(axis, shape_of(x)),
        initial=1,
        reverse=reverse,
        exclusive=exclusive,
        include_initial=include_initial,
    )


def state_recurrence(
    traits: Traits,
    operands: tuple[Described, ...],
    axis: int | None,
    reverse: bool,
    dtype: DType | None = None,
) -> Problem:
    """State the problem of `linear_recurrence`. `dtype` overrides the promotion of `a` and `b`."""
    a, b = given(operands[0], "a"), given(operands[1], "b")
    dtype, shape = dtype or inexact_dtype(traits, (a, b)), broadcast((a, b), "a and b")
    computed = dtypes.computed_as(dtype)
    fold = Fold("linear_recurrence", operands, shape)
    fold.read(0, computed if a.dtype in dtypes.COMPLEX else dtypes.PART.get(computed, computed))
    fold.read(1, computed)
    return fold.scan(
        builtin.RECURRENCE, (dtype,), scan_axis(axis, shape), initial=2, reverse=reverse
    )


def _segsum(traits: Traits, operands: tuple[Described, ...]) -> Problem:
    x = given(operands[0], "x")
    dtype, shape = result_dtype(traits, "segsum", x.dtype, None), shape_of(x)
    rows = scan_axis(-1, shape)
    fold = Fold("segsum", operands, (*shape, shape[-1]))
    fold.read(0, dtype, (*shape, 1))
    fold.count([*[0] * rows, 1, -1])
    return fold.scan(builtin.SEGSUM, (dtype,), rows)

"""Runs a scan or a reduction, and holds it to its reference within the promised bound."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xscan.conformance import reference
from xscan.conformance.catalogue import BUILT_IN
from xscan.conformance.layouts import on_host
from xscan.conformance.reference import Host
from xscan.conformance.target import Target

_ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
"""Half types are allowed one rounding of each output on top of the bound."""

_PORTABLE_SLACK = 16
"""`portable` promises only its namespace's accuracy."""

WIDER = {"float64": "g", "complex64": "D", "complex128": "G"}
"""The types of references, other than float64. On Windows and Apple's chips `g` is float64 too."""


def result_dtype(target: Target, function: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type of a built-in function's result, when no `dtype` is asked for."""
    traits, rule = target.traits, BUILT_IN[function].integers_give
    if rule == "positions":
        return np.dtype(traits.default_int)
    if dtype.kind not in "biu" or rule == "own":
        return dtype
    if rule == "default int":
        return np.dtype("u" * (dtype.kind == "u") + traits.default_int)
    return np.dtype(traits.default_float)


def assert_equal(actual: Host, expected: Any, dtype: Any = None) -> None:
    """Require the same shape, type and values. NaN equals NaN."""
    expected = np.asarray(expected, dtype)
    assert actual.dtype == expected.dtype, f"the type is {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if not np.array_equal(actual, expected):
        np.testing.assert_array_equal(precise(actual), precise(expected))


def assert_within(actual: Host, expected: Host, allowed: Host | float) -> None:
    """Require each finite value to be within `allowed`, and the others to be the same."""
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    actual = precise(actual)
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        wrong = ~(same | (np.isfinite(expected) & (abs(actual - expected) <= allowed)))
    if wrong.any():
        at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} values are wrong, first at {at}: {actual[at]}, not "
            f"{expected[at]} +- {np.broadcast_to(allowed, wrong.shape)[at]:.3g}"
        )


def relative_error(actual: Host, expected: Host) -> float:
    """Return the relative L2 error of the finite values, having required the others to match."""
    assert_within(actual, expected, np.inf)
    finite = np.isfinite(expected)
    error = np.linalg.norm(precise(actual)[finite] - expected[finite])
    return float(error and error / (np.linalg.norm(expected[finite]) + 1e-300))


def precise(x: Host) -> Host:
    """Return floats in a wider type, where the machine has one. Integers are exact as they are."""
    if x.dtype.kind in "biu":
        return x
    return x.astype(x.dtype if x.dtype.char in "gG" else WIDER.get(x.dtype.name, "d"), copy=False)


def check(target: Target, function: str, x: Any, **options: Any) -> Host:
    """Run a built-in scan or reduction, require it to be right, and return its result."""
    actual: Host = target.run(function, x, **options)
    assert_right(target, function, actual, x, **options)
    return actual


@np.errstate(all="ignore")
def assert_right(target: Target, function: str, actual: Host, x: Any, **options: Any) -> None:
    """Require `actual` to be a built-in function's result for these arguments."""
    x, options = on_host(x), {name: on_host(value) for name, value in options.items()}
    dtype = np.dtype(options.pop("dtype", None) or result_dtype(target, function, x.dtype))
    assert actual.dtype == dtype, f"the type is {actual.dtype}, not {dtype}"
    compute, rule, error, _ = BUILT_IN[function]
    x, initial = x if rule == "positions" else x.astype(dtype), options.pop("initial", None)

    def fold(prepare: Callable[[Host], Host]) -> Host:
        carry = {} if initial is None else {"initial": [prepare(np.asarray(initial).astype(dtype))]}
        return np.asarray(compute(prepare(x), dtype, **options, **carry))

    expected = fold(precise)
    if dtype.kind in "biu" or error == "none":
        assert_equal(actual, expected.astype(dtype))
    elif error == "of a loop":
        _assert_as_good(target, actual, expected, lambda: fold(_as_computed))
    else:
        summed = error == "of magnitudes"
        scale = fold(lambda x: abs(precise(x))) if summed else np.maximum(1, abs(expected))
        assert_within(actual, expected, _allowance(target, dtype, scale, expected))


@np.errstate(all="ignore")
def check_recurrence(target: Target, a: Any, b: Any, **options: Any) -> Host:
    """Run `linear_recurrence`, require it to be right, and return its result."""
    actual: Host = target.run("linear_recurrence", a, b, **options)
    options = {name: on_host(value) for name, value in options.items()}
    initial = options.pop("initial", None)

    def fold(prepare: Callable[[Host], Host]) -> Host:
        def cast(x: Any) -> Host:
            return prepare(np.asarray(on_host(x)).astype(actual.dtype))

        carry = None if initial is None else [1, cast(initial)]
        return reference.scan(
            reference.recurrence, [cast(a), cast(b)], [1, 0], initial=carry, **options
        )[1]

    _assert_as_good(target, actual, fold(precise), lambda: fold(_as_computed))
    return actual


def check_segsum(target: Target, x: Any) -> None:
    """Run `segsum`, and require it to be right."""
    actual, x = target.run("segsum", x), on_host(x)
    assert actual.dtype == x.dtype, f"the type is {actual.dtype}, not {x.dtype}"
    expected, scale = reference.segsum(precise(x)), reference.segsum(abs(precise(x)))
    with np.errstate(invalid="ignore"):
        assert_within(actual, expected, _allowance(target, x.dtype, scale, expected))


def check_order(target: Target, function: str, maps: tuple[Any, Any], **options: Any) -> None:
    """Scan or reduce integer affine maps with a user's operator, and require the exact result."""
    actual = target.run(function, reference.compose, maps, identity=(1, 0), **options)
    walk: Callable[..., list[Host]] = reference.scan if "scan" in function else reference.reduce
    options = {name: on_host(value) for name, value in options.items()}
    expected = walk(reference.affine, on_host(maps), (1, 0), **options)
    for member, right in zip(actual, expected, strict=True):
        assert_equal(member, right)


def _assert_as_good(
    target: Target, actual: Host, expected: Host, plain_loop: Callable[[], Host]
) -> None:
    """Require the bound for sums, or else at most twice the error of a plain loop."""
    error = relative_error(actual, expected) - _ROUNDING.get(actual.dtype.name, 0)
    if error > _bound(target, actual.dtype):
        plain = relative_error(plain_loop(), expected)
        most = 2 * plain * (1 if target.compiled else _PORTABLE_SLACK)
        assert error <= most, f"the relative error is {error:.3g}, and a plain loop's {plain:.3g}"


def _allowance(target: Target, dtype: np.dtype[Any], scale: Host, expected: Host) -> Host:
    """Return the error that a sum of magnitude `scale` may have."""
    rounding = _ROUNDING.get(dtype.name, 0) * np.maximum(abs(expected), 2.0**-14)
    return np.asarray(_bound(target, dtype) * scale + rounding)


def _bound(target: Target, dtype: np.dtype[Any]) -> float:
    bound = 1e-12 if dtype.name in ("float64", "complex128") else 4e-6
    return bound if target.compiled else bound * _PORTABLE_SLACK


def _as_computed(x: Host) -> Host:
    return x.astype(np.float32) if x.dtype.name in _ROUNDING else x

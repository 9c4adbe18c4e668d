"""Differentiable calls for any framework, and their derivatives by central differences.

A new scan or reduction gets its cases by being declared, and a new layer by its reference.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import xscan
from xscan.conformance.layers import LAYERS
from xscan.frontend.function import REGISTRY
from xscan.functions.families import Reduction, Scan

PUBLIC = {name: function for name, function in REGISTRY.items() if name in xscan.__all__}

IDS = np.array([4, 4, 4, 1, 2, 2, 2])
OFFSETS = [0, 3, 3, 4, 9]


class Case(NamedTuple):
    name: str
    function: Callable
    floats: dict
    """The operands to differentiate, by keyword."""
    integers: dict

    @property
    def covers(self):
        """The public function that it calls, which its name starts with."""
        return self.name.partition("-")[0]

    def bind(self, convert):
        """Return a function from the float operands to a tuple of results."""
        integers = {name: convert(value) for name, value in self.integers.items()}

        def call(*floats):
            results = self.function(**dict(zip(self.floats, floats, strict=True)), **integers)
            return tuple(results) if isinstance(results, tuple) else (results,)

        return call

    def operands(self, convert):
        return tuple(map(convert, self.floats.values()))

    def __call__(self, *floats):
        return self.bind(np.asarray)(*floats)

    def slope(self, directions, size=1e-6):
        """Return the derivative of each result along one direction, from NumPy calls."""
        up, down = (
            self(
                *(
                    x + sign * size * d
                    for x, d in zip(self.floats.values(), directions, strict=True)
                )
            )
            for sign in (1, -1)
        )
        return [(high - low) / (2 * size) for high, low in zip(up, down, strict=True)]


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))


def like(arrays, seed):
    """Return random arrays with the shapes and kinds of `arrays`."""
    return [
        normal(*x.shape, seed=seed + k) * (1 + 0.5j if np.iscomplexobj(x) else 1)
        for k, x in enumerate(arrays)
    ]


def inner(xs, ys):
    """Return the real part of the plain dot product: nothing is conjugated."""
    return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))


def layer(*, batch=2, length=9, heads=4, size=3, groups=2, state=5, rows=None, seed=0):
    """Return every float operand of `ssd` but `log_decay`."""
    tokens = (batch, length) if length is not None else (batch,)
    return {
        "x": normal(*tokens, heads, size, seed=seed),
        "dt": 0.5 * normal(*tokens, heads, seed=seed) - 1,
        "A": -0.3 - abs(normal(heads, seed=seed)),
        "B": normal(*tokens, groups, state, seed=seed),
        "C": normal(*tokens, groups, state, seed=seed + 1),
        "D": normal(heads, seed=seed + 1),
        "z": normal(*tokens, heads, size, seed=seed + 1),
        "dt_bias": 0.3 * normal(heads, seed=seed + 2),
        "initial_state": normal(rows or batch, heads, size, state, seed=seed),
    }


def _on_x(function, **options):
    return lambda x, **rest: function(x, **rest, **options)


def _weighing(function):
    """Give a function whose result has no derivative something to differentiate."""
    return lambda x, **rest: x * x * function(x, **rest)


def _gappy(function):
    """Hand a function NaNs in place of its lowest values."""
    return lambda x, **rest: function(xscan.math.where(x < -0.8, np.nan, x), **rest)


def _declared(family):
    """Return the family's functions of one array."""
    return {
        name: function
        for name, function in PUBLIC.items()
        if isinstance(function, family) and getattr(function, "inputs", 1) == 1
    }


def _scans():
    x, initial = normal(2, 7, 3), normal(3)
    for name, function in _declared(Scan).items():
        scan = partial(_on_x, getattr(xscan, name), axis=1)
        both, ids = {"x": x, "initial": initial}, {"segment_ids": IDS}
        if function.gives:
            yield Case(name, _weighing(scan(reverse=True)), {"x": x}, ids)
            continue
        if name == "fill_forward":
            yield Case(name, _gappy(scan(limit=7)), both, {})
            continue
        yield Case(name, scan(), {"x": x}, {})
        yield Case(f"{name}-reverse-segments", scan(reverse=True), both, ids)
        yield Case(f"{name}-exclusive", scan(exclusive=True), both, {})
        yield Case(f"{name}-longer", scan(include_initial=True, reverse=True), both, {})
        if np.isfinite(scan(exclusive=True)(x)).all():
            yield Case(f"{name}-exclusive-segments", scan(exclusive=True), both, ids)
    prod = _on_x(xscan.cumulative_prod, axis=1)
    yield Case("cumulative_prod-zeros", prod, {"x": np.where(abs(x) < 0.4, 0, x)}, {})
    yield Case("cumulative_prod-complex", prod, {"x": x + 1j * x[::-1], "initial": initial}, {})
    resets = {"reset": IDS == 1}
    yield Case("cumulative_prod-reset", prod, {"x": x, "initial": initial}, resets)
    yield Case("segsum", lambda x: xscan.segsum(x)[..., 3:, :4], {"x": normal(2, 7)}, {})


def _recurrences():
    def recur(**options):
        return lambda a, b, **rest: xscan.linear_recurrence(a, b, axis=1, **rest, **options)

    a, b, initial = normal(2, 7, 3), normal(2, 7, 3, seed=1), normal(2, 1)
    ids = {"segment_ids": np.stack([IDS, IDS[::-1]])[..., None]}
    yield Case("linear_recurrence", recur(), {"a": a, "b": b}, {})
    yield Case(
        "linear_recurrence-segments", recur(reverse=True), {"a": a, "b": b, "initial": initial}, ids
    )
    yield Case(
        "linear_recurrence-broadcast",
        recur(),
        {"a": normal(3), "b": b[:1], "initial": normal()},
        {},
    )
    yield Case(
        "linear_recurrence-complex", recur(), {"a": a + 1j * b, "b": b, "initial": initial}, {}
    )
    yield Case("linear_recurrence-scalars", partial(recur(initial=2.0), 0.9), {"b": b}, {})


def _reductions():
    x = {"x": normal(2, 7, 3)}
    for name, function in _declared(Reduction).items():
        reduce = partial(_on_x, getattr(xscan, name))
        if function.gives:
            yield Case(name, _weighing(reduce(axis=1, keepdims=True)), x, {})
        else:
            yield Case(f"{name}-two-axes", reduce(axis=(0, 2)), x, {})
            yield Case(f"{name}-keepdims", reduce(axis=1, keepdims=True), x, {})
    skipping = _gappy(_on_x(xscan.mean, axis=1, skipna=True, min_count=1))
    yield Case("mean-skipna", skipping, x, {})
    skipping = _gappy(_on_x(xscan.std, axis=1, skipna=True, correction=1))
    yield Case("std-skipna", skipping, x, {})
    for correction in (1, 0.5):
        yield Case(f"std-less-{correction}", _on_x(xscan.std, axis=1, correction=correction), x, {})
    yield Case("max-all", _on_x(xscan.max), x, {})
    yield Case("prod-zeros", _on_x(xscan.prod, axis=1), {"x": np.array([[0, 2.0], [0, 0]])}, {})


def _layers():
    full = partial(xscan.ssd, dt_softplus=True)
    yield Case("ssd", partial(full, dt_limit=(0.2, 0.5)), layer(), {})
    packed = layer(batch=1, rows=4) | {"D": normal(4, 3)}
    yield Case("ssd-packed", full, packed, {"cu_seqlens": np.array(OFFSETS)})
    plain = {name: layer()[name] for name in ("x", "dt", "B", "C")}
    log_decay = np.where(normal(2, 9, 4) > 1, -np.inf, -abs(normal(2, 9, 4, seed=1)))
    yield Case("ssd-log_decay", partial(xscan.ssd, A=None), plain | {"log_decay": log_decay}, {})
    step = layer(length=None)
    step["state"] = step.pop("initial_state")
    yield Case("ssd_step", partial(xscan.ssd_step, dt_softplus=True), step, {})


def layer_case(layer, arguments, variant=""):
    """Return the case of a layer's arguments, or of its step's if they have a `state`."""
    arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
    name = layer.name + "_step" * ("state" in arrays)
    function = partial(getattr(xscan, name), **{k: arguments[k] for k in arguments.keys() - arrays})
    integers = {"cu_seqlens": arrays.pop("cu_seqlens")} if "cu_seqlens" in arrays else {}
    return Case(name + variant, function, arrays, integers)


def _other_layers():
    for layer in LAYERS[1:]:
        sizes = {axis: {"H": 4, "E": 4, "G": 2}.get(axis, 3) for axis in list(layer.sizes)[2:]}
        sample = partial(layer.sample, dtype="float64", **sizes)
        full = sample(2, 3, extras=layer.everything)
        yield layer_case(layer, full)
        packed = sample(1, 5, extras=layer.widest) | {"cu_seqlens": np.array([0, 3, 3, 5])}
        yield layer_case(layer, packed, "-packed")
        yield layer_case(layer, layer.tokens(full, 0) | {"state": full["initial_state"]})


def _affine(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def _users():
    def scan(a, b, first, segment_ids):
        initial = 1.0, first
        return xscan.associative_scan(
            _affine, (a, b), axis=1, reverse=True, initial=initial, segment_ids=segment_ids
        )

    floats = {"a": normal(2, 7), "b": normal(2, 7, seed=1), "first": normal(2)}
    yield Case("associative_scan", scan, floats, {"segment_ids": IDS})
    reduce = partial(xscan.associative_reduce, lambda a, b: a + b + 0.5 * a * b)
    yield Case("associative_reduce", _on_x(reduce, axis=1), {"x": normal(2, 7)}, {})

    def turned(a, v):
        return xscan.map(lambda a, v: xscan.math.tanh(a @ v), a, v, element_ndim=(2, 1))

    yield Case("map", turned, {"a": normal(2, 2), "v": normal(3, 2, seed=1)}, {})


CASES = [*_scans(), *_recurrences(), *_reductions(), *_layers(), *_other_layers(), *_users()]
ONE_FOR_EACH = list({case.covers: case for case in reversed(CASES)}.values())
BY_NAME = {case.name: case for case in CASES}

_ONE_OF_EACH = [
    "cumulative_logsumexp-reverse-segments",
    "cumulative_sum-longer",
    "linear_recurrence-broadcast",
    "segsum",
    "max-two-axes",
    "ssd",
    "ssd-packed",
    "ssd_step",
    "associative_scan",
]
REPRESENTATIVE = [BY_NAME[name] for name in _ONE_OF_EACH]
"""One of each family, for the tests that are too slow to run on all."""

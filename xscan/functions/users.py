"""The path of a call with a user's functions: record them, flatten the nests, run, and rebuild."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xscan.contract import Adapter, Array, Described, Shape
from xscan.elements import nests
from xscan.elements.captures import Constant, sorted_out
from xscan.elements.element import apply
from xscan.elements.program import Programs, Type
from xscan.elements.recording import Platform, record_fold, record_map
from xscan.frontend import groups
from xscan.frontend.arguments import given, own_dtype, shape_of
from xscan.frontend.calls import traits_of, under_dynamo
from xscan.frontend.operands import describe, on_host
from xscan.functions.statements import BY_NAME, Operation

_NUMBERS = (int, float, complex, np.generic)


class Request(NamedTuple):
    """The arguments of a public function that are nests or functions."""

    xs: Any
    element_ndim: Any
    lift: Any
    fn: Any
    finish: Any
    out: Any
    identity: Any = None
    initial: Any = None
    index: Any = None
    """Segment ids, resets, offsets or labels."""
    is_map: bool = False
    """Whether `fn` takes the members of `xs`, and not two states."""


def evaluate(name: str, request: Request, options: tuple[Any, ...]) -> Any:
    """Return the result of the public function of that name."""
    if under_dynamo():
        from xscan.interop.torch.dynamo_users import record_operator

        return record_operator(name, request, options)
    return evaluate_by(_survey, launch, name, request, options)


def evaluate_by(survey: Any, run: Any, name: str, request: Request, options: Any) -> Any:
    """Do the part of a call that `torch.compile` reads, so that it notices a changed closure.

    `survey` and `run` are the parts that it cannot read: `_survey` and `launch`, or its own.
    """
    xs, element_ndim, lift, fn, finish, out, identity, initial, index, is_map = request
    members = nests.leaves(xs)
    if not members:
        raise ValueError("xs holds no array, but must hold at least one")
    ndims = nests.like(element_ndim, xs, "element_ndim", "xs", prefix=True)
    for ndim in ndims:
        if isinstance(ndim, bool) or not isinstance(ndim, (int, np.integer)) or ndim < 0:
            raise ValueError(f"element_ndim holds {ndim!r}, but must hold counts of axes")
    if is_map:
        places = [at for at, x in enumerate(members) if not isinstance(x, _NUMBERS)] or [0]
        members, ndims = [members[at] for at in places], [ndims[at] for at in places]
    members, types, platform = survey(members, tuple(ndims))
    if is_map:
        programs, captured, state, output = record_map(xs, places, types, platform, fn)
    else:
        programs, captured, state, output = record_fold(xs, types, platform, lift, fn, finish)
    count, model = len(programs.combine.types), "xs" if lift is None else "the state"
    starts = [*_like(initial, state, count, "initial", model), index]
    identity = _like(identity, state, count, "identity", model)
    if groups.is_grouping(options[1]) and any(_is_on_device(x) for x in identity):
        return _filled_afterwards(name, request, options, state, identity)
    targets = () if out is None else nests.like(out, output, "out", "the result")
    if any(x is y and x is not None for at, x in enumerate(targets) for y in targets[:at]):
        raise ValueError("out holds one array twice, but each result needs its own")
    results = run(name, programs, captured, [*members, *starts], identity, options, targets)
    return nests.rebuilt(output, results)


def _is_on_device(x: Any) -> bool:
    return hasattr(x, "shape") and not isinstance(x, (np.ndarray, np.generic))


def _filled_afterwards(
    name: str, request: Request, options: Any, state: Any, identity: list[Any]
) -> Any:
    """Run by groups with an identity that only a map can read, since it may be on a GPU or traced.

    The first call gives the states and whether each holds any element, and the map finishes them.
    """
    xs, element_ndim, lift, fn, finish, out, _, initial, index, _ = request
    blank = nests.rebuilt(state, [False] * len(identity)), False

    def flagged(x: Any) -> Any:
        return x if lift is None else lift(x), True

    def joined(earlier: Any, later: Any) -> Any:
        return fn(earlier[0], later[0]), True

    def finished(found: Any, filled: Any, given: Any) -> Any:
        members = []
        for at, x in enumerate(nests.leaves(found)):
            none = x.recorder.adopt(given.get(at, identity[at])).astype(x.dtype)
            members.append(apply("where", (filled, x, none)))
            if members[-1].shape != x.shape:
                raise TypeError(f"identity has shape {none.shape}, but the state has {x.shape}")
        found = nests.rebuilt(found, members)
        return found if finish is None else finish(found)

    carry = None if initial is None else (initial, True)
    first = Request(xs, element_ndim, flagged, joined, None, None, blank, carry, index)
    found, filled = evaluate(name, first, options)
    given = {at: x for at, x in enumerate(identity) if _is_on_device(x)}
    own = nests.rebuilt(found, [x.ndim - filled.ndim for x in nests.leaves(found)])
    ndims = own, 0, {at: x.ndim for at, x in given.items()}
    return evaluate(
        "map",
        Request((found, filled, given), ndims, None, finished, None, out, is_map=True),
        ((), ()),
    )


def launch(
    name: str,
    programs: Programs,
    captured: Sequence[Any],
    operands: Sequence[Any],
    identity: Sequence[Any],
    options: tuple[Any, ...],
    out: Sequence[Any],
) -> Sequence[Array]:
    """Run a recorded call. An identity that is on the host is compiled in, or passed by value."""
    sources, floats = sorted_out(captured) if captured else ((), ())
    (own, cuts), operands = options, list(operands)
    operands[-1], check = groups.placed(operands[-1], cuts, operands)
    identity = list(identity)
    constants: list[Constant | None] = [None] * len(identity)
    for number, x in enumerate(identity):
        if isinstance(x, np.ndarray | list):
            x = on_host(x)
            identity[number], constants[number] = (
                (None, Constant.of(x)) if x.ndim else (x[()], None)
            )
    operation = Operation(programs, sources, tuple(constants))
    return BY_NAME[name].run((*operands, *identity, *floats), (operation, own, cuts), out, check)


def element_shape(shape: Shape, ndim: int) -> Shape:
    """Return the last axes of an array's shape."""
    if ndim > len(shape):
        raise ValueError(
            f"element_ndim is {ndim}, but a member of xs has shape {tuple(shape)}: "
            "give each member its own, in a nest like xs"
        )
    return shape[len(shape) - ndim :]


def _survey(
    members: Sequence[Any], ndims: tuple[int, ...]
) -> tuple[Sequence[Any], tuple[Type, ...], Platform]:
    """Return the members with lists made arrays, the types of their elements, and the platform."""
    adapter, members, described = describe(members)
    return members, *_types(adapter, described, ndims)


@lru_cache(maxsize=256)
def _types(
    adapter: Adapter, described: tuple[Described, ...], ndims: tuple[int, ...]
) -> tuple[tuple[Type, ...], Platform]:
    members = [given(member, "xs") for member in described]
    traits = traits_of(adapter, described)
    types = tuple(
        (element_shape(shape_of(member), ndim), own_dtype(traits, member))
        for member, ndim in zip(members, ndims, strict=True)
    )
    return types, Platform("float64" in traits.dtypes, traits.default_int, traits.default_float)


def _like(value: Any, state: Any, count: int, name: str, model: str) -> list[Any]:
    if value is None:
        return [None] * count
    members = nests.like(value, state, name, model)
    if any(member is None for member in members):
        raise ValueError(f"{name} holds None, but must have a value for every member of {model}")
    return members

"""Calls a user's functions on stand-ins, and checks what they return."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xscan.elements import errors, nests, rules
from xscan.elements.element import Element, Recorder
from xscan.elements.program import WEAK, Program, Programs, Type
from xscan.operators import DType

Function = Callable[..., Any]


class Platform(NamedTuple):
    """What recording must know of the arrays' library and device."""

    doubles: bool
    """Whether it has double precision."""
    default_int: DType
    default_float: DType


class Recording(NamedTuple):
    """All that a call learns from the user's functions."""

    programs: Programs
    captured: list[Any]
    """The numbers and NumPy arrays that they used."""
    state: Any
    """A nest with the structure of the state."""
    output: Any


def record_fold(
    xs: Any,
    types: tuple[Type, ...],
    platform: Platform,
    lift: Function | None,
    fn: Function,
    finish: Function | None,
) -> Recording:
    """Record the functions of a scan or a reduction, for a nest whose elements have these types."""
    captured: list[Any] = []
    lifting, state = _record_unary(lift, "lift", xs, types, captured, platform)
    model = "xs" if lift is None else "the state that lift returns"
    combining = _record_combine(fn, model, state, lifting.types, captured, platform)
    finishing, output = _record_unary(finish, "finish", state, lifting.types, captured, platform)
    return Recording(Programs(lifting, combining, finishing), captured, state, output)


def record_map(
    xs: Any, places: Sequence[int], types: tuple[Type, ...], platform: Platform, fn: Function
) -> Recording:
    """Record `fn(*xs)`. The leaves at `places` are elements of these types, the rest numbers."""
    recorder, members = Recorder(len(types), [], platform.doubles), nests.leaves(xs)
    for position, place in enumerate(places):
        members[place] = Element(recorder, position, types[position])
    returned = _call(fn, "fn", *nests.rebuilt(xs, members))
    mapping, output = _freely_typed(recorder, "fn", types, returned, platform)
    programs = Programs(mapping, _unchanged(()), _unchanged(mapping.types))
    return Recording(programs, recorder.captured, (), output)


def _record_unary(
    function: Function | None,
    name: str,
    nest: Any,
    types: tuple[Type, ...],
    captured: list[Any],
    platform: Platform,
) -> tuple[Program, Any]:
    if function is None:
        return _unchanged(types), nest
    recorder = Recorder(len(types), captured, platform.doubles)
    returned = _call(function, name, _stand_ins(recorder, 0, nest, types))
    return _freely_typed(recorder, name, types, returned, platform)


def _freely_typed(
    recorder: Recorder, name: str, arguments: tuple[Type, ...], returned: Any, platform: Platform
) -> tuple[Program, Any]:
    """Finish the program of a function that may return any nest, and return that nest too."""
    nest = _as_nest(returned)
    results = _results(recorder, name, nests.leaves(nest))
    defaults = platform.default_int, platform.default_float
    types = [(x.shape, rules.stored_as(x.type[1], arguments, *defaults)) for x in results]
    return _program(recorder, arguments, results, tuple(types)), nest


def _record_combine(
    fn: Function,
    model: str,
    state: Any,
    types: tuple[Type, ...],
    captured: list[Any],
    platform: Platform,
) -> Program:
    recorder = Recorder(2 * len(types), captured, platform.doubles)
    earlier = _stand_ins(recorder, 0, state, types)
    returned = _call(fn, "fn", earlier, _stand_ins(recorder, len(types), state, types))
    members = nests.like(returned, state, "the result of fn", model, error=TypeError)
    results = _results(recorder, "fn", members)
    for number, result in enumerate(results):
        if result.type != types[number] and (fault := _fault(result.type, types[number])):
            path = nests.paths(state)[number]
            raise fault[0](fault[1].format(f"{path} of {model}" if path else model))
    return _program(recorder, types + types, results, types)


def _fault(found: Type, wanted: Type) -> tuple[type[Exception], str] | None:
    """Say why a result of `fn` cannot be a member of the state, with a blank for which member."""
    if found[0] != wanted[0] and found[1] not in WEAK:
        return ValueError, f"fn returned shape {found[0]} for {{}}, which has shape {wanted[0]}"
    if not rules.storable(found[1], wanted[1]):
        advice = "cast it first, in xs or in lift"
        return TypeError, f"fn returned {found[1]} for {{}}, which is {wanted[1]}: {advice}"
    return None


def _stand_ins(recorder: Recorder, first: int, nest: Any, types: tuple[Type, ...]) -> Any:
    return nests.rebuilt(nest, [Element(recorder, first + at, own) for at, own in enumerate(types)])


def _call(function: Function, name: str, *arguments: Any) -> Any:
    if not callable(function):
        raise TypeError(f"{name} is a {type(function).__name__}, but must be a function")
    try:
        return function(*arguments)
    except (TypeError, AttributeError, ValueError) as error:
        if (better := errors.explained(error)) is None:
            raise
        raise better from error


def _as_nest(value: Any) -> Any:
    """Read the lists that a function returns as tuples."""
    if isinstance(value, dict):
        return {key: _as_nest(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        members = [_as_nest(member) for member in value]
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
    return value


def _results(recorder: Recorder, name: str, members: Sequence[Any]) -> list[Element]:
    if not members or any(member is None for member in members):
        raise TypeError(f"{name} returned None or nothing, but must return elements or numbers")
    return [recorder.adopt(member) for member in members]


def _program(
    recorder: Recorder, arguments: tuple[Type, ...], results: list[Element], types: tuple[Type, ...]
) -> Program:
    positions = tuple([result.position for result in results])
    return Program(arguments, tuple(recorder.steps), positions, types, recorder.operations)


def _unchanged(types: tuple[Type, ...]) -> Program:
    return Program(types, (), tuple(range(len(types))), types)

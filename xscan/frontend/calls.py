"""The path that every call takes: describe the operands, find the plan, run it."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from xscan import dispatch
from xscan.contract import Adapter, Array, Described, Plan, Problem, Scalar, Spec, Traits
from xscan.contract.once import delaying_fork
from xscan.frontend.operands import cast_scalar, describe, mixed
from xscan.operators import DType, dtypes

Statement: TypeAlias = Callable[..., Problem]
"""Takes the traits, the described operands and the options. Checks them, and states the problem."""

explaining: ContextVar[bool] = ContextVar("explaining", default=False)


class Explained(BaseException):
    """Carries an `Explanation` out of a public function, in place of running it."""


class Prepared(NamedTuple):
    """All that is remembered between calls that look alike."""

    problem: Problem
    plan: Plan
    scalars: tuple[tuple[int, DType], ...]
    """The slots that hold scalars, and the type that kernels want each in."""


def under_dynamo() -> bool:
    """Return whether `torch.compile` is reading this code, rather than Python running it."""
    return False


# Dynamo reads this in the function's place. Asking torch would mean looking in `sys.modules`,
# which some versions of Dynamo fail to read.
under_dynamo._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def run(
    statement: Statement,
    operands: Sequence[Any],
    options: tuple[Hashable, ...],
    out: Sequence[Array | None] = (),
    check: Callable[[Adapter, Problem], None] | None = None,
) -> Sequence[Array]:
    """Return the results of a call.

    Args:
        statement: Runs only if no call like this one is remembered.
        operands: Arrays, lists, scalars and `None`s.
        options: The rest of the statement's arguments.
        out: For each result, the array to write or `None`. Empty if there is none.
        check: Looks at values, so it runs at every call.
    """
    if under_dynamo():
        from xscan.interop.torch.dynamo import record

        return record(run, statement, operands, options, out)
    adapter, operands, described = describe(operands)
    targets = _describe_out(adapter, out) if out else ()
    problem, plan, scalars = _prepare(adapter, statement, described, options, targets)
    if check is not None:
        check(adapter, problem)
    if scalars:
        operands = list(operands)
        for slot, dtype in scalars:
            operands[slot] = cast_scalar(operands[slot], dtype)
    if explaining.get():
        raise Explained(plan.explain(operands, out))
    return plan(operands, out)


def traits_of(adapter: Adapter, described: Sequence[Described]) -> Traits:
    """Return the traits of the one device that holds the arrays, once their types are checked."""
    specs = [spec for spec in described if isinstance(spec, Spec)]
    traits = adapter.traits(specs[0].device)
    for spec in specs:
        if spec.device != specs[0].device:
            raise mixed(*(f"{adapter.library} on {each.device}" for each in (specs[0], spec)))
        require_dtype(traits, spec.dtype)
    return traits


def require_dtype(traits: Traits, dtype: DType) -> None:
    """Refuse a type that xscan or the device does not have."""
    if dtype not in dtypes.ALL:
        raise TypeError(f"dtype {dtype} is not supported: need bool, integers, floats or complex")
    if dtype not in traits.dtypes:
        raise TypeError(f"this device of the {traits.backend} backend does not support {dtype}")


@lru_cache(maxsize=1024)
@delaying_fork()
def _prepare(
    adapter: Adapter,
    statement: Statement,
    described: tuple[Described, ...],
    options: tuple[Hashable, ...],
    targets: tuple[Spec | None, ...],
) -> Prepared:
    traits = traits_of(adapter, described + targets)
    if targets and not traits.mutable:
        name = _name_of(targets)
        raise TypeError(f"{name} cannot be written, since {adapter.library} is immutable or lazy")
    problem = statement(traits, described, *options)
    results = tuple(result._replace(device=problem.device) for result in problem.results)
    for result in results:
        require_dtype(traits, result.dtype)
    if targets:
        results = tuple(map(partial(_checked_target, _name_of(targets)), targets, results))
    problem = replace(problem, results=results, given=tuple(map(bool, targets)))
    scalars = tuple(
        (slot, scalar.dtype)
        for slot, scalar in enumerate(problem.operands)
        if isinstance(scalar, Scalar)
    )
    return Prepared(problem, adapter.plan(problem), scalars)


def _describe_out(adapter: Adapter, out: Sequence[Array | None]) -> tuple[Spec | None, ...]:
    *untouched, target = out
    own = dispatch.adapter_for(target)
    if own is None:
        found = type(target).__name__
        raise TypeError(f"{_name_of(out)} is a {found}, but must be an array like the input")
    if own is not adapter:
        raise mixed(adapter.library, f"{own.library} as {_name_of(out)}")
    spec = adapter.describe(target)
    if not adapter.is_writable(target) and adapter.traits(spec.device).mutable:
        raise ValueError(f"{_name_of(out)} is read-only, but must be writable")
    return (*untouched, spec)


def _name_of(out: Sequence[object]) -> str:
    return "out" if len(out) == 1 else "state (with inplace=True)"


def _checked_target(name: str, target: Spec | None, result: Spec) -> Spec:
    if target is None:
        return result
    if target.shape != result.shape:
        raise ValueError(f"{name} has shape {target.shape}, but the result has {result.shape}")
    if target.dtype != result.dtype:
        raise TypeError(f"{name} has dtype {target.dtype}, but the result has dtype {result.dtype}")
    strides = zip(target.shape, target.strides or (), strict=False)
    if 0 not in target.shape and any(size > 1 and not stride for size, stride in strides):
        raise ValueError(f"{name} is a broadcast view, but each element needs its own memory")
    return target

"""The path that every call takes: describe the operands, find the plan, run it."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from xscan import dispatch
from xscan.contract import (
    Adapter,
    Array,
    Described,
    Plan,
    Problem,
    Scalar,
    Spec,
    Traits,
)
from xscan.contract.once import delaying_fork
from xscan.contract.overlap import overlaps_itself
from xscan.frontend.operands import Sketch, cast_scalar, check_offsets, completed, mixed, sketch
from xscan.operators import DType, dtypes

if TYPE_CHECKING:
    from xscan.frontend.function import Function

watcher: ContextVar[Callable[..., Sequence[Array]] | None] = ContextVar("watcher", default=None)
"""If set, it is given each call's plan, operands and `out`, and runs in the plan's place."""


Prepared: TypeAlias = tuple[
    Problem, Plan, Callable[..., Sequence[Array]], tuple[tuple[int, DType], ...], bool
]
"""All that is remembered between calls that look alike: the problem, its plan, that plan's bound
`__call__`, the slots that hold scalars with the type that kernels want each in, and whether it has
groups.

It is a plain tuple, since that is unpacked several times as fast as a named one.
"""


def under_dynamo() -> bool:
    """Return whether `torch.compile` is reading this code, rather than Python running it."""
    return False


# Dynamo reads this in the function's place. Asking torch would mean looking in `sys.modules`,
# which some versions of Dynamo fail to read.
under_dynamo._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def run(
    function: "Function",
    operands: Sequence[Any],
    options: Hashable,
    out: Sequence[Array | None] = (),
    check: Callable[[Adapter, Problem], None] | None = None,
) -> Sequence[Array]:
    """Return the results of a call.

    Args:
        function: What to compute.
        operands: Arrays, lists, scalars and `None`s.
        options: The rest of its arguments.
        out: For each result, the array to write or `None`. Empty if there is none.
        check: Looks at values, so it runs at every call.
    """
    if under_dynamo():
        from xscan.interop.torch.dynamo import record

        return record(function.name, operands, options, out)
    adapter, operands, sketches = sketch(operands)
    targets = _sketch_out(adapter, out, function.out_name) if out else ()
    problem, plan, solve, scalars, grouped = _prepare(adapter, function, sketches, options, targets)
    if check is not None:
        check(adapter, problem)
    elif grouped:
        check_offsets(problem, lambda slot: adapter.peek(operands[slot]))
    if scalars:
        operands = list(operands)
        for slot, dtype in scalars:
            operands[slot] = cast_scalar(operands[slot], dtype)
    if watch := watcher.get():
        return watch(plan, operands, out)
    return solve(operands, out)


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
    function: "Function",
    sketches: tuple[Sketch, ...],
    options: Hashable,
    out: tuple[Sketch, ...],
) -> Prepared:
    described, targets = completed(adapter, sketches), completed(adapter, out) if out else ()
    traits = traits_of(adapter, described + targets)
    name = function.out_name
    if targets and not traits.mutable:
        raise TypeError(f"{name} cannot be written, since {adapter.library} is immutable or lazy")
    problem = function.state(traits, described, options)
    device = problem.device
    results = tuple(
        [x if x.device is device else x._replace(device=device) for x in problem.results]
    )
    for result in results:
        require_dtype(traits, result.dtype)
    if targets:
        results = tuple(_checked_target(name, *pair) for pair in zip(targets, results, strict=True))
    problem = problem.changed(results=results, given=tuple(map(bool, targets)))
    scalars = tuple([(n, x.dtype) for n, x in enumerate(problem.operands) if isinstance(x, Scalar)])
    plan = function.plan(adapter, problem)
    return problem, plan, plan.__call__, scalars, hasattr(problem, "by")


def _sketch_out(adapter: Adapter, out: Sequence[Any], name: str) -> tuple[Sketch, ...]:
    sketches: list[Sketch] = []
    for target in out:
        if target is None:
            sketches.append(None)
            continue
        if (own := dispatch.adapter_for(target)) is None:
            found = type(target).__name__
            raise TypeError(f"{name} is a {found}, but must be an array like the input")
        if own is not adapter:
            raise mixed(adapter.library, f"{own.library} as {name}")
        if not own.is_writable(target) and own.traits(own.describe(target).device).mutable:
            raise ValueError(f"{name} is read-only, but must be writable")
        if sketch_of := getattr(own, "sketch", None):
            sketches.append(sketch_of(target))
            continue
        spec = own.describe(target)
        if spec.strides is None and (host := own.peek(target)) is not None:
            spec = spec._replace(strides=host.strides)
        sketches.append(spec)
    return tuple(sketches)


def _checked_target(name: str, target: Spec | None, result: Spec) -> Spec:
    if target is None:
        return result
    if target.shape != result.shape:
        raise ValueError(f"{name} has shape {target.shape}, but the result has {result.shape}")
    if target.dtype != result.dtype:
        raise TypeError(f"{name} has dtype {target.dtype}, but the result has dtype {result.dtype}")
    if overlaps_itself(target):
        raise ValueError(f"{name} overlaps itself, but each element needs its own memory")
    return target

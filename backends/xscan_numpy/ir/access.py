"""Vectors to and from memory, at any stride.

Neighbours move with one instruction, in either direction. The stride is looked at as the kernel
runs, so one kernel serves every layout, unless the elements are known to lie `apart`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from xscan.operators import DType, dtypes
from xscan.operators.lowering import real_parts
from xscan_numpy import compiler
from xscan_numpy.ir import BYTE, FLAG, Function, Type, Value, strided
from xscan_numpy.ir.casts import cast
from xscan_numpy.ir.functions import Results

_Order: TypeAlias = Callable[[Value], Value]

_MOST_INLINED_LANES = 8


def stored(dtype: DType, count: int = 1) -> Type:
    """Return the type of some elements as they lie in memory."""
    reals = real_parts([dtype])
    return Type("uint8" if dtype == "bool" else reals[0], count * len(reals))


def load_one(pointer: Value, dtype: DType) -> list[Value]:
    """Read an element, and return a scalar for each of its parts."""
    raw = pointer.load(stored(dtype))
    return [cast(raw.lane(number), part) for number, part in enumerate(real_parts([dtype]))]


def store_one(pointer: Value, dtype: DType, values: Sequence[Value]) -> None:
    """Write an element, given a scalar for each of its parts."""
    part = Type(stored(dtype).dtype)
    for number, value in enumerate(values):
        pointer.offset(number, part).store(cast(value, part.dtype))


def load(
    pointer: Value, dtype: DType, stride: Value, count: Value, lanes: int, *, apart: bool = False
) -> list[Value]:
    """Read `count` elements, or as many as fit, into the first lanes of a vector for each part."""
    f, kind, element = pointer.function, stored(dtype, lanes), stored(dtype)

    def neighbours(start: Value, mask: Value | None, order: _Order) -> list[Value]:
        return [order(start.load(kind) if mask is None else start.load_masked(kind, mask))]

    def repeated() -> list[Value]:
        return [pointer.load(element).shuffle([*range(element.lanes)] * lanes)]

    def gather(pointer: Value, stride: Value, count: Value | None) -> list[Value]:
        return [strided.gather(pointer, element, stride, lanes, count)]

    by_lane = partial(_by_lane, f"gather.{dtype}", gather, lanes, apart, pointer, stride, count)
    if apart:
        (raw,) = by_lane()
    else:
        other = partial(f.either, stride.equals(0) & (count > 0), repeated, by_lane)
        (raw,) = _by_layout(pointer, element, stride, count, lanes, neighbours, other)
    return [
        cast(raw.shuffle(range(number, kind.lanes, element.lanes)), part)
        for number, part in enumerate(real_parts([dtype]))
    ]


def store(
    pointer: Value,
    dtype: DType,
    stride: Value,
    count: Value,
    values: Sequence[Value],
    *,
    apart: bool = False,
) -> None:
    """Write the first `count` lanes, given a vector for each part."""
    lanes, element = values[0].lanes, stored(dtype)
    order = [part * lanes + lane for lane in range(lanes) for part in range(len(values))]
    raw = cast(values[0].shuffle(order, values[-1]), element.dtype)

    def neighbours(start: Value, mask: Value | None, order: _Order) -> None:
        if mask is None:
            start.store(order(raw))
        else:
            start.store_masked(order(raw), mask)

    def scatter(pointer: Value, stride: Value, count: Value | None, raw: Value) -> None:
        strided.scatter(pointer, element, stride, raw, count)

    name = f"scatter.{dtype}"
    by_lane = partial(_by_lane, name, scatter, lanes, apart, pointer, stride, count, raw)
    if apart:
        by_lane()
    else:
        _by_layout(pointer, element, stride, count, lanes, neighbours, by_lane)


def prefetch(pointer: Value, cache: int = 2) -> None:
    """Start to bring a line into the first or the second cache. Any address will do."""
    reading, level, data = (pointer.function.constant(Type("int32"), n) for n in (0, 4 - cache, 1))
    pointer.function.external("llvm.prefetch.p0", None, pointer, reading, level, data)


def clear(pointer: Value, size: Value) -> None:
    """Set some bytes to zero."""
    f = pointer.function
    zero, volatile = f.constant(BYTE, 0), f.constant(FLAG, False)
    f.external("llvm.memset.p0.i64", None, pointer, zero, size, volatile)


def flush_subnormals(f: Function) -> None:
    """Until the kernel ends, make zero of subnormal results, on processors that they slow down."""
    if compiler.target().triple.startswith("x86"):
        mode, flush_to_zero = f.stack(Type("int32")), 1 << 15
        f.external("llvm.x86.sse.stmxcsr", None, mode)
        mode.store(mode.load(Type("int32")) | flush_to_zero)
        f.external("llvm.x86.sse.ldmxcsr", None, mode)


def first_lanes(count: Value, lanes: int) -> Value:
    """Return the mask of the first `count` lanes."""
    return count.function.vector("int32", range(lanes)) < cast(count, "int32")


def _by_layout(
    pointer: Value,
    element: Type,
    stride: Value,
    count: Value,
    lanes: int,
    neighbours: Callable[[Value, Value | None, _Order], list[Value] | None],
    apart: Callable[[], list[Value]],
) -> list[Value]:
    """Branch to `neighbours(lowest address, mask, order of the lanes)`, or else to `apart`."""
    f, width = pointer.function, element.lanes
    can_mask = compiler.target().has("avx512bw" if dtypes.ITEMSIZE[element.dtype] < 4 else "avx")

    def reverse(vector: Value) -> Value:
        starts = range(vector.lanes - width, -1, -width)
        return vector.shuffle(start + part for start in starts for part in range(width))

    def adjacent(start: Value, order: _Order) -> list[Value] | None:
        if not can_mask:
            return neighbours(start, None, order)
        return f.either(
            count.equals(lanes),
            lambda: neighbours(start, None, order),
            lambda: neighbours(start, _first_parts(count, lanes, width, order), order),
        )

    movable = f.constant(FLAG, True) if can_mask else count.equals(lanes)
    return f.either(
        stride.equals(1) & movable,
        lambda: adjacent(pointer, lambda vector: vector),
        lambda: f.either(
            stride.equals(-1) & movable,
            lambda: adjacent(pointer.offset(1 - lanes, element), reverse),
            apart,
        ),
    )


def _first_parts(count: Value, lanes: int, width: int, order: _Order) -> Value:
    numbers = count.function.vector("int32", (part // width for part in range(lanes * width)))
    return order(numbers) < cast(count, "int32")


def _by_lane(
    name: str, move: Callable[..., Results], lanes: int, apart: bool, *given: Value
) -> list[Value]:
    """Run `move(pointer, stride, count, ...)`, which is given no count for a whole vector.

    A call spills every register, but is quicker to compile.
    """
    pointer, stride, count, *rest = given
    f, inline = pointer.function, lanes <= _MOST_INLINED_LANES and (apart or stride.known > 0)

    def body(f: Function, pointer: Value, stride: Value, count: Value, *rest: Value) -> Results:
        some, whole = (partial(move, pointer, stride, n, *rest) for n in (count, None))
        return some() if inline else f.either(count.equals(lanes), whole, some)

    def some() -> list[Value]:
        return f.call(f"{name}.{lanes}.{inline}", body, *given, inline=inline)

    if not apart:
        return some()
    return f.either(count.equals(lanes), lambda: move(pointer, stride, None, *rest), some)

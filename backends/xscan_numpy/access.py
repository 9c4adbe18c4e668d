"""Vectors to and from memory, at any stride.

A whole vector of neighbours moves with one instruction, in line. All else is a call to a function
that looks at the stride, so one small kernel serves every layout.
"""

import functools
from collections.abc import Sequence

from xscan.operators import DType, dtypes
from xscan.operators.lowering import real_parts
from xscan_numpy import compiler
from xscan_numpy.casts import cast
from xscan_numpy.ir import Function, Type, Value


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


def load(pointer: Value, dtype: DType, stride: Value, count: Value, lanes: int) -> list[Value]:
    """Read `count` elements into the first lanes of a vector for each part."""
    f, kind, reals = pointer.function, stored(dtype, lanes), real_parts([dtype])
    gather = functools.partial(_gather, dtype, lanes)
    (raw,) = f.either(
        stride.equals(1) & count.equals(lanes),
        lambda: [pointer.load(kind)],
        lambda: f.call(f"gather.{dtype}", gather, pointer, stride, count, inline=False),
    )
    return [
        cast(raw.shuffle(range(number, kind.lanes, len(reals))), part)
        for number, part in enumerate(reals)
    ]


def store(
    pointer: Value, dtype: DType, stride: Value, count: Value, values: Sequence[Value]
) -> None:
    """Write the first `count` lanes, given a vector for each part."""
    f, lanes = pointer.function, values[0].lanes
    order = [part * lanes + lane for lane in range(lanes) for part in range(len(values))]
    raw = cast(values[0].shuffle(order, values[-1]), stored(dtype).dtype)
    scatter = functools.partial(_scatter, dtype, lanes)

    def whole() -> list[Value]:
        pointer.store(raw)
        return []

    f.either(
        stride.equals(1) & count.equals(lanes),
        whole,
        lambda: f.call(f"scatter.{dtype}", scatter, pointer, stride, count, raw, inline=False),
    )


def first_lanes(count: Value, lanes: int, repeat: int = 1) -> Value:
    """Return the mask of the first `count` lanes, with each lane `repeat` times over."""
    numbers = count.function.vector("int32", (lane // repeat for lane in range(lanes * repeat)))
    return numbers < cast(count, "int32")


def _gather(
    dtype: DType, lanes: int, f: Function, pointer: Value, stride: Value, count: Value
) -> list[Value]:
    kind, element = stored(dtype, lanes), stored(dtype)
    width = element.lanes

    def backwards() -> list[Value]:
        return [_reversed(pointer.offset(1 - lanes, element).load(kind), width)]

    def repeated() -> list[Value]:
        return [pointer.load(element).shuffle([*range(width)] * lanes)]

    def apart() -> list[Value]:
        raw, scalar = f.constant(kind, 0), Type(kind.dtype)
        for lane in range(lanes):
            place = pointer.offset(stride * lane, element)
            for part in range(width):
                raw = raw.with_lane(lane * width + part, place.offset(part, scalar).load(scalar))
        return [raw]

    def masked() -> list[Value]:
        mask, name = first_lanes(count, lanes, width), f"llvm.masked.load.{kind.suffix}.p0"
        return [f.external(name, kind, pointer, _unaligned(f), mask, f.constant(kind, 0))]

    def one_by_one() -> list[Value]:
        staging = f.stack(kind)
        staging.store(f.constant(kind, 0))
        with f.loop(0, count) as lane:
            staging.offset(lane, element).store(
                pointer.offset(stride * lane, element).load(element)
            )
        return [staging.load(kind)]

    return f.either(
        count.equals(lanes),
        lambda: f.either(
            stride.equals(-1), backwards, lambda: f.either(stride.equals(0), repeated, apart)
        ),
        lambda: f.either(stride.equals(1), masked, one_by_one) if _masks(kind) else one_by_one(),
    )


def _scatter(
    dtype: DType, lanes: int, f: Function, pointer: Value, stride: Value, count: Value, raw: Value
) -> list[Value]:
    element = stored(dtype)

    def backwards() -> list[Value]:
        pointer.offset(1 - lanes, element).store(_reversed(raw, element.lanes))
        return []

    def masked() -> list[Value]:
        mask, name = first_lanes(count, lanes, element.lanes), "llvm.masked.store"
        f.external(f"{name}.{raw.type.suffix}.p0", None, raw, pointer, _unaligned(f), mask)
        return []

    def one_by_one() -> list[Value]:
        staging = f.stack(raw.type)
        staging.store(raw)
        with f.loop(0, count) as lane:
            pointer.offset(stride * lane, element).store(
                staging.offset(lane, element).load(element)
            )
        return []

    return f.either(
        stride.equals(-1) & count.equals(lanes),
        backwards,
        lambda: (
            f.either(stride.equals(1), masked, one_by_one) if _masks(raw.type) else one_by_one()
        ),
    )


def _reversed(raw: Value, width: int) -> Value:
    starts = range(raw.lanes - width, -1, -width)
    return raw.shuffle(start + part for start in starts for part in range(width))


def _unaligned(f: Function) -> Value:
    return f.constant(Type("int32"), 1)


def _masks(kind: Type) -> bool:
    """Return whether the processor can move some lanes of such a vector and leave the others."""
    return compiler.target().has("avx512bw" if dtypes.ITEMSIZE[kind.dtype] < 4 else "avx")

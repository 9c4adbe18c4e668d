"""Vectors to and from memory, at any stride.

Neighbours move with one instruction, in either direction. Elements that lie apart are left to a
function. The stride is looked at as the kernel runs, so one kernel serves every layout. If it is
a small constant, the function moves whole vectors and shuffles them.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from xscan.operators import DType, dtypes
from xscan.operators.lowering import real_parts
from xscan_numpy import compiler
from xscan_numpy.ir import BYTE, FLAG, Function, Type, Value
from xscan_numpy.ir.casts import cast

_Order: TypeAlias = Callable[[Value], Value]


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
    f, kind, element = pointer.function, stored(dtype, lanes), stored(dtype)

    def neighbours(start: Value, mask: Value | None, order: _Order) -> list[Value]:
        if mask is None:
            return [order(start.load(kind))]
        name, zeros = f"llvm.masked.load.{kind.suffix}.p0", f.constant(kind, 0)
        return [order(f.external(name, kind, start, _unaligned(f), mask, zeros))]

    def repeated() -> list[Value]:
        return [pointer.load(element).shuffle([*range(element.lanes)] * lanes)]

    def apart() -> list[Value]:
        if stride.name == "0":
            return f.either(count > 0, repeated, lambda: [f.constant(kind, 0)])
        step = int(stride.name) if stride.name.isdecimal() else 0
        gather = functools.partial(_gather, dtype, lanes, step)
        return f.call(f"gather.{dtype}.{step}", gather, pointer, stride, count, inline=False)

    (raw,) = _by_layout(pointer, element, stride, count, lanes, neighbours, apart)
    return [
        cast(raw.shuffle(range(number, kind.lanes, element.lanes)), part)
        for number, part in enumerate(real_parts([dtype]))
    ]


def store(
    pointer: Value, dtype: DType, stride: Value, count: Value, values: Sequence[Value]
) -> None:
    """Write the first `count` lanes, given a vector for each part."""
    f, lanes, element = pointer.function, values[0].lanes, stored(dtype)
    order = [part * lanes + lane for lane in range(lanes) for part in range(len(values))]
    raw = cast(values[0].shuffle(order, values[-1]), element.dtype)

    def neighbours(start: Value, mask: Value | None, order: _Order) -> None:
        if mask is None:
            start.store(order(raw))
        else:
            _store_masked(start, order(raw), mask)

    def apart() -> list[Value]:
        step = int(stride.name) if stride.name.isdecimal() else 0
        name, scatter = f"scatter.{dtype}.{step}", functools.partial(_scatter, dtype, lanes, step)
        return f.call(name, scatter, pointer, stride, count, raw, inline=False)

    _by_layout(pointer, element, stride, count, lanes, neighbours, apart)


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


def interleaved(vectors: list[Value]) -> list[Value]:
    """Return the first lane of each of 2 ** n vectors, then the second, and so on, as vectors."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    riffles = [[at + k // 2 + k % 2 * lanes for k in range(lanes)] for at in (0, lanes // 2)]
    for _ in range(half.bit_length()):
        vectors = [vectors[k].shuffle(x, vectors[k + half]) for k in range(half) for x in riffles]
    return vectors


def dealt(vectors: list[Value]) -> list[Value]:
    """Undo `interleaved`: deal the lanes out to the vectors in turn."""
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [a.shuffle(range(odd, 2 * a.lanes, 2), b) for odd in (0, 1) for a, b in pairs]
    return vectors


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


def _covering(element: Type, lanes: int, step: int) -> Iterator[tuple[int, dict[int, int]]]:
    """Yield where each of some vectors starts, and which of the wanted parts lie in its lanes.

    Together they span `lanes` elements that are `step` apart, and not the gap after the last.
    """
    width = element.lanes
    for number in range(step):
        start = min(number * lanes, (lanes - 1) * (step - 1))
        places = {lane: lane * step - start for lane in range(lanes)}
        yield (
            start,
            {
                lane * width + part: place * width + part
                for lane, place in places.items()
                for part in range(width)
                if lane * step // lanes == number
            },
        )


def _gather(
    dtype: DType, lanes: int, step: int, f: Function, pointer: Value, stride: Value, count: Value
) -> list[Value]:
    kind, element = stored(dtype, lanes), stored(dtype)
    width, scalar = element.lanes, Type(kind.dtype)

    def repeated() -> list[Value]:
        return [pointer.load(element).shuffle([*range(width)] * lanes)]

    def unrolled() -> list[Value]:
        raw = f.constant(kind, 0)
        for lane in range(lanes):
            place = pointer.offset(stride * lane, element)
            for part in range(width):
                raw = raw.with_lane(lane * width + part, place.offset(part, scalar).load(scalar))
        return [raw]

    def staged() -> list[Value]:
        staging = f.stack(kind)
        staging.store(f.constant(kind, 0))
        with f.loop(0, count) as lane:
            one = pointer.offset(stride * lane, element).load(element)
            staging.offset(lane, element).store(one)
        return [staging.load(kind)]

    def shuffled() -> list[Value]:
        raw = f.constant(kind, 0)
        for start, places in _covering(element, lanes, step):
            picks = (kind.lanes + places[at] if at in places else at for at in range(kind.lanes))
            raw = raw.shuffle(picks, pointer.offset(start, element).load(kind))
        return [raw]

    def distinct() -> list[Value]:
        return f.either(count.equals(lanes), shuffled if step > 1 else unrolled, staged)

    return f.either(stride.differs(0) | count.equals(0), distinct, repeated)


def _scatter(
    dtype: DType, lanes: int, step: int, f: Function, pointer: Value, *given: Value
) -> list[Value]:
    element, (stride, count, raw) = stored(dtype), given

    def shuffled() -> None:
        for start, places in _covering(element, lanes, step):
            sources = {place: at for at, place in places.items()}
            mask = f.vector("bool", (at in sources for at in range(raw.lanes)))
            spread = raw.shuffle(sources.get(at, 0) for at in range(raw.lanes))
            _store_masked(pointer.offset(start, element), spread, mask)

    def unrolled() -> None:
        for lane in range(lanes):
            one = raw.shuffle(range(lane * element.lanes, (lane + 1) * element.lanes))
            pointer.offset(stride * lane, element).store(one)

    def staged() -> None:
        staging = f.stack(raw.type)
        staging.store(raw)
        with f.loop(0, count) as lane:
            one = staging.offset(lane, element).load(element)
            pointer.offset(stride * lane, element).store(one)

    masks = step > 1 and compiler.target().has("avx512bw")
    return f.either(count.equals(lanes), shuffled if masks else unrolled, staged)


def _store_masked(pointer: Value, raw: Value, mask: Value) -> None:
    f = pointer.function
    f.external(f"llvm.masked.store.{raw.type.suffix}.p0", None, raw, pointer, _unaligned(f), mask)


def _unaligned(f: Function) -> Value:
    return f.constant(Type("int32"), 1)

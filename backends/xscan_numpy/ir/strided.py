"""Vectors whose elements lie apart in memory, or that end early where there are no masks."""

from collections.abc import Iterator
from itertools import product

from xscan_numpy import compiler
from xscan_numpy.ir import Type, Value


def gather(pointer: Value, element: Type, stride: Value, lanes: int, count: Value | None) -> Value:
    """Read `count` elements and then zeros, or with no count a whole vector."""
    width, scalar = element.lanes, Type(element.dtype)
    kind = Type(element.dtype, lanes * width)
    raw = pointer.function.constant(kind, 0)
    if count is None and stride.known > 1:
        for start, places in _covering(width, lanes, stride.known):
            picks = (kind.lanes + places[at] if at in places else at for at in range(kind.lanes))
            raw = raw.shuffle(picks, pointer.offset(start, element).load(kind))
        return raw
    addresses = enumerate(_addresses(pointer, element, stride, lanes, count))
    for (lane, address), part in product(addresses, range(width)):
        raw = raw.with_lane(lane * width + part, address.offset(part, scalar).load(scalar))
    return raw


def scatter(pointer: Value, element: Type, stride: Value, raw: Value, count: Value | None) -> None:
    """Write what `gather` would read."""
    width, lanes = element.lanes, raw.lanes // element.lanes
    if count is None and stride.known > 1 and compiler.target().has("avx512bw"):
        for start, places in _covering(width, lanes, stride.known):
            sources = {place: at for at, place in places.items()}
            mask = pointer.function.vector("bool", (at in sources for at in range(raw.lanes)))
            spread = raw.shuffle(sources.get(at, 0) for at in range(raw.lanes))
            pointer.offset(start, element).store_masked(spread, mask)
        return
    for lane, address in enumerate(_addresses(pointer, element, stride, lanes, count)):
        address.store(raw.shuffle(range(lane * width, (lane + 1) * width)))


def _addresses(
    pointer: Value, element: Type, stride: Value, lanes: int, count: Value | None
) -> list[Value]:
    """Return each lane's address. Those past the count share a zero on the stack."""
    addresses = [pointer.offset(stride * lane, element) for lane in range(lanes)]
    if count is None:
        return addresses
    spare = pointer.function.stack(element)
    spare.store(pointer.function.constant(element, 0))
    return [(count > lane).where(address, spare) for lane, address in enumerate(addresses)]


def _covering(width: int, lanes: int, step: int) -> Iterator[tuple[int, dict[int, int]]]:
    """Yield where each of some vectors starts, and which of the wanted parts lie in its lanes.

    Together they span `lanes` elements that are `step` apart, and not the gap after the last.
    """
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

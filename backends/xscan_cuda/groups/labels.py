"""Groups whose elements lie anywhere: a stable sort brings each together. See `sort.cu`."""

import struct
from typing import NamedTuple

from xscan.contract.rounding import ceil_div
from xscan.operators import c
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.groups import index, offsets, operators
from xscan_cuda.groups.index import THREADS, Entries, Route
from xscan_cuda.groups.pipeline import Array, Pipeline, Work

_MOST_BITS, _THREAD_BYTES = 8, 64


class Policy(NamedTuple):
    """The constants of `sort.cu`."""

    threads: int
    items: int
    bits: int
    """Of a digit."""
    carries: bool
    """Whether the payload is an input's value. Otherwise it is the position."""


def reduce(pipeline: Pipeline, work: Work, labels: Entries) -> None:
    """Sort, find the groups' offsets, and reduce by those."""
    key, groups = _key_type(work, labels), labels.groups
    found = Entries(pipeline.allocate(ITEMSIZE[key] * (groups + 1)), key, 1, groups)
    if work.length:  # Otherwise any offsets are clamped to zero.
        first, *others = work.inputs
        fits = first.accessor.slot is not None and ITEMSIZE[first.accessor.dtype] == ITEMSIZE[key]
        carried = first if fits and not others and not pipeline.batch else None
        keys, order = _sort(pipeline, work, labels, carried)
        index.derive(pipeline, "find_offsets", keys, work.length, [found.slot], groups + 1)
        if carried:
            work = work._replace(inputs=[pipeline.line(order.slot, carried.accessor.dtype)])
        else:
            work = _gathered(pipeline, work, order)
    offsets.reduce(pipeline, work, found)


def scan(pipeline: Pipeline, work: Work, labels: Entries) -> None:
    """Sort, scan, and put the results back."""
    length, dtypes = work.length, work.operator.outputs
    keys, order = _sort(pipeline, work, labels, None)
    marks, scanned = pipeline.allocate(length), pipeline.stored(dtypes, length).members
    index.derive(pipeline, "mark_labels", keys, length, [marks], length, work.reverse)
    offsets.scan_marked(pipeline, _gathered(pipeline, work, order)._replace(outputs=scanned), marks)
    back = Work(operators.copying(dtypes), scanned, work.outputs, length)
    index.move(pipeline, back, Route.SCATTER, order._replace(groups=length), length)


def _key_type(work: Work, labels: Entries) -> str:
    return "uint32" if max(work.length, labels.groups) < 1 << 31 else "uint64"


def _gathered(pipeline: Pipeline, work: Work, order: Entries) -> Work:
    """Return the work on a copy of the inputs, in the given order."""
    dtypes, length = work.operator.inputs, work.length
    copies = pipeline.stored(dtypes, length).members
    gathering = Work(operators.copying(dtypes), work.inputs, copies, length)
    index.move(pipeline, gathering, Route.GATHER, order, length)
    return work._replace(inputs=copies)


def _sort(
    pipeline: Pipeline, work: Work, labels: Entries, carried: Array | None
) -> tuple[Entries, Entries]:
    """Return the sorted labels, a stray one as `groups`, and where each was or else its value."""
    key, length, bits = _key_type(work, labels), work.length, max(labels.groups.bit_length(), 1)
    size, passes = ITEMSIZE[key], ceil_div(bits, _MOST_BITS)
    policy = Policy(THREADS, _THREAD_BYTES // size, ceil_div(bits, passes), carried is not None)
    blocks = ceil_div(length, THREADS * policy.items)
    source = index.source(
        "groups/sort.cu", f"{labels.preamble}\ntypedef {c.STORED[key]} Key;", policy
    )
    pairs = [[pipeline.allocate(size * length) for _ in range(2)] for _ in range(min(passes, 2))]
    counts = pipeline.allocate(size * blocks << policy.bits)
    values, strides = carried or pipeline.line(labels.slot, key)
    assert values.slot is not None
    line = [pipeline.line(counts, key)]
    summing = Work(operators.counting(key), line, line, blocks << policy.bits, exclusive=True)
    for number in range(passes):
        slots = labels.slot, values.slot, *pairs[-1], *pairs[0], counts
        shift = number * policy.bits
        shape = labels.shape(length) + struct.pack("3q", values.offset, strides[0], shift)
        index.plain(pipeline, source, "count_digits", slots, blocks, shape)
        schedule = "" if number else f"a sort in {passes} x {policy.bits} bits"
        pipeline.scan(summing, batched=False, schedule=schedule)
        index.plain(pipeline, source, "place_digits", slots, blocks, shape)
        pairs.reverse()
    keys, payloads = (Entries(slot, key, 1, labels.groups) for slot in pairs[-1])
    return keys, payloads

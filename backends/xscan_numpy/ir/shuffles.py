"""Transposing some vectors in registers."""

from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy import compiler
from xscan_numpy.ir import Value


def dealt(vectors: list[Value]) -> list[Value]:
    """Deal the lanes of 2 ** n vectors out to as many vectors, in turn."""
    lanes, part, count = vectors[0].lanes, _part(vectors), len(vectors)
    if part < lanes:
        vectors = [_halves(vectors, k, k + count) for k in range(count)]
    alternate = [
        at + source + k
        for at in range(0, lanes, part)
        for source in (0, lanes)
        for k in range(0, part, 2)
    ]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [a.shuffle((k + odd for k in alternate), b) for odd in (0, 1) for a, b in pairs]
    return vectors


def interleaved(vectors: list[Value]) -> list[Value]:
    """Undo `dealt`: return the first lane of each vector, then the second, and so on."""
    lanes, part, count = vectors[0].lanes, _part(vectors), len(vectors)
    riffle = [at + k // 2 + k % 2 * lanes for at in range(0, lanes, part) for k in range(part)]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(vectors[: count // 2], vectors[count // 2 :], strict=True))
        vectors = [
            a.shuffle((k + at for k in riffle), b) for a, b in pairs for at in (0, part // 2)
        ]
    if part == lanes:
        return vectors
    order = [*range(0, 2 * count, 2), *range(1, 2 * count, 2)]
    return [_halves(vectors, *order[k : k + 2]) for k in range(0, 2 * count, 2)]


def _part(vectors: list[Value]) -> int:
    """Return the lanes within which shuffles are quick. AVX2's cross a register's middle slowly."""
    lanes, size = vectors[0].lanes, ITEMSIZE[vectors[0].dtype]
    halved = len(vectors) > 1 and lanes * size == compiler.target().vector_bytes == 32
    return lanes // 2 if halved else lanes


def _halves(vectors: list[Value], low: int, high: int) -> Value:
    """Join two of the vectors' halves, which are numbered in order."""
    half = vectors[0].lanes // 2
    starts = low % 2 * half, (2 + high % 2) * half
    picks = (start + k for start in starts for k in range(half))
    return vectors[low // 2].shuffle(picks, vectors[high // 2])

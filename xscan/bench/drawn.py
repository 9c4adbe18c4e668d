"""The suite of seeded random cases, which looks for the cliffs that chosen shapes miss."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import log2
from random import Random

from xscan.bench import checks, data, folds, peers, training
from xscan.bench.cases import Case
from xscan.bench.devices import Device
from xscan.contract import Array, Shape

_FLOATS = ("float32", "float64", "float16", "bfloat16")
_INTEGERS = ("uint8", "int16", "int32", "int64")
_SMALLEST = 1 << 20

_LAYOUTS: dict[str, Callable[[Callable[[Shape], Array], Shape], Array]] = {
    "dense": lambda new, shape: new(shape),
    "transposed": lambda new, shape: new(shape[::-1]).T,
    "cropped": lambda new, shape: new((*shape[:-1], shape[-1] + 1))[..., 1:],
    "strided": lambda new, shape: new((*shape[:-1], 2 * shape[-1]))[..., ::2],
}
_NEED_DENSE = ("jax", "pyopencl")
"""Peers that cannot take a view with gaps."""


def cases(device: Device, full: bool, seed: int = 0) -> Iterator[Case]:
    """A built-in scan or reduction, a type, a shape, an axis, a layout, and maybe a gradient."""
    largest, numbers = device.elements(full) // 8, range(300 if full else 40)
    drawn = (_draw(device, largest, Random(f"{seed} {number}")) for number in numbers)
    yield from {case.name: case for case in drawn}.values()


def _draw(device: Device, largest: int, random: Random) -> Case:
    name = random.choice(sorted(folds.BUILT_IN))
    floats = [dtype for dtype in _FLOATS if dtype != "bfloat16" or data.HAS_BFLOAT16]
    fold = folds.BUILT_IN[name]
    dtype = random.choice([*floats, *floats, *(() if "gappy" in fold.inputs else _INTEGERS)])
    shape = _shape(random, 2 ** random.uniform(log2(min(_SMALLEST, largest)), log2(largest)))
    axis, layout = random.randrange(len(shape)), random.choice(["dense", *_LAYOUTS])
    trains = random.random() < 0.4 and dtype in floats

    (kind,) = fold.inputs if dtype in floats else (f"whole {fold.inputs[0]}",)
    spellings = {
        peer: spelled
        for peer, spelled in fold.spellings.items()
        if peer not in _NEED_DENSE or layout in ("dense", "transposed")
    }
    tolerance = max(fold.tolerance or 0, checks.TOLERANCES[dtype if dtype in floats else "float64"])
    fold = fold._replace(spellings=spellings, tolerance=tolerance)
    case = folds.case(device, name, fold, shape, axis)
    new = partial(data.random, device, kind, dtype=dtype)
    case = replace(
        case, label=f"{dtype} {layout} {case.label}", inputs=lambda: [_LAYOUTS[layout](new, shape)]
    )
    if trains and peers.has_torch(device) and training.is_smooth(fold):
        return training.with_backward(device, case, fold._replace(dtype=dtype), shape, axis)
    return case


def _shape(random: Random, size: float) -> Shape:
    """Split about this many elements among up to four axes. Some are powers of two."""
    weights = [random.expovariate(1) for _ in range(random.randint(1, 4))]
    sides = [size ** (weight / sum(weights)) for weight in weights]
    sides = [2 ** round(log2(side)) if random.random() < 0.4 else round(side) for side in sides]
    return tuple(map(int, sides))

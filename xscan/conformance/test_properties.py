"""Seeded random combinations of shape, axis, strides, type and options."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from xscan.conformance import samples
from xscan.conformance.checks import check, check_order, check_recurrence
from xscan.conformance.layers import SSD
from xscan.conformance.layouts import DENSE, Layout, Placed

MOST_ELEMENTS = 1 << 17


def seeded(examples):
    """Return settings for the same examples at every run. Shrinking would compile for minutes."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def around_powers(highest):
    """Return the lengths at and beside each power of two, and three times each."""
    tiles = [factor << power for power in range(highest) for factor in (2, 3)]
    return sorted({tile + step for tile in tiles for step in (-1, 0, 1) if tile <= 1 << highest})


@st.composite
def lines(draw, highest=16):
    """Draw a shape and an axis."""
    length = draw(st.sampled_from(around_powers(highest)))
    shape = []
    for size in draw(st.lists(st.sampled_from([1, 2, 3, 4, 7, 32, 33, 130]), max_size=3)):
        if length * size * np.prod(shape) <= MOST_ELEMENTS:
            shape.append(size)
    axis = draw(st.integers(0, len(shape)))
    return (*shape[:axis], length, *shape[axis:]), axis


def layouts(rank):
    def each(*choices):
        return st.tuples(*[st.sampled_from(choices)] * rank)

    order = st.permutations(range(rank)).map(tuple)
    return st.just(DENSE) | st.builds(Layout, each(1, 1, -1, 2), each(0, 0, 1), order)


def placed(data, values):
    return Placed(values, data.draw(layouts(values.ndim)))


@pytest.mark.parametrize(
    "others", [((), ()), ((5,), ()), ((), (3,))], ids=["row", "rows", "columns"]
)
def test_every_tile_boundary(target, others):
    before, after = others
    for length in around_powers(16 if before or after else 18):
        maps = samples.maps((*before, length, *after))
        check_order(target, "associative_scan", maps, axis=len(before))
        check_order(target, "associative_reduce", maps, axis=len(before))
        check(target, "cumulative_sum", samples.values(maps[0].shape), axis=len(before))


@seeded(40)
@given(line=lines(), direction=st.sampled_from(list(samples.DIRECTIONS)), data=st.data())
def test_sums(target, line, direction, data):
    shape, axis = line
    x = placed(data, samples.values(shape))
    check(target, "cumulative_sum", x, axis=axis, **samples.DIRECTIONS[direction])


@seeded(12)
@given(
    line=lines(13),
    options=st.fixed_dictionaries(dict.fromkeys(["exclusive", "reverse"], st.booleans())),
    data=st.data(),
)
def test_order(target, line, options, data):
    shape, axis = line
    if data.draw(st.booleans()):
        options["initial"] = samples.maps(shape[:axis] + shape[axis + 1 :], seed=5)
    if data.draw(st.booleans()):
        options["segment_ids"] = placed(data, samples.segments(shape, axis, mean=100))
    maps = tuple(placed(data, member) for member in samples.maps(shape))
    check_order(target, "associative_scan", maps, axis=axis, **options)


@seeded(20)
@given(line=lines(), keepdims=st.booleans(), data=st.data())
def test_reductions(target, line, keepdims, data):
    shape, axis = line
    axes = tuple({axis} | data.draw(st.sets(st.integers(0, len(shape) - 1))))
    check(target, "sum", placed(data, samples.values(shape)), axis=axes, keepdims=keepdims)
    maps = tuple(placed(data, member) for member in samples.maps(shape))
    check_order(target, "associative_reduce", maps, axis=axes, keepdims=keepdims)


@seeded(15)
@given(line=lines(), function=st.sampled_from(samples.SCANS + samples.REDUCTIONS), data=st.data())
def test_any_function_and_type(target, line, function, data):
    shape, axis = line
    dtype = data.draw(st.sampled_from([d for d in samples.REALS if d in target.traits.dtypes]))
    check(target, function, placed(data, samples.suited(function, shape, dtype)), axis=axis)


@seeded(8)
@given(line=lines(13), reverse=st.booleans(), data=st.data())
def test_recurrences(target, line, reverse, data):
    shape, axis = line
    a = samples.decays(tuple(data.draw(st.sampled_from([size, 1])) for size in shape))
    b = samples.values(shape)
    check_recurrence(target, placed(data, a), placed(data, b), axis=axis, reverse=reverse)


@seeded(8)
@given(
    sizes=st.fixed_dictionaries(
        {
            "b": st.integers(1, 3),
            "L": st.sampled_from(around_powers(9)[3:]),
            "H": st.sampled_from([2, 6]),
            "P": st.sampled_from([8, 32, 40, 64, 128]),
            "G": st.sampled_from([1, 2]),
            "N": st.sampled_from([16, 20, 64, 128]),
        }
    ),
    extras=st.sets(st.sampled_from(SSD.everything.split())),
    data=st.data(),
)
def test_ssd(target, sizes, extras, data):
    dtype = data.draw(st.sampled_from([d for d in samples.FLOATS if d in target.traits.dtypes]))
    arguments = SSD.sample(**sizes, dtype=dtype, extras=" ".join(extras))
    if sizes["b"] == 1:
        cuts = sorted(data.draw(st.lists(st.integers(0, sizes["L"]), max_size=4)))
        arguments |= {"cu_seqlens": [0, *cuts, sizes["L"]], "initial_state": None}
    SSD.check(target, arguments | {name: placed(data, arguments[name]) for name in "xBC"})

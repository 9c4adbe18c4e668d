"""The tiled layers' schedules, and a GPU's kernels on whatever device is here."""

import itertools

import pytest

import xscan
from tests.opencl import layer_cases
from tests.opencl.fold_cases import H100, pretending
from tests.opencl.test_opencl_ssd import LIMITS
from xscan.conformance.layers import DELTA_RULE, SELECTIVE_SCAN
from xscan_opencl import backend
from xscan_opencl.layers import causal_conv, delta_rule, selective_scan, state
from xscan_opencl.layers.tile import Shape

CONFORMING = [
    limits._replace(group_size=items, local_bytes=max(limits.local_bytes, 32 << 10))
    for limits in LIMITS
    for items in (1, 3, limits.group_size)
]


@pytest.mark.parametrize("planner", [delta_rule, selective_scan])
def test_states_fit_the_device(planner):
    sizes = (0, 1, 24, 129, 256, 1000, state.LARGEST)
    for limits, size, itemsize, length in itertools.product(CONFORMING, sizes, (4, 8), (1, 99)):
        policy = planner.POLICIES[limits.cpu, itemsize]
        tiling = state.fit(Shape(length, 2, 3, 100, size), policy, itemsize, limits)
        assert tiling.items(limits) <= limits.group_size
        assert state.local_bytes(tiling, itemsize) <= limits.local_bytes
        assert tiling.splits * tiling.rows >= size
        assert tiling.channels % 4 == tiling.rows % 4 == 0


def test_convolutions_fit_the_device():
    for limits, itemsize, length, by_time in itertools.product(CONFORMING, (4, 8), (1, 99), (0, 1)):
        tiling = causal_conv.fit(Shape(length, 2, 1, 100, 3), itemsize, limits, by_time=by_time)
        assert 0 < tiling.items(limits) <= limits.group_size
        assert causal_conv.local_bytes(tiling, itemsize) <= limits.local_bytes
        assert tiling.tokens == tiling.splits * tiling.rows > 0


@pytest.mark.parametrize(("heads", "width"), [(16, 1), (32, 1), (64, 2), (128, 4)])
def test_few_heads_are_spread_over_more_items(heads, width):
    shape = Shape(2048, 1, heads, 128, 128)
    assert state.fit(shape, delta_rule.POLICIES[False, 4], 4, H100).width == width


@pytest.mark.parametrize("layer", layer_cases.LAYERS, ids=repr)
def test_real_heads_on_a_gpus_schedule(layer):
    arguments = layer.full(2, 70, dtype="float16", **layer.real_heads)
    with pretending(H100._replace(compute_units=1)) as queue:
        layer.assert_right(layer_cases.run(queue, layer, arguments), arguments)


@pytest.mark.parametrize(("layer", "axis"), [(DELTA_RULE, "K"), (SELECTIVE_SCAN, "N")], ids=str)
def test_a_larger_state_goes_by_way_of_the_host(layer, axis):
    arguments = layer.sample(
        1, 2, **layer_cases.RAGGED_SIZES[layer.name] | {axis: state.LARGEST + 1}
    )
    operands, _ = layer.positional({name: backend.asarray(x) for name, x in arguments.items()})
    function = getattr(xscan, layer.name)
    assert "on the host" in xscan.explain(function, *operands).schedule
    layer.assert_right([backend.to_numpy(x) for x in function(*operands)], arguments)

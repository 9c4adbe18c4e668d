"""An array's type picks the backend, and the backend keeps to the protocol."""

import numpy as np
import pytest

import xscan
from xscan.conformance import samples
from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import EVERY_LAYER
from xscan.conformance.target import same_bits
from xscan.contract import PROTOCOL_VERSION


def test_the_backend_describes_itself(target):
    assert target.backend.protocol == PROTOCOL_VERSION
    assert target.backend.devices()
    assert target.backend.versions()
    assert not target.backend.owns(object())


@pytest.mark.parametrize("dtype", samples.REALS + samples.COMPLEX)
def test_asarray_keeps_every_bit(target, dtype):
    target.needs(dtype)
    for shape in [(), (0, 3), (2, 3)]:
        host = samples.values(shape, dtype).T
        x = target.call("asarray", host, backend=target.name)
        assert target.call("backend_of", x) == target.name
        assert same_bits(target.get(x), host)
        assert same_bits(xscan.asarray(x, backend="numpy"), host)


def test_asarray_takes_lists_and_leaves_its_own_arrays(target):
    x = target.call("asarray", [[1, 2], [3, 4]], backend=target.name)
    assert target.get(x).tolist() == [[1, 2], [3, 4]]
    assert target.call("asarray", x, backend=target.name) is x


@pytest.mark.parametrize("function", ["cumulative_sum", "sum"])
def test_a_result_is_of_the_inputs_type_and_device(target, function):
    x = target.put(samples.values((6,)))
    y = target.call(function, x)
    assert type(y) is type(x)
    assert target.backend.describe(y).device == target.backend.describe(x).device


def test_lists_memory_maps_and_host_objects_give_numpy_arrays(target, tmp_path):
    if target.name != "numpy":
        pytest.skip("they go to the numpy backend")

    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.int64([1, 2, 3])

    np.save(tmp_path / "x.npy", np.int64([1, 2, 3]))
    for x in ([1, 2, 3], Column(), np.load(tmp_path / "x.npy", mmap_mode="r")):
        assert target.call("backend_of", x) == "numpy"
        assert_equal(target.get(target.call("cumulative_sum", x)), [1, 3, 6], "int64")


def test_explain_runs_nothing(target):
    target.needs_mutable()
    x = target.put(np.float32([1, 2, 3]))
    how = target.explain("cumulative_sum", x, out=x)
    assert_equal(target.get(x), [1, 2, 3], "float32")
    assert how.backend == target.name
    assert how.source
    assert all(word in str(how) for word in (target.name, "schedule", "scratch"))


def test_explain_counts_a_copy(target):
    target.needs_compiled()
    target.needs_mutable()
    x = target.put(samples.values((100,)))
    assert target.explain("cumulative_sum", x[:-1], out=x[1:]).copies == 1


@EVERY_LAYER
def test_explain_covers_layers(target, layer):
    operands, _ = layer.positional(target.put(layer.sample()))
    how = target.explain(layer.name, *operands)
    assert how.backend in (target.name, "portable")  # A backend need not have kernels for a layer.
    assert how.source

"""`asarray` with `like` and `dtype`."""

import numpy as np
import pytest

from xscan.conformance import libraries, samples
from xscan.conformance.checks import assert_equal

HOST = samples.values((3, 4))


@pytest.mark.parametrize("host", [HOST, HOST.T[::-1], HOST.astype(">f4"), HOST[:0], HOST[0, 0]])
def test_like_gives_the_library_and_keeps_the_dtype(target, host):
    x = target.call("asarray", host, like=target.put(np.int8([1])))
    for back in (target.get(x), target.call("asarray", x, like=HOST)):
        assert back.dtype.name == "float32"
        assert_equal(back.astype("f"), host, "float32")


def test_an_array_that_is_there_stays(target):
    x = target.put(HOST)
    assert target.call("asarray", x) is x
    assert target.call("asarray", x, like=target.put(HOST), dtype=x.dtype) is x


def test_dtype_casts_from_anywhere(target):
    x = target.put(HOST)
    for source in (HOST, HOST.tolist(), x):
        for where in ({"like": x}, {"backend": target.name}):
            y = target.call("asarray", source, dtype=np.int16, **where)
            assert_equal(target.get(y), HOST.astype(np.int16))


def test_python_numbers_take_the_default_types(target):
    y = target.call("asarray", [0.5, 2], like=target.put(HOST))
    assert_equal(target.get(y), [0.5, 2], target.traits.default_float)


def test_like_gives_the_queue(target):
    x = target.put(HOST)
    with libraries.another_stream(x) as device:
        other = target.call("asarray", HOST, backend=target.name, device=device)
        for moved in (target.call("asarray", source, like=other) for source in (HOST, x)):
            assert getattr(moved, "queue", None) == getattr(other, "queue", None)
            assert_equal(target.get(target.call("map", np.add, moved, other)), 2 * HOST)


def test_like_goes_with_neither_backend_nor_device(target):
    with pytest.raises(ValueError, match="like"):
        target.call("asarray", HOST, like=HOST, backend=target.name)


def test_mixing_libraries_names_the_cure(target):
    if target.name == "numpy":
        pytest.skip("the other library is NumPy")
    with pytest.raises(TypeError, match=r"xscan\.asarray\(.*like="):
        target.call("map", np.add, target.put(HOST), HOST)

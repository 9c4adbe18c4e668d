"""JAX's arrays and transforms, on each device that it has."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import xscan
from tests.interop.cases import BY_NAME, CASES, REPRESENTATIVE, inner, layer, like, normal

jax = pytest.importorskip("jax")
jnp = jax.numpy
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

some_cases = pytest.mark.parametrize("case", REPRESENTATIVE, ids=lambda case: case.name)


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def platform(request):
    try:
        (device, *_) = jax.devices(request.param)
    except RuntimeError:
        pytest.skip("needs a GPU")
    with jax.default_device(device), enable_x64(True):
        yield request.param


def host(arrays):
    return [np.asarray(x) for x in arrays]


def assert_close(found, expected, tolerance=1e-11):
    for got, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients_under_jit(case):
    expected = case(*case.floats.values())
    weights, directions = like(expected, 20), like(case.floats.values(), 10)

    @jax.jit
    def both(*operands):
        results, pullback = jax.vjp(case.bind(jnp.asarray), *operands)
        return results, pullback(tuple(map(jnp.asarray, weights)))

    results, gradients = both(*case.operands(jnp.asarray))
    assert_close(results, expected)
    slope = inner(weights, case.slope(directions))
    assert inner(host(gradients), directions) == pytest.approx(slope, rel=1e-6, abs=1e-8)


@some_cases
def test_forward_mode(case):
    directions = like(case.floats.values(), 10)
    jvp = jax.jit(partial(jax.jvp, case.bind(jnp.asarray)))
    _, tangents = jvp(case.operands(jnp.asarray), tuple(directions))
    assert_close(tangents, case.slope(directions), 1e-6)


@some_cases
def test_vmap_of_grad_equals_a_loop(case):
    function, (first, *others) = case.bind(jnp.asarray), case.operands(jnp.asarray)
    everything = tuple(range(len(case.floats)))
    step = jax.value_and_grad(lambda *x: sum(jnp.sin(y).sum() for y in function(*x)), everything)
    mapped = jax.jit(jax.vmap(step, (-1, *[None] * len(others))))
    found = mapped(np.stack([first, 0.5 * first], -1), *others)
    assert_close(
        jax.tree.map(lambda y: np.asarray(y)[1], found), jax.jit(step)(0.5 * first, *others)
    )


@pytest.mark.parametrize(
    "name", ["cumulative_prod-zeros", "linear_recurrence-broadcast", "ssd-log_decay"]
)
def test_second_derivatives(name):
    function, operands = BY_NAME[name].bind(jnp.asarray), BY_NAME[name].operands(jnp.asarray)

    def loss(scale):
        scaled = (x * scale for x in operands[:4])
        return sum(jnp.sin(y).sum() for y in function(*scaled, *operands[4:]))

    slope = jax.jit(jax.grad(loss))
    expected = (slope(0.9 + 1e-6) - slope(0.9 - 1e-6)) / 2e-6
    for outer, first in ((jax.jacfwd, jax.grad), (jax.grad, jax.grad), (jax.grad, jax.jacfwd)):
        assert_close(jax.jit(outer(first(loss)))(0.9), expected, 1e-5)


def test_eager_calls_run_the_kernels(platform):
    x = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    y = xscan.cumulative_sum(x, axis=1, initial=1.0)
    assert (y.dtype, y.devices(), y.tolist()) == (x.dtype, x.devices(), [[1, 2, 4], [4, 8, 13]])
    assert xscan.linear_recurrence(0.5, x, axis=0).dtype == x.dtype
    backend = {"cpu": "numpy"}.get(platform, platform)
    assert xscan.backend_of(x) == xscan.explain(xscan.sum, x).backend == backend
    assert "callback" in jax.jit(xscan.sum).lower(x).as_text()
    assert jax.grad(xscan.logsumexp)(jnp.full(2, -jnp.inf)).tolist() == [0, 0]
    assert jax.grad(lambda x: x[xscan.argmax(x)])(jnp.array([1.0, 3.0])).tolist() == [0, 1]
    with jax.disable_jit():
        assert xscan.max(x > 2).item() is True
    assert xscan.sum(x[:0], axis=0).tolist() == [0, 0, 0]
    assert xscan.cumulative_sum(x[:0], axis=1).shape == (0, 3)


def test_a_users_operator_follows_its_closure():
    x = jnp.array([1.0, 2.0])
    for weight in (0.5, 2.0):
        total = xscan.associative_reduce(lambda a, b, w=weight: a + b + w * a * b, x)
        assert total.item() == 3 + 2 * weight


def test_a_python_number_stays_weak_under_a_transform():
    b = jnp.ones(3, jnp.bfloat16)
    h = jax.jit(xscan.linear_recurrence)(0.5, b)
    assert (h.dtype, h.tolist()) == (b.dtype, [1, 1.5, 1.75])
    assert jax.grad(lambda a: xscan.linear_recurrence(a, b)[-1])(0.5).item() == 2


def test_subnormals_are_kept_though_xla_flushes_them():
    x = jnp.asarray(np.ones(4, np.int32).view(np.float32))
    assert np.asarray(xscan.cumulative_sum(x)).view(np.int32).tolist() == [1, 2, 3, 4]


def test_the_x64_flag_is_part_of_the_plan():
    x = jnp.ones(3, jnp.int8)
    assert (xscan.sum(x).dtype, xscan.logsumexp(x).dtype) == (jnp.int64, jnp.float64)
    with enable_x64(False):
        assert (xscan.sum(x).dtype, xscan.logsumexp(x).dtype) == (jnp.int32, jnp.float32)
        with pytest.raises(TypeError, match="float64"):
            xscan.sum(x, dtype="float64")


def test_inside_scan_and_checkpoint():
    x = jnp.asarray(normal(3, 5))

    def loss(scan, x):
        body = jax.checkpoint(lambda carry, row: (jnp.sin(scan(carry + row)), None))
        return jax.lax.scan(body, jnp.zeros(5), x)[0].sum()

    found, expected = (jax.grad(partial(loss, f))(x) for f in (xscan.cumulative_sum, jnp.cumsum))
    assert_close(found, expected)


def test_a_bfloat16_layer_of_model_size_in_32_bit_mode():
    floats = layer(batch=1, length=300, size=64, groups=1, state=128, rows=2)

    def loss(floats):
        y, state = xscan.ssd(**floats, dt_softplus=True, cu_seqlens=[0, 100, 300])
        return (y.astype(state.dtype) ** 2).sum() + state.sum()

    with enable_x64(False):
        narrow = {name: jnp.asarray(x, jnp.bfloat16) for name, x in floats.items()}
        found = jax.jit(jax.grad(loss))(narrow)
    expected = jax.jit(jax.grad(loss))({name: np.asarray(x, float) for name, x in narrow.items()})
    for name, exact in expected.items():
        assert found[name].dtype == jnp.bfloat16
        error = np.linalg.norm(np.asarray(found[name], float) - np.asarray(exact))
        assert error < 2e-2 * np.linalg.norm(exact), name


def test_what_cannot_be_run_is_named(platform):
    x = jnp.ones(2)
    with pytest.raises(TypeError, match="immutable"):
        xscan.cumulative_sum(x, out=x)
    with pytest.raises(TypeError, match=r"jax\.Array and numpy\.ndarray"):
        xscan.linear_recurrence(x, np.ones(2))
    if platform == "cuda":
        here, there = (jax.device_put(x, jax.devices(name)[0]) for name in ("cuda", "cpu"))
        with pytest.raises(TypeError, match=r"cuda:0 and jax\.Array on .*(cpu|CPU)"):
            xscan.linear_recurrence(here, there)
        return
    floats = {name: jnp.asarray(value) for name, value in layer(batch=1, rows=2).items()}
    packed = jax.jit(lambda offsets: xscan.ssd(**floats, cu_seqlens=offsets).y)
    with pytest.raises(Exception, match="must rise from 0"):
        packed(jnp.array([0, 4, 900])).block_until_ready()


def test_sharded_arrays(platform):
    if platform != "cpu":
        pytest.skip("two devices are made up on the CPU")
    script = """
import jax, jax.numpy as jnp, xscan
mesh, rows = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Explicit,)), jax.P("i")
jax.sharding.set_mesh(mesh)
b = jax.device_put(jnp.array([[1.0, 1, 1], [2, 2, 2]]), rows)
whole = lambda a, b: xscan.linear_recurrence(a, b, axis=1)
for f in (whole, jax.shard_map(whole, in_specs=(jax.P(), rows), out_specs=rows)):
    da, db = jax.jit(jax.grad(lambda a, b: f(a, b).sum(), (0, 1)))(1.0, b)
    assert (da.item(), db.tolist()) == (12, [[3, 2, 1]] * 2)
    tangent = jax.jit(lambda a, b: jax.jvp(lambda a: f(a, b), (a,), (a,))[1])(1.0, b)
    assert tangent.tolist() == [[0, 1, 3], [0, 2, 6]]
"""
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=os.environ | flags, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_other_platforms_get_plain_operations():
    from jax import export

    program = export.export(jax.jit(xscan.cumulative_sum), platforms=["tpu"])(jnp.ones(8))
    assert "custom_call" not in program.mlir_module()
    assert "stablehlo.add" in program.mlir_module()

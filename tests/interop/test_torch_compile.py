"""torch.compile, torch.export and the operators under them."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import xscan
from tests.interop.cases import BY_NAME, ONE_FOR_EACH, REPRESENTATIVE, layer, normal

torch = pytest.importorskip("torch")

SOME = list({case.name: case for case in ONE_FOR_EACH + REPRESENTATIVE}.values())


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(function, **options):
    """Compile without generating code, which is Inductor's slow part and sees no xscan."""
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager", **options})


def with_gradients(function, operands):
    results = function(*operands)
    return results, torch.autograd.grad(sum(y.sin().sum() for y in results), operands)


@pytest.mark.parametrize("case", SOME, ids=lambda case: case.name)
def test_a_whole_graph_gives_eager_results_and_gradients(case, put):
    function, operands = case.bind(put), case.operands(partial(put, requires_grad=True))
    expected = with_gradients(function, operands)
    torch.testing.assert_close(with_gradients(compiled(function), operands), expected)


def test_one_graph_serves_every_length(put):
    from torch._dynamo.testing import CompileCounterWithBackend

    def model(x, dt, A, B):
        y, state = xscan.ssd(x, dt, A, B, B, dt_softplus=True)
        h = xscan.linear_recurrence(0.5, y, axis=1)
        return xscan.cumulative_logsumexp(h, axis=1, include_initial=True, initial=0.0), xscan.max(
            state, axis=(1, 2)
        )

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(model, backend=counter, dynamic=True)
    for length in (7, 11, 70):
        floats = layer(length=length)
        operands = [put(floats[name], requires_grad=True) for name in ("x", "dt", "A", "B")]
        expected = with_gradients(model, operands)
        torch.testing.assert_close(with_gradients(function, operands), expected)
    assert counter.frame_count == 1


def test_the_first_call_of_a_process_may_be_inside_a_compiled_function(device):
    backend = "inductor" if device == "cuda" else "aot_eager"
    script = f"""
import torch, xscan
@torch.compile(fullgraph=True, backend="{backend}")
def model(x):
    return xscan.cumulative_sum(x.T, axis=0, dtype=torch.float64), xscan.argmax(x)
x = torch.ones(2, 3, device="{device}", requires_grad=True)
y, position = model(x)
y.backward(torch.ones_like(y))
print(y.tolist(), y.dtype, int(position), x.grad.tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == (
        "[[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]] torch.float64 0 [[3.0, 2.0, 1.0], [3.0, 2.0, 1.0]]"
    ), done.stderr


@pytest.mark.skipif(torch.__version__ < "2.7", reason="Dynamo cannot compare with a number")
def test_a_users_operator_follows_its_closure(put):
    x, weight = put(normal(6)), 0.0

    def combine(a, b):
        return xscan.math.where(a > -100, a + b + weight * a * b, 0)

    def model(x):
        return xscan.associative_scan(combine, x), xscan.associative_reduce(np.maximum, x)

    function = compiled(model)
    for weight in (0.5, 0.25, 2.0):  # noqa: B007
        torch.testing.assert_close(function(x), model(x))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_transforms_inside_a_compiled_function(put, backend):
    forward_ad = torch.autograd.forward_ad

    def dual(x):
        with forward_ad.dual_level():
            y = xscan.cumulative_prod(forward_ad.make_dual(x, torch.ones_like(x)))
            return forward_ad.unpack_dual(xscan.associative_scan(lambda a, b: a + b, y)).tangent

    def jvp(x):
        return torch.func.jvp(xscan.cumulative_prod, (x,), (torch.ones_like(x),))[1]

    def rows(x):
        return torch.vmap(torch.func.grad(xscan.prod))(x[None])[0]

    for function, expected in ((dual, [1, 6, 32]), (jvp, [1, 5, 26]), (rows, [12, 8, 6])):
        assert compiled(function, backend=backend)(put([2.0, 3.0, 4.0])).tolist() == expected


def test_scalars_that_change_are_not_frozen(put):
    x = put(normal(6))

    def model(x, factor):
        return xscan.linear_recurrence(factor, x, initial=factor)

    function = compiled(model)
    for factor in (0.5, 0.25, 2.0):
        torch.testing.assert_close(function(x, factor), model(x, factor))


def test_writes_in_place(put):
    floats = {name: put(value) for name, value in BY_NAME["ssd_step"].floats.items()}
    pool = floats.pop("state").repeat(2, 1, 1, 1)

    def model(pool, out):
        y, state = xscan.ssd_step(**floats, state=pool, inplace=True, state_indices=[3, -1])
        return xscan.cumulative_sum(y, axis=1, out=out), state

    eager, written = [(pool.clone(), torch.zeros_like(floats["x"])) for _ in range(2)]
    model(*eager)
    y, state = compiled(model)(*written)
    torch.testing.assert_close(written, eager)
    assert y is written[1]
    assert state is written[0]
    assert not torch.equal(state, pool)


def test_offsets_on_the_host_are_checked_when_the_graph_runs():
    floats = {name: torch.tensor(value) for name, value in layer(batch=1, rows=2).items()}
    function = compiled(lambda offsets: xscan.ssd(**floats, cu_seqlens=offsets))
    function(torch.tensor([0, 4, 9]))
    with pytest.raises(ValueError, match="cu_seqlens"):
        function(torch.tensor([0, 4, 900]))


def test_export_keeps_a_differentiable_operator(put):
    class Model(torch.nn.Module):
        def forward(self, x):
            return (xscan.cumulative_prod(x, reverse=True),)

    program = torch.export.export(Model(), (put(normal(5)),))
    assert "xscan.call.default](args = (cumulative_prod " in str(program.graph)
    x = [put(normal(5, seed=1), requires_grad=True)]
    torch.testing.assert_close(with_gradients(program.module(), x), with_gradients(Model(), x))


def test_opcheck_passes_on_every_operator(put):
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = {}

    class Collect(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments, options=None):
            if operator.namespace == "xscan":
                seen.setdefault((operator, arguments[0].split()[0]), arguments)
            return operator(*arguments, **options or {})

    with Collect():
        for name in (
            "cumulative_prod",
            "linear_recurrence",
            "segsum",
            "max-two-axes",
            "ssd-packed",
            "ssd_step",
        ):
            case = BY_NAME[name]
            with_gradients(case.bind(put), case.operands(partial(put, requires_grad=True)))
        xscan.ssd_step(**{name: put(x) for name, x in case.floats.items()}, inplace=True)
    assert {"ssd_whole_backward", "segsum", "max", "ssd_step"} <= {name for _, name in seen}
    assert len({operator for operator, _ in seen}) == 2
    for (operator, name), (call, operands, *rest) in seen.items():
        # The backward pass is differentiated only in eager mode.
        smooth = not rest and name != "ssd_whole_backward"
        leaves = [
            x if x is None else x.detach().requires_grad_(smooth and x.is_floating_point())
            for x in operands
        ]
        assert set(torch.library.opcheck(operator, (call, leaves, *rest)).values()) == {"SUCCESS"}

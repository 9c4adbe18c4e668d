"""Problems and gradient checks for any layer whose backward pass is declared whole."""

import numpy as np

from xscan.conformance.checks import relative_error
from xscan.conformance.layers import BOUNDS
from xscan.conformance.layouts import on_host
from xscan.conformance.target import same_bits
from xscan.contract import Spec, Traits
from xscan.contract.strided import dense
from xscan.frontend.function import REGISTRY


def array(dtype, *shape, order=()):
    return dense(Spec(shape, dtype, 0), order)


def problem(name, options, **operands):
    """State a call of a layer, its step or its backward pass."""
    function, options = REGISTRY[name], options if "dy" in operands else (options, False)
    stated = function.state(Traits("cuda"), tuple(map(operands.get, function.operands)), options)
    return stated.changed(results=tuple(map(dense, stated.results)))


def check_gradients(cuda, layer, arguments, options):
    """Require gradients that repeat, and are the CPU's in float64."""
    function = REGISTRY[f"{layer.name}_backward"]
    host = {name: on_host(x) for name, x in arguments.items() if name in function.operands}
    y = host[layer.narrow[0]]
    rows = len(host["cu_seqlens"]) - 1 if "cu_seqlens" in host else len(y)
    dy = np.random.default_rng(1).standard_normal(y.shape).astype(y.dtype)
    cotangents = {"dy": dy, "dstate": layer.states(host, rows)}

    def run(given):
        return function.run(tuple(map(given.get, function.operands)), options)

    host, on_device = cotangents | host, cuda.put(cotangents | arguments)
    exact = run({name: x if name == "cu_seqlens" else x.astype("d") for name, x in host.items()})
    for found, again, right in zip(run(on_device), run(on_device), exact, strict=True):
        assert relative_error(cuda.get(found), right) <= BOUNDS[y.dtype.name]
        assert same_bits(cuda.get(found), cuda.get(again))

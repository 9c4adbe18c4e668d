"""No public function escapes the suite."""

from pkgutil import resolve_name

import xscan
from xscan.conformance.catalogue import BUILT_IN, OTHERS
from xscan.conformance.layers import LAYERS

COMPUTE_NOTHING = {"asarray", "available_backends", "backend_of", "explain", "math"}


def test_every_public_function_has_a_reference():
    functions = {name for name in xscan.__all__ if not isinstance(getattr(xscan, name), type)}
    layers = {layer.name + end for layer in LAYERS for end in ("", "_step")}
    assert functions - COMPUTE_NOTHING == BUILT_IN.keys() | OTHERS.keys() | layers
    assert all(callable(resolve_name(f"xscan.conformance.{home}")) for home in OTHERS.values())

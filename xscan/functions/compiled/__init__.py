"""Any operator's scan, reduction or map, as one private function that frameworks can transform.

Users' operators run through it under torch and JAX. Its gradient is made of calls of itself, so
every order of derivative runs compiled kernels, and so do the gradients of the built-in functions.
"""

from xscan.functions.compiled.function import COMPILED, gradients, with_call
from xscan.functions.compiled.passes import Hints
from xscan.functions.compiled.wiring import Index, Layout, Read, Wiring

__all__ = ["COMPILED", "Hints", "Index", "Layout", "Read", "Wiring", "gradients", "with_call"]

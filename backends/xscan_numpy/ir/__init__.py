"""A small writer of LLVM IR: typed scalars and vectors with Python's operators, and control flow.

Kernels spell out their vectors instead of hoping for a vectoriser. LLVM splits a vector that is
wider than the processor's, so the same kernel serves any target.
"""

from xscan_numpy.ir.functions import Function, Module
from xscan_numpy.ir.values import BYTE, FLAG, POINTER, WORD, Type, Value, Variable, mad

__all__ = [
    "BYTE",
    "FLAG",
    "POINTER",
    "WORD",
    "Function",
    "Module",
    "Type",
    "Value",
    "Variable",
    "mad",
]

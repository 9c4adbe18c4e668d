"""A kernel's entry point, which makes its results the same on any thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from xscan.contract.once import built_once
from xscan_numpy import compiler
from xscan_numpy.ir import POINTER, WORD, Function, Module, Type

_DEFAULT_MXCSR = 0x1F80


class Variant(Protocol):
    """All that a kernel's code depends on. It must hash."""

    def write(self, f: Function, /) -> None:
        """Write the body of a `compiler.Kernel`."""


def source(variant: Variant) -> str:
    """Return a kernel's LLVM IR."""
    return "\n".join(_modules(variant))


@built_once(512)  # Each takes a few of the 65,530 mappings that Linux allows.
def compiled(variant: Variant) -> Any:
    """Return a `compiler.Kernel`."""
    return compiler.load(_modules(variant))


def _modules(variant: Variant) -> list[str]:
    f = Function(Module(), (POINTER, WORD, WORD, WORD))
    with _default_float_mode(f):  # No arithmetic can move out of a call.
        f.call("tasks", lambda body, *_: variant.write(body), *f.parameters, inline=False)
    f.close("kernel")
    return [str(f.module), *f.module.libraries.values()]


@contextmanager
def _default_float_mode(f: Function) -> Iterator[None]:
    """Keep subnormals, and round to nearest.

    The mode belongs to a thread, and new threads inherit it. XLA changes it, and so can torch.
    """
    target = compiler.target()
    if target.is_arm:
        theirs = f.external("llvm.aarch64.get.fpcr", WORD)
        f.external("llvm.aarch64.set.fpcr", None, f.word(0))
        yield
        f.external("llvm.aarch64.set.fpcr", None, theirs)
    elif target.triple.startswith("x86"):
        theirs, ours = f.stack(Type("int32")), f.stack(Type("int32"))
        ours.store(f.constant(Type("int32"), _DEFAULT_MXCSR))
        f.external("llvm.x86.sse.stmxcsr", None, theirs)
        f.external("llvm.x86.sse.ldmxcsr", None, ours)
        yield
        f.external("llvm.x86.sse.ldmxcsr", None, theirs)
    else:
        yield

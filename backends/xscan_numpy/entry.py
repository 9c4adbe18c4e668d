"""A kernel's entry point, which makes its results the same on any thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xscan_numpy import compiler
from xscan_numpy.ir import POINTER, WORD, Function, Module, Type, Value

_DEFAULT_MXCSR = 0x1F80


def kernel_source(write: Callable[[Function], None]) -> str:
    """Return the IR of a `compiler.Kernel`, whose body is written by a function."""

    def body(f: Function, *_: Value) -> list[Value]:
        write(f)
        return []

    f = Function(Module(), (POINTER, WORD, WORD, WORD))
    with _default_float_mode(f):
        f.call("tasks", body, *f.parameters, inline=False)  # No arithmetic can move out of a call.
    f.close("kernel")
    return str(f.module)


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

"""From LLVM IR to machine code, by way of the disk cache.

llvmlite takes one lock for every call, its destructors included. So LLVM is entered only where a
fork waits, and never by a call whose kernels are loaded already.
"""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeAlias

from xscan.contract import cache
from xscan.contract.once import built_once, delaying_fork

Kernel: TypeAlias = Callable[[bytes, int, int, int], None]
"""`kernel(arguments, start, stop, worker)` does the tasks from `start` to before `stop`.

The arguments are packed 64-bit words. The call releases the GIL.
"""

CACHE_LINE = 64
PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

# Kernels arrive vectorised and unrolled as they should be, so only these cheap passes run.
_PASSES = (
    "always_inliner",
    "sroa",
    "instruction_combine",
    "simplify_cfg",
    "global_dead_code_eliminate",
)

_unused: SimpleQueue[tuple[Any, list[bytes]]] = SimpleQueue()
"""Engines whose functions nothing refers to any more. The next load frees them."""


class Target(NamedTuple):
    """The processor that code is compiled for."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        """Return whether the processor has a feature, by LLVM's name for it."""
        return f",+{feature}," in f",{self.features},"

    @property
    def is_arm(self) -> bool:
        """Whether it is a 64-bit ARM, all of which have FMA, rounding and float16 conversions."""
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


@functools.cache
@delaying_fork()
def target() -> Target:
    """Describe this processor, or the one in `_XSCAN_CPU`, such as `neoverse-n1,+neon`."""
    llvm = _llvm()
    cpu, _, features = os.environ.get("_XSCAN_CPU", "").partition(",")
    if not cpu:
        cpu = llvm.get_host_cpu_name()
        with contextlib.suppress(RuntimeError):
            features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu, features)


def load(sources: Sequence[str], name: str = "kernel", prototype: Any = PROTOTYPE) -> Any:
    """Compile and link modules, and return a function. The code lives as long as that does."""
    with delaying_fork():
        llvm = _llvm()
        with contextlib.suppress(Empty):
            while True:
                _unused.get_nowait()[0].close()
        objects = [_cached_object(source, target()) for source in sources]
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        for code in objects:
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        function = prototype(engine.get_function_address(name))
    weakref.finalize(function, _unused.put, (engine, objects))  # LLVM reads them where they lie.
    return function


@built_once(8)
def _cached_object(source: str, target: Target) -> bytes:
    key = f"{_llvm().llvm_version_info} {target} {_PASSES} {source}"
    return cache.cached("o", key, lambda: object_code(source))


def object_code(source: str) -> bytes:
    """Compile a module of LLVM IR to an object file."""
    llvm = _llvm()
    with (
        _machine() as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder,
    ):
        module.triple, module.data_layout = target().triple, str(machine.target_data)
        module.verify()
        _pass_manager().run(module, builder)
        return bytes(machine.emit_object(module))


@built_once(1)
def _pass_manager() -> Any:
    """Return the only one, since llvmlite never frees any."""
    manager = _llvm().create_new_module_pass_manager()
    for name in _PASSES:
        getattr(manager, f"add_{name}_pass")()
    return manager


def _machine() -> Any:
    """Return a new target machine: an engine takes ownership of the one that it is given."""
    triple, cpu, features = target()
    architecture = _llvm().Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(architecture.name[:3], "default")
    return architecture.create_target_machine(
        cpu=cpu, features=features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )


@built_once(1)
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding

"""From LLVM IR to machine code, by way of the disk cache.

The compiler is Numba's own LLVM, reached through llvmlite. Numba's front end is passed by: it
takes longer to import than a kernel takes to compile, and cannot promise to vectorise.
"""

import ctypes
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from xscan.contract import cache

Kernel: TypeAlias = Callable[[bytes, int, int, int], None]
"""`kernel(arguments, start, stop, worker)` does the tasks from `start` to before `stop`.

The arguments are packed 64-bit words. The call releases the GIL.
"""

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

# Kernels arrive vectorised and unrolled as they should be, so only these cheap passes run.
_PASSES = (
    "always_inliner",
    "sroa",
    "instruction_combine",
    "simplify_cfg",
    "global_dead_code_eliminate",
)

_lock = threading.RLock()
_engines: dict[bytes, tuple[Any, bytes]] = {}
"""By the digest of their key. An engine owns its machine code, so none is ever dropped."""

if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's compile.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Target(NamedTuple):
    """The processor that code is compiled for."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        """Return whether the processor has a feature, by LLVM's name for it."""
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


@functools.cache
def target() -> Target:
    """Describe this machine's processor, or the one that Numba's own variables name instead."""
    with _lock:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        cpu = os.environ.get("NUMBA_CPU_NAME")
        return Target(
            llvm.get_process_triple(),
            cpu or llvm.get_host_cpu_name(),
            os.environ.get("NUMBA_CPU_FEATURES", "" if cpu == "generic" else features),
        )


def from_ir(source: str) -> Kernel:
    """Compile a module that defines `void @kernel(ptr, i64, i64, i64)`."""
    return _KERNEL(address_in(source, "kernel"))


def address_in(source: str, name: str) -> int:
    """Compile a module of LLVM IR, and return the address of one of its functions."""
    with _lock:
        llvm = _llvm()
        key = f"{llvm.llvm_version_info} {target()} {_PASSES} {source}"
        digest = hashlib.sha256(key.encode()).digest()
        if digest not in _engines:
            code = cache.cached("o", key, lambda: object_code(source))
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[digest] = engine, code  # LLVM reads the object file where it lies.
        return int(_engines[digest][0].get_function_address(name))


def object_code(source: str) -> bytes:
    """Compile a module of LLVM IR to an object file."""
    llvm, machine = _llvm(), _machine()
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target().triple, str(machine.target_data)
    module.verify()
    manager = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _machine() -> Any:
    """Return a new target machine: an engine takes ownership of the one that it is given."""
    triple, cpu, features = target()
    architecture = _llvm().Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(architecture.name[:3], "default")
    return architecture.create_target_machine(
        cpu=cpu, features=features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True
    )


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding

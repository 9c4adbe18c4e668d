"""From LLVM IR or a Numba function to machine code, by way of the disk cache.

What is cached is the object file, so a process that finds its kernels there never imports Numba.
"""

import ctypes
import functools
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
_engines: dict[str, tuple[Any, bytes]] = {}
"""By key. An engine owns its machine code, so none is ever dropped."""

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
    return _address(source, name, lambda: _optimised(source))


def from_numba(key: str, define: Callable[[], Callable[..., None]], **options: Any) -> Kernel:
    """Compile a Python function with Numba.

    Args:
        key: All that the code depends on: the text of its source files, and what it closes over.
        define: Returns the plain function `(arguments, start, stop, worker)`, whose first
            parameter is a pointer to int64. It is called only if the cache has no entry. The
            function may call jitted ones, but it may neither allocate nor raise.
        options: For `numba.cfunc`.
    """

    def translate() -> Any:
        import numba

        word = numba.types.int64
        signature = numba.types.void(numba.types.CPointer(word), word, word, word)
        compiled = numba.cfunc(signature, error_model="numpy", **options)(define())
        module = _llvm().parse_assembly(compiled.inspect_llvm())
        module.get_function(compiled.native_name).name = "kernel"
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name != "kernel" and not symbol.is_declaration:
                symbol.linkage = "internal"
        # What reports exceptions falls away here, if none can be raised.
        _run_passes(module, ("ipsccp", "simplify_cfg", "global_dead_code_eliminate"))
        needs = [f.name for f in module.functions if f.name.startswith(("numba_", "NRT_", "Py"))]
        if needs:
            raise TypeError(f"a kernel may neither allocate nor raise, but this one calls {needs}")
        return module

    from importlib.metadata import version

    return _KERNEL(_address(f"{version('numba')} {options} {key}", "kernel", translate))


def _address(key: str, name: str, translate: Callable[[], Any]) -> int:
    with _lock:
        if key not in _engines:
            llvm = _llvm()
            code = cache.cached(
                "o",
                f"{llvm.llvm_version_info} {target()} {_PASSES} {key}",
                lambda: _machine().emit_object(translate()),
            )
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[key] = engine, code  # LLVM reads the object file where it lies.
        return int(_engines[key][0].get_function_address(name))


def _optimised(source: str) -> Any:
    module = _llvm().parse_assembly(source)
    module.triple = target().triple
    module.data_layout = str(_machine().target_data)
    module.verify()
    _run_passes(module, _PASSES)
    return module


def _run_passes(module: Any, names: tuple[str, ...]) -> None:
    llvm, machine = _llvm(), _machine()
    manager = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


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

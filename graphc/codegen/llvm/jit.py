"""LLVM IR to an object file, and an object file to code in this process."""

import itertools
import os
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import string_at
from functools import lru_cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from graphc.codegen.llvm.target import Target, host

VERSIONS = (llvmlite.__version__, llvm.llvm_version_info)
_library_numbers = itertools.count()
# A linker never frees about 10 KB of each library, until it and all its libraries are gone.
_LIBRARIES_PER_LINKER = 32
# The lock that llvmlite takes around each call into LLVM.
_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(after_in_child=_lock._at_fork_reinit)


def release_after_interrupt() -> None:
    """llvmlite releases its lock in Python code, which Ctrl-C can cut short."""
    while _lock._is_owned():
        _lock.release()


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return llvm.create_lljit_compiler(_new_machine(host()), use_jit_link=True)


class _Backend:
    """LLVM's code generator for one target. Only one thread at a time may use it."""

    def __init__(self, target: Target) -> None:
        self.machine = _new_machine(target)
        options = llvm.create_pipeline_tuning_options(speed_level=0)
        self._pass_builder = llvm.create_pass_builder(self.machine, options)

    @contextmanager
    def parsed(self, source: str) -> Iterator[Any]:
        # After an error the context is never freed, since the collector might free it before its module.
        context = llvm.create_context()
        context._owned = True
        module = llvm.parse_assembly(source, context)
        module.data_layout = str(self.machine.target_data)
        module.verify()
        # The IR arrives vectorised, hoisted and merged; all it lacks is its locals in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, self._pass_builder)
        yield module
        module.close()
        context._owned = False
        context.close()

    def emit(self, module: Any) -> bytes:
        """`emit_object`, outside llvmlite's global lock: no other thread has this machine or context."""
        library = llvm.ffi.lib
        unlocked = getattr(library.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
        if unlocked is None:
            return bytes(self.machine.emit_object(module))
        with llvm.ffi.OutputString() as error:
            if not (buffer := unlocked(self.machine, module, 1, error)):
                raise RuntimeError(str(error))
        try:
            return string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        finally:
            library.LLVMPY_DisposeMemoryBuffer(buffer)


_idle: defaultdict[Target, list[_Backend]] = defaultdict(list)


@contextmanager
def _backend(target: Target) -> Iterator[_Backend]:
    try:
        try:
            backend = _idle[target].pop()
        except IndexError:
            backend = _Backend(target)
        yield backend
    finally:
        release_after_interrupt()  # before this thread waits for those that compile the other parts
    _idle[target].append(backend)


def compile_object(source: str, target: Target) -> bytes:
    with _backend(target) as backend, backend.parsed(source) as module:
        return backend.emit(module)


def compile_assembly(source: str, target: Target) -> str:
    with _backend(target) as backend, backend.parsed(source) as module:
        return str(backend.machine.emit_assembly(module))


_linked: dict[object, Any] = {}
_dropped: list[object] = []


def _unload_dropped() -> None:
    with suppress(IndexError):
        while True:
            _linked.pop(_dropped.pop()).close()


class Library:
    """Loaded machine code, which stays mapped for as long as this object lives.

    It goes when the next library comes. A finaliser would enter LLVM at any moment, on any thread, and
    would swallow a Ctrl-C.
    """

    def __init__(
        self, code: bytes | Sequence[bytes], exports: Sequence[str], imports: Mapping[str, int] | None = None
    ) -> None:
        _unload_dropped()
        plan = llvm.JITLibraryBuilder().add_current_process()
        for part in [code] if isinstance(code, bytes) else code:
            plan.add_object_img(part)
        for name, address in (imports or {}).items():
            plan.import_symbol(name, address)
        for name in exports:
            plan.export_symbol(name)
        number = next(_library_numbers)
        self._linked = plan.link(_linker(number // _LIBRARIES_PER_LINKER), f"graphc{number}")
        _linked[weakref.ref(self, _dropped.append)] = self._linked

    def __getitem__(self, name: str) -> int:
        return int(self._linked[name])

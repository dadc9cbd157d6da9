"""LLVM IR to an object file, and an object file to code in this process."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import string_at
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from graphc.codegen.llvm.target import Target, host

VERSIONS = (llvmlite.__version__, llvm.llvm_version_info)
_library_numbers = itertools.count()


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@cache
def _linker() -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return llvm.create_lljit_compiler(_new_machine(host()), use_jit_link=True)


class _Backend:
    """LLVM's code generator for one target. Only one thread at a time may use it."""

    def __init__(self, target: Target) -> None:
        self.machine = _new_machine(target)
        options = llvm.create_pipeline_tuning_options(speed_level=0)
        self._pass_builder = llvm.create_pass_builder(self.machine, options)

    def parse(self, source: str) -> Any:
        module = llvm.parse_assembly(source, llvm.create_context())
        module.data_layout = str(self.machine.target_data)
        module.verify()
        # The IR arrives vectorised, hoisted and merged; all it lacks is its locals in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, self._pass_builder)
        return module

    def compile(self, source: str) -> bytes:
        """`emit_object`, outside llvmlite's global lock: no other thread has this machine or context."""
        module, library = self.parse(source), llvm.ffi.lib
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
        backend = _idle[target].pop()
    except IndexError:
        backend = _Backend(target)
    yield backend
    _idle[target].append(backend)


def compile_object(source: str, target: Target) -> bytes:
    with _backend(target) as backend:
        return backend.compile(source)


def compile_assembly(source: str, target: Target) -> str:
    with _backend(target) as backend:
        return str(backend.machine.emit_assembly(backend.parse(source)))


class Library:
    """Loaded machine code, which stays mapped for as long as this object lives."""

    def __init__(
        self, code: bytes | Sequence[bytes], exports: Sequence[str], imports: Mapping[str, int] | None = None
    ) -> None:
        plan = llvm.JITLibraryBuilder().add_current_process()
        for part in [code] if isinstance(code, bytes) else code:
            plan.add_object_img(part)
        for name, address in (imports or {}).items():
            plan.import_symbol(name, address)
        for name in exports:
            plan.export_symbol(name)
        self._linked = plan.link(_linker(), f"graphc{next(_library_numbers)}")

    def __getitem__(self, name: str) -> int:
        return int(self._linked[name])

"""LLVM IR to an object file, and an object file to code in this process."""

import itertools
from collections.abc import Mapping, Sequence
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


_machine = cache(_new_machine)


@cache
def _linker() -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return llvm.create_lljit_compiler(_new_machine(host()), use_jit_link=True)


@cache
def _pass_builder(target: Target) -> Any:
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(speed_level=0))


def _prepare(source: str, target: Target) -> Any:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.data_layout = str(_machine(target).target_data)
    module.verify()
    # The IR arrives vectorised, hoisted and merged; all it lacks is its locals in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, _pass_builder(target))
    return module


def compile_object(source: str, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_prepare(source, target)))


def compile_assembly(source: str, target: Target) -> str:
    return str(_machine(target).emit_assembly(_prepare(source, target)))


class Library:
    """Loaded machine code, which stays mapped for as long as this object lives."""

    def __init__(self, code: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> None:
        plan = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in (imports or {}).items():
            plan.import_symbol(name, address)
        for name in exports:
            plan.export_symbol(name)
        self._linked = plan.link(_linker(), f"graphc{next(_library_numbers)}")

    def __getitem__(self, name: str) -> int:
        return int(self._linked[name])

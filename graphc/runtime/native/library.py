"""Builds and loads the shared native code, and finds what a core asks for by name."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import Any

import numpy as np

from graphc.codegen.cpu.core import Wanted
from graphc.codegen.cpu.foreign import NativeForm, Site
from graphc.codegen.cpu.tasks import MOST_CHUNKS
from graphc.codegen.llvm.builder import Module
from graphc.codegen.llvm.jit import Library, compile_object
from graphc.codegen.llvm.target import host
from graphc.ops.external import UserScalar
from graphc.runtime.native import allocator, callback, capi, entry, pool
from graphc.runtime.native.addresses import library_address
from graphc.runtime.native.records import packed
from graphc.settings import thread_count


class Runtime:
    def __init__(self) -> None:
        self.workers = min(thread_count(), MOST_CHUNKS)
        module = Module(host())
        allocator.define_allocator(module)
        pool.define_pool(module, self.workers)
        entry.define_entry(module)
        callback.define_callbacks(module)
        exports = allocator.EXPORTS + pool.EXPORTS + entry.EXPORTS + callback.EXPORTS
        self._library: Library = capi.immortal(
            Library(compile_object(module.text(), host()), exports, capi.imports())
        )
        self.memory_handler = capi.memory_handler([self._library[name] for name in allocator.NUMPY_HANDLER])
        for name in ("reset_allocator", "reset_pool"):
            os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self._library[name]))

    def external(self, wanted: Wanted) -> tuple[int, object]:
        """The word that a core is to find in its table, and what must stay alive for it."""
        match wanted:
            case str():
                return self._named(wanted), None
            case UserScalar():
                return wanted.address, wanted
            case NativeForm(op):
                assert op.native is not None
                return op.native(self._library["allocate"]), op
            case Site(op, operands):
                results = [(kind.dtype, kind.ndim) for kind in op.types]
                taken, given = (
                    [callback.Tensor(np.dtype(d), n, np.dtype(d).itemsize) for d, n in part]
                    for part in (operands, results)
                )
                tables = packed(callback.Callback(op.run, taken, len(taken), given, len(given)))
                return tables[0].ctypes.data, tables
        return wanted.ctypes.data, wanted

    def _named(self, name: str) -> int:
        if name == "workers":
            return self.workers
        return library_address(name) if "." in name else self._library[name]

    def callable(self, plan: entry.Plan, *kept_alive: object) -> Any:
        return capi.builtin_function(self._library["enter"], (*packed(plan), kept_alive))


@cache
def runtime() -> Runtime:
    return Runtime()

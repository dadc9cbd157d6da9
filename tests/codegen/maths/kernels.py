"""Compiles a routine into a loop over arrays."""

import ctypes
from collections import defaultdict
from functools import cache

import numpy as np

from graphc.codegen.emit.scalar import CODE
from graphc.codegen.llvm import jit
from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.target import Target, host
from graphc.ops.scalar import FUNCTIONS

OPERANDS = defaultdict(lambda: 1, {name: len(row.chains) for name, row in FUNCTIONS.items()})

TARGETS = {"host": host()}
if host().is_x86:
    TARGETS["baseline"] = Target(host().triple, "x86-64")
if host().has("avx512f"):
    TARGETS["avx2"] = Target(host().triple, "x86-64-v3", "+avx2,+fma")


def source(name, dtype, target, lanes):
    """The IR of `void run(result, x, y, z, count)`. A name such as "polygamma 2" carries the order."""
    name, *order = name.split()
    module = Module(target)
    builder = Builder(module, "void", [*["ptr"] * 4, "int64"])
    result, *arrays, count = builder.parameters
    del arrays[OPERANDS[name] :]
    with builder.loop(0, count, lanes) as i:
        operands = [builder.load(builder.offset(array, i, dtype), dtype, lanes) for array in arrays]
        value = CODE[name](*operands, *map(int, order))
        assert (value.dtype, value.lanes) == (dtype, lanes)
        builder.store(builder.offset(result, i, dtype), value)
    module.define(builder, "run")
    return module.text()


class Kernel:
    def __init__(self, name, dtype, target, lanes):
        self.dtype = dtype
        self.lanes = lanes or target.vector_bytes // np.dtype(dtype).itemsize
        self.library = jit.Library(
            jit.compile_object(source(name, dtype, target, self.lanes), target), ["run"]
        )
        self.run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)(self.library["run"])

    def __call__(self, *operands):
        count = len(operands[0])
        padded = [np.pad(np.asarray(x, self.dtype), (0, -count % self.lanes)) for x in operands]
        result = np.empty_like(padded[0])
        self.run(result.ctypes.data, *[x.ctypes.data for x in padded * 3][:3], count)
        return result[:count]


@cache
def _cached_kernel(name, dtype, target, lanes):
    return Kernel(name, dtype, TARGETS[target], lanes)


def kernel(name, dtype, target="host", lanes=None):
    """A callable over arrays. By default it has the lanes of one of the target's registers."""
    return _cached_kernel(name, dtype, target, lanes)

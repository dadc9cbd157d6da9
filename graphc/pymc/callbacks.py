"""The C functions that nutpie calls, which run a graphc function of the position and some data.

They are compiled once, and find the function in the `Site` that nutpie passes back to them.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.jit import Library, compile_object
from graphc.codegen.llvm.target import host
from graphc.codegen.llvm.values import Value
from graphc.ir.dtypes import Array
from graphc.runtime.function import Function, definition_of
from graphc.runtime.native import capi
from graphc.runtime.native.c_entry import FunctionHandle
from graphc.runtime.native.entry import zeroed
from graphc.runtime.native.handles import new_handle
from graphc.runtime.native.structs import Object, Struct

# For nutpie, a positive status is a divergence and a negative one ends the sampling.
_RAISED, _NOT_FINITE, _FATAL = 1, 3, -2


class _Callee(NamedTuple):
    handle: FunctionHandle
    # A frame for a call, complete but for the position's address, which is its first word.
    frame: Sequence[int]
    # The address of room for the last position at which the results were not as they must be.
    fault: int


class Site(NamedTuple):
    logp: _Callee
    expand: _Callee
    # Where the results begin in a frame.
    results: int
    # The last position with a finite density but no finite gradient, and that with results of other shapes.
    faults: Array
    kept_alive: object


def site_for(logp: Function, expand: Function, size: int, data: Sequence[Array]) -> Site:
    """Both functions take a position of `size` elements, and then these contiguous arrays.

    The first gives a scalar and a vector, and the second two vectors.
    """
    words = [0, size, *(word for x in data for word in (x.ctypes.data, *x.shape))]
    faults = np.full((2, size), np.nan)

    def callee(function: Function, fault: Array) -> _Callee:
        outputs = definition_of(function).assembly.graph.outputs
        return _Callee(
            new_handle(function, {}), words + [0] * sum(1 + y.ndim for y in outputs), fault.ctypes.data
        )

    return Site(
        callee(logp, faults[0]), callee(expand, faults[1]), len(words), faults, Object((logp, expand, data))
    )


def _note_fault(site: Value, name: str, position: Value, size: Value) -> None:
    """Threads may overwrite each other here. That can spoil only an explanation."""
    callee = Struct(_Callee, Struct(Site, site).pointer(name))
    site.builder.call("memcpy", "ptr", callee.pointer("fault"), position, size * 8)


def _call(address: Value, name: str, position: Value, failure: int) -> tuple[Value, Struct]:
    """Gives the results' words and the function's handle, or returns `failure`."""
    builder, site = address.builder, Struct(Site, address)
    callee = Struct(_Callee, site.pointer(name))
    frame, handle = zeroed(callee.count("frame")), callee.pointer("handle")
    with builder.loop(0, callee.count("frame")) as i:
        builder.put(frame, i, builder.get(callee.pointer("frame"), i))
    builder.put(frame, 0, position)
    table = Struct(FunctionHandle, handle)
    with builder.when(builder.call(table.pointer("call"), "int64", handle, frame).ne(0)):
        builder.ret(builder.constant(failure))
    return builder.offset(frame, site.number("results"), "int64"), table


def _move(block: Value, target: Value, count: Value | int, handle: Struct) -> None:
    block.builder.call("memcpy", "ptr", target, block, count * 8)
    block.builder.call(handle.pointer("release"), "void", block)


def _define_logp(module: Module) -> None:
    builder = Builder(module, "int64", ["int64", "ptr", "ptr", "ptr", "ptr"])
    size, position, gradient, logp, site = builder.parameters
    results, handle = _call(site, "logp", position, _RAISED)
    _move(builder.get(results, 0, "ptr"), logp, 1, handle)
    _move(builder.get(results, 1, "ptr"), gradient, size, handle)
    # Only the exponent of an infinity or a NaN carries into the sign bit.
    exponent, unit = 0x7FF << 52, 1 << 52
    with builder.when((builder.get(logp, 0) & exponent) + unit < 0):
        builder.ret(builder.constant(_NOT_FINITE))
    carried = builder.register("int64", initial=0)
    with builder.loop(0, size) as i:
        carried.set(carried.get() | (builder.get(gradient, i) & exponent) + unit)
    with builder.when(carried.get() < 0):
        _note_fault(site, "logp", position, size)
        builder.ret(builder.constant(_NOT_FINITE))
    builder.ret(builder.constant(0))
    module.define(builder, "logp")


def _define_expand(module: Module) -> None:
    builder = Builder(module, "int64", ["int64", "int64", "ptr", "ptr", "ptr"])
    size, count, position, values, site = builder.parameters
    results, handle = _call(site, "expand", position, _FATAL)
    builder.call(handle.pointer("release"), "void", builder.get(results, 2, "ptr"))
    block = builder.get(results, 0, "ptr")
    with builder.when(builder.get(results, 1).ne(count)):  # a deterministic's shape depends on the position
        builder.call(handle.pointer("release"), "void", block)
        _note_fault(site, "expand", position, size)
        builder.ret(builder.constant(_FATAL))
    _move(block, values, count, handle)
    builder.ret(builder.constant(0))
    module.define(builder, "expand")


@cache
def library() -> Library:
    """It has the functions "logp" and "expand"."""
    module = Module(host())
    _define_logp(module)
    _define_expand(module)
    code = compile_object(module.text(), host())
    loaded: Library = capi.immortal(Library(code, ["logp", "expand"], capi.imports(module.undefined_symbols)))
    return loaded

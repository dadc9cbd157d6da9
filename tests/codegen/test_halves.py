"""The machine code that converts, loads and stores 16-bit floats."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

from graphc.codegen.llvm import jit
from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.target import Target, host
from graphc.ir.dtypes import HALVES, as_type

# The second has no instructions for float16, on x86.
TARGETS = {"host": host(), "plain": Target(host().triple, "x86-64" if host().is_x86 else "generic")}
on_each_target = pytest.mark.parametrize(("target", "lanes"), [(t, n) for t in TARGETS for n in (1, 8)])


def define(module, source, result, lanes, masked=False):
    builder = Builder(module, "void", ["ptr", "ptr", "int64"])
    x, y, count = builder.parameters
    with builder.loop(0, count, lanes) as i:
        mask = builder.lane_numbers(lanes) + i < count if masked else None
        value = builder.load(builder.offset(x, i, source), source, lanes, mask)
        builder.store(builder.offset(y, i, result), value.cast(result), mask)
    return module.define(builder, f"{source}_to_{result}")


def converted(x, dtype, target, lanes):
    module = Module(TARGETS[target])
    name = define(module, x.dtype.name, dtype, lanes, masked=x.size % lanes > 0)
    library = jit.Library(jit.compile_object(module.text(), module.target), [name])
    y = np.ones(x.size + lanes, dtype)
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(library[name])(x.ctypes.data, y.ctypes.data, x.size)
    assert (y[x.size :] == 1).all()
    return y[: x.size]


def assert_same_bits(got, expected):
    with np.errstate(invalid="ignore"):
        is_number, bits = ~np.isnan(expected), f"u{got.itemsize}"
        np.testing.assert_array_equal(np.isnan(got), ~is_number)
    np.testing.assert_array_equal(got.view(bits)[is_number], expected.view(bits)[is_number])


def around_ties(dtype, wide):
    """Each number halfway between two of `dtype`, and its neighbours in `wide`; and what they round to."""
    count = int(np.array(np.inf, dtype).view("uint16"))
    values = np.arange(count + 1, dtype="uint16").view(dtype)
    exact = np.append(values[:-1].astype("float64"), 2.0 ** ml_dtypes.finfo(dtype).maxexp)
    ties = ((exact[:-1] + exact[1:]) / 2).astype(wide)
    x = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    rounded = np.concatenate([values[:-1], values[np.arange(1, count + 1) // 2 * 2], values[1:]])
    return np.concatenate([x, -x]), np.concatenate([rounded, -rounded])


@on_each_target
@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("dtype", HALVES)
def test_every_value_widens_exactly(dtype, wide, target, lanes):
    x = np.arange(1 << 16, dtype="uint16").view(dtype)[3:]
    with np.errstate(invalid="ignore"):
        assert_same_bits(converted(x, wide, target, lanes), x.astype(wide))


@on_each_target
@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("dtype", HALVES)
def test_narrowing_rounds_once_with_ties_to_even(dtype, wide, target, lanes):
    x, expected = around_ties(dtype, wide)
    assert_same_bits(converted(x, dtype, target, lanes), expected)
    with np.errstate(over="ignore"):
        assert_same_bits(as_type(x, dtype), expected)


@on_each_target
@pytest.mark.parametrize("dtype", HALVES)
def test_any_bits_of_float32_narrow_as_in_numpy(dtype, target, lanes):
    special = [0, 1 << 31, 0x7F800000, 0xFF800000, 0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]
    x = np.append(np.random.default_rng(0).integers(0, 1 << 32, 100_000), special).astype("uint32").view("f4")
    with np.errstate(all="ignore"):
        assert_same_bits(converted(x, dtype, target, lanes), x.astype(dtype))


@pytest.mark.parametrize(
    "target",
    [
        Target("x86_64-unknown-linux-gnu", "x86-64"),
        Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+f16c"),
        Target("x86_64-unknown-linux-gnu", "sapphirerapids", "+avx512f,+avx512bw,+f16c"),
        Target("aarch64-unknown-linux-gnu", "generic"),
        Target("nvptx64-nvidia-cuda", "sm_75"),
    ],
    ids=lambda target: target.cpu,
)
@pytest.mark.parametrize("lanes", [1, 2, 16])
def test_conversions_call_no_library(target, lanes):
    module = Module(target)
    for half in HALVES:
        for other in sorted({"bool", "int8", "int32", "uint64", "float32", "float64", *HALVES} - {half}):
            define(module, half, other, lanes)
            define(module, other, half, lanes)
    assert not re.findall(r"^\s+(?:call|bl\s).*", jit.compile_assembly(module.text(), target), re.MULTILINE)

"""Kernels compile for processors that this one may not be, and fill their vectors."""

import pytest
from codegen.test_schedules import CASES, with_gradients
from support import program_of

from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.llvm.jit import compile_assembly
from graphc.codegen.llvm.target import Target

AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512bw,+avx2,+fma")
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("target", "register"), [(AVX512, "%zmm"), (AARCH64, ".2d")], ids=["avx512", "aarch64"]
)
def test_schedules_compile(name, target, register):
    cost, shapes, *_ = CASES[name]
    program = program_of(with_gradients(cost), *shapes)
    assert register in compile_assembly(generate(program, [], target).source, target)

import re

import numpy as np
import pytest
from codegen.maths.cases import DTYPES, ROUTINES_AND_DTYPES
from codegen.maths.kernels import OPERANDS, TARGETS, kernel, source

from graphc.codegen.emit.scalar import CODE
from graphc.codegen.llvm import jit
from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.target import Target, host
from graphc.codegen.maths.coefficients import EXPM1

# These differ from another routine only in constants or a last step.
SIMILAR = ["polygamma 1", "polygamma 3", "polygamma 10", "i0", "i1e", "j0", "gammainc", "iv", "ndtr", "xlogy"]
SIMILAR += ["betainc", "betaincc", "gammaincc", "log_gammainc", "log_betaincc", "gammainccinv", "kve"]
CHECKED = [(name, dtype) for name, dtype in ROUTINES_AND_DTYPES if name not in SIMILAR]


def mixed_operands(dtype):
    """Ordinary numbers, integers, special values and random bits, side by side in each vector."""
    rng = np.random.default_rng(0)
    parts = [
        rng.normal(size=2000) * 10.0 ** rng.integers(-1, 4, 2000),
        rng.integers(-5, 5, 200),
        np.tile([0.0, -0.0, np.inf, -np.inf, np.nan], 20),
        rng.integers(0, 256, 8000, "uint8").view(dtype),
    ]
    x = np.concatenate([part.astype(dtype) for part in parts])
    return [rng.permutation(x) for _ in range(3)]


def bits(x):
    """LLVM leaves the sign and payload of a NaN unspecified."""
    return np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}")


def assert_lanes_match_scalars(name, dtype, target, lanes):
    operands = mixed_operands(dtype)[: OPERANDS[name]]
    scalars, vectors = (kernel(name, dtype, target, count)(*operands) for count in (1, lanes))
    np.testing.assert_array_equal(bits(vectors), bits(scalars))


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "avx2"])
@pytest.mark.parametrize(("name", "dtype"), CHECKED)
def test_vectors_give_the_same_bits_as_scalars(name, dtype, target):
    assert_lanes_match_scalars(name, dtype, target, None)


@pytest.mark.parametrize("lanes", [3, 8, 64])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["exp", "log", "sin", "gammaln"])
def test_any_lane_count_gives_the_same_bits(name, dtype, lanes):
    assert_lanes_match_scalars(name, dtype, "host", lanes)


@pytest.mark.parametrize(
    ("target", "lanes"),
    [
        (Target("x86_64-unknown-linux-gnu", "x86-64"), 4),
        (Target("aarch64-unknown-linux-gnu", "generic"), 4),
        (Target("nvptx64-nvidia-cuda", "sm_80"), 1),
    ],
    ids=["x86-64", "aarch64", "nvptx"],
)
@pytest.mark.parametrize(("name", "dtype"), CHECKED)
def test_compiles_without_library_calls(name, dtype, target, lanes):
    assembly = jit.compile_assembly(source(name, dtype, target, lanes), target)
    # In PTX, LLVM 20 puts the callee on the line after the result.
    callees = re.findall(r"^\s+(?:call|bl\s)(?:[^;\n]*\),\s*\n)?[^;\n]*", assembly, re.MULTILINE)
    assert all("kernel" in callee for callee in callees), "it may call only the module's own subroutines"


def test_sigmoid_and_softplus_share_their_exponential():
    builder = Builder(Module(host()), "void", ["float32"])
    for name in ("sigmoid", "softplus"):
        CODE[name](*builder.parameters)
    # The polynomial's last coefficient marks each copy.
    marker = builder.constant(EXPM1["float32"][0][-1], "float32").ref
    assert builder.text().count(marker) == 1

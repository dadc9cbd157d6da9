"""Assembles kernels with NVIDIA's `ptxas`, which needs no GPU."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from graphc.codegen.cuda.builder import TARGET
from graphc.codegen.llvm.jit import compile_assembly


@cache
def _ptxas():
    wheels = importlib.util.find_spec("nvidia")
    folders = [] if wheels is None else wheels.submodule_search_locations
    return next(
        (path for folder in folders for path in Path(folder).glob("*/bin/ptxas")), shutil.which("ptxas")
    )


def ptx_of(source):
    return compile_assembly(source, TARGET)


def spilled_bytes(source):
    """Fails unless the kernels assemble for both the A100 and the H100."""
    if _ptxas() is None:
        pytest.skip("there is no ptxas; on Linux, graphc's `test` extra installs it")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx_of(source))
        spills = []
        for processor in ("sm_80", "sm_90"):
            command = [_ptxas(), "--verbose", "--warning-as-error", f"-arch={processor}", "kernels.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            spills += re.findall(r"(\d+) bytes spill stores", done.stderr)
    assert len(spills) == 2 * source.count("ptx_kernel")
    return sum(map(int, spills))

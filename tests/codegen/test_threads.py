"""Threads change neither the values nor their bits."""

import os
import re
import subprocess
import sys
from pathlib import Path

from codegen import threaded
from support import assert_modes_agree, program_of

import graphc.tensor as T
from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.llvm.target import host


def uses_threads(build, shape):
    externals = generate(program_of(build, shape), [], host()).externals
    return "parallel" in [name for name in externals if isinstance(name, str)]


def test_only_large_work_is_shared():
    for build in [lambda x: x.sum(), lambda x: x.sum(0), lambda x: x * 2, lambda x: x.cumsum(1)]:
        assert uses_threads(build, (1501, 301))
        assert not uses_threads(build, (30, 30))


def test_a_long_kernel_of_few_chunks_looks_for_ctrl_c_between_them():
    def polls(shape):
        program = program_of(lambda x: T.sin(x).cumsum(1), shape)
        (call,) = re.findall(r"call i64 %\w+\(ptr @kernel.*", generate(program, [], host()).source)
        return not call.endswith("ptr null)")

    assert polls((16, 10**8))
    assert not polls((16, 10**4))


def test_values():
    # The scale is that of the longest sums, whose terms cancel.
    assert_modes_agree(threaded.build, *threaded.calls(), scale=1000)


def test_bits_do_not_depend_on_the_thread_count():
    def digests(threads):
        paths = [str(Path(__file__).parents[1]), *sys.path]
        environment = os.environ | {"GRAPHC_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, threaded.__file__]
        return subprocess.check_output(command, env=environment, text=True, timeout=120).split()

    alone = digests(1)
    assert len(set(alone)) == 3 and alone[:3] == alone[3:]
    assert digests(2) == alone
    assert digests(3) == alone

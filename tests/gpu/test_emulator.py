"""The emulator notices the mistakes that it is there to find."""

import numpy as np
import pytest

from graphc.codegen.cuda.builder import KernelBuilder, KernelModule
from graphc.runtime.cuda.device import Call


def launch(emulator, write_kernel):
    """Two blocks of 64 threads, each block with 64 integers of its own."""
    module = KernelModule()
    code = KernelBuilder(module, [True], 0)
    own = code.offset(code.parameters[0], code.special("ctaid") * 64, "int64")
    write_kernel(code, code.special("tid"), lambda position: code.offset(own, position, "int64"))
    name = module.define_kernel(code)
    with emulator.ordered():
        data = emulator.upload(np.zeros(128, "int64"))
        emulator.submit([Call(emulator.load(module.text())(name), 2, 64, (emulator.address(data),))])
        return emulator.download(data).tolist()


def barrier_for_some(code, thread, at):
    with code.when(thread < 32):
        code.barrier(64)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda code, thread, at: code.write(at(thread + 1), [thread]), "out of bounds"),
        (lambda code, thread, at: code.write(at(1), [thread, thread]), "misaligned"),
        (barrier_for_some, "never reach"),
    ],
)
def test_faults(emulator, mistake, complaint):
    with pytest.raises(AssertionError, match=complaint):
        launch(emulator, mistake)


@pytest.mark.parametrize("waits", [True, False])
def test_a_missing_barrier_changes_the_result(emulator, waits):
    def reverse(code, thread, at):
        code.write(at(thread), [thread])
        if waits:
            code.barrier(64)
        other = code.read(at(63 - thread), "int64")
        code.barrier(64)
        code.write(at(thread), other)

    assert (launch(emulator, reverse) == [*range(63, -1, -1)] * 2) == waits

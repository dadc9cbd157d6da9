"""The kernel IR's verifier accepts what each pass makes, and names the rule that a planted fault breaks."""

from dataclasses import replace

import pytest
from support import program_of

import graphc
import graphc.tensor as T
from graphc.codegen.cpu import pipeline as cpu
from graphc.codegen.cuda import pipeline as cuda
from graphc.codegen.fusion import fuse
from graphc.codegen.kernel.ir import (
    AXES,
    Access,
    Block,
    Buffer,
    Corner,
    Define,
    Expr,
    For,
    Index,
    Interface,
    KernelProgram,
    Load,
    Number,
    Product,
    Schedule,
    Stage,
    Store,
    load_flat,
)
from graphc.codegen.kernel.verify import verify_kernels
from graphc.codegen.llvm.target import host
from graphc.ir import sizes
from graphc.ir.sizes import Symbol
from graphc.ops.primitive import shape_of


def verified_passes(program, device):
    names = []

    def probe(name, result):
        if isinstance(result, KernelProgram | Schedule):
            names.append(name)
            verify_kernels(result)
        return result

    lengths = list(sizes.symbols(*(n for x in program.inputs for n in shape_of(x))))
    cpu.generate(program, lengths, host(), probe) if device == "cpu" else cuda.generate(
        program, lengths, probe
    )
    return names


def softmax(x, w):
    return graphc.grad(T.nnet.log_softmax(x @ w)[:, 0].sum(), [x, w])


def recurrence(x, w):
    states, _ = graphc.scan(lambda row, last: T.tanh(row + last @ w), [x], [x[:4]])
    return graphc.grad(states.sum(), w)


def indexing(x, w):
    rows = T.argsort(x[:, 0])
    return [T.inc_subtensor(x[T.argmax(x, 1)], w[0]), T.set_subtensor(x[rows], 1).cumsum(0)]


def branches(x, w):
    return graphc.ifelse(x.sum() > 0, T.linalg.solve(w, x.T).sum(0), T.exp(x).sum(1))


@pytest.mark.parametrize("shape", [(3000, 300), ("n", "m")])
@pytest.mark.parametrize("build", [softmax, recurrence, indexing, branches])
def test_every_pass_of_both_back_ends_keeps_the_rules(build, shape):
    program = program_of(build, shape, (shape[1], shape[1]))
    assert verified_passes(program, "cpu") == ["lower", "fuse", "prepack", "schedule", "outline"]
    assert verified_passes(program, "cuda") == ["lower", "expand", "fuse", "map", "schedule"]


def test_fusion_that_shrinks_a_buffer_which_others_use_is_caught(monkeypatch):
    def all_written(self, stores, depth):
        return list(dict.fromkeys(store.access.buffer for store in stores if store.value.op == "exp"))

    monkeypatch.setattr(fuse._Nester, "_staying_inside", all_written)
    program = program_of(lambda x: T.exp(x) / T.exp(x).sum(), (1000,))
    with pytest.raises(AssertionError, match="a local is used only inside its loop"):
        verified_passes(program, "cpu")


I, J = AXES[:2]  # noqa: E741
GIVEN, RESULT, TEMPORARY = (Buffer("float32", 8) for _ in range(3))
X, Y, Z = (load_flat(buffer, I.size) for buffer in (GIVEN, RESULT, TEMPORARY))
COPY, ONE, UNBOUND = Store(Y, X), Number(1, "float64"), Symbol(0)
MATRIX = Corner(GIVEN)


def storing(value):
    return [Stage((8,), Store(Y, value))]


FAULTS = {
    "a store's value has the dtype": storing(ONE),
    "the operands of add": storing(Expr("add", "float32", [X, ONE])),
    "lt makes a bool": storing(Expr("lt", "float32", [X, X])),
    "a condition of switch": storing(Expr("switch", "float32", [X, X, X])),
    "median is a scalar function": storing(Expr("median", "float32", [X])),
    "an indirect offset": storing(Load(X.access, X)),
    "an access's shape": storing(Load(Access(GIVEN, (I.size,), (9,)))),
    "a symbol is bound": storing(load_flat(GIVEN, J.size)),
    "bound before it is used": [Block(UNBOUND.size, storing(X)), Define(UNBOUND, Index(1))],
    "written before it is read": [*storing(Z), Stage((8,), Store(Z, X))],
    "a buffer is written": [Stage((8,), Store(Y, X, "add"))],
    "never written": [Stage((8,), Store(X, X))],
    "is overlapping": [Stage((8, 2), COPY)],
    "not already in use": [For(I, 8, [For(I, 8, [COPY])])],
    "only inside its loop": [For(I, 8, [Store(Z, X)], [TEMPORARY]), *storing(Z)],
    "vector loops do not nest": [For(J, 8, [For(I, 8, [COPY], lanes=4)], lanes=4)],
    "lanes are independent": [For(I, 8, [replace(COPY, carrying=frozenset([I]))], lanes=4)],
    "operands compute in its dtype": [Product(MATRIX, MATRIX, Corner(Buffer("float64", 4)), (), (), (), ())],
    "Load is a step": [X],
}


@pytest.mark.parametrize("rule", FAULTS)
def test_a_planted_fault_is_named(rule):
    interface = Interface(inputs=[GIVEN], outputs={RESULT: (8,)})
    verify_kernels(KernelProgram(storing(X), interface))
    with pytest.raises(AssertionError, match=rule):
        verify_kernels(KernelProgram(FAULTS[rule], interface))

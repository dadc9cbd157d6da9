"""`einsum` against NumPy's, and the products that it becomes."""

import numpy as np
from support import check_derivatives, program_of, sample
from tensor.checks import agree, fails_at_call, normal, refused

import graphc
import graphc.tensor as T
from graphc.ir.graph import Apply
from graphc.ops.matmul import Matmul
from graphc.ops.primitive import shape_of

ONE = [
    "ijk->kji",
    "ijk->",
    "ijk->j",
    "iik",
    "iik->ki",
    "jjA",
    "...k->k...",
    "i...->...",
    "ii...->...i",
    "bAc",
]
TWO = [
    "ijk,jkl->il", "ijk,jkl", "ijk,jkl->jli", "ijk,jlm->ikm", "ijk,lmn->in", "iik,jkl->lij", "ijk,ikl->ijkl",
    "...k,...kl->...l", "i...,...l->il...", "ijk,jkl->", " a b c , b c d -> d a ", "ijk,ikl->k",
    "ijk,jkl->jk",
]  # fmt: skip
MANY = [
    "ijk,jkl,lm->im",
    "ijk,ikl,lm,lm->",
    "iik,abc,cc->ak",
    "...k,...kl,lm->...m",
    "ijk,jkl,mn,nl,lo,op,pq->qi",
]


def cases(all_subscripts):
    def case(subscripts):
        count = subscripts.count(",") + 1
        return lambda xp, a, b, c: xp.einsum(subscripts, *[a, b, c, c, c, c, c][:count])

    return list(map(case, all_subscripts))


def test_subscripts(mode):
    def operands(i, k, n):
        return normal(i, i, k), normal(i, k, n), normal(n, n)

    agree(cases(ONE + TWO + MANY), *operands(3, 4, 2), also=[operands(2, 5, 3), operands(2, 0, 1)])


def test_lengths_of_one_broadcast(mode):
    found = [
        lambda xp, a, b: xp.einsum("...j,...j->...", a, b),
        lambda xp, a, b: xp.einsum("ij,ij->j", a, b[:1]),
        lambda xp, a, b: xp.einsum("ij,jk,kl", a, b[0][:, None], b[:, :1]),
        lambda xp, a, b: xp.einsum("ij,jk->ik", a.sum(1, keepdims=True), b.sum(0, keepdims=True)),
        lambda xp, a, b: xp.einsum(",ij,", 2.0, a, b.sum()),
        lambda xp, a, b: xp.einsum(a, [0, 1], b, [..., 1], [..., 0]),
        lambda xp, a, b: xp.einsum(a, [30, 1], b, [2, 1]),
    ]
    agree(found, normal(3, 4), normal(1, 4), also=[(normal(3, 1), normal(3, 4))])


def test_dtypes_are_kept(mode):
    for first, other in [("bool", "bool"), ("int8", "int8"), ("uint8", "float32")]:
        a, b, c = sample((3, 3, 4), first), sample((3, 4, 2), other), sample((2, 2), other)
        agree(cases(["ijk->j", "ijk,jkl->il", "ijk,lmn->in", MANY[0]]), a, b, c)


def test_derivatives():
    chosen = cases(["iik->ki", "ijk,jkl->jli", *MANY[:3]])
    check_derivatives(
        lambda *x: [case(T, *x) for case in chosen], normal(2, 2, 3), normal(2, 3, 2), normal(2, 2)
    )


def test_batching():
    def ours(a, b, c):
        return graphc.vectorize(lambda p, q: T.einsum("jk,kl,lm->mj", p, q, c))(a, b)

    agree(
        [(ours, lambda *x: np.einsum("bjk,bkl,lm->bmj", *x))], normal(3, 3, 4), normal(3, 4, 2), normal(2, 2)
    )


def test_the_order_of_products_follows_the_lengths():
    def products(*shapes):
        steps = program_of(lambda *x: T.einsum("ij,jk,kl->il", *x), *shapes).steps
        nodes = [step for step in steps if isinstance(step, Apply) and isinstance(step.op, Matmul)]
        return [sorted(shape_of(node.outputs[0])) for node in nodes]

    assert products((500, 20), (20, 500), (500, 30)) == [[20, 30], [30, 500]]
    assert products((30, 500), (500, 20), (20, 500)) == [[20, 30], [30, 500]]


def test_lengths_found_at_the_call_leave_a_bare_product():
    steps = program_of(lambda a, b: T.einsum("ij,jk", a, b), ("n", "k"), ("k", "m")).steps
    assert [str(step.op) for step in steps if isinstance(step, Apply) and step.outputs[0].ndim] == ["dot"]


def test_bad_input():
    a, b = T.matrix("a"), T.matrix("b")
    refused(ValueError, "for 2 operands, not 1", lambda: T.einsum("ij,jk", a))
    refused(ValueError, "'ijk' do not fit the axes of 'a'", lambda: T.einsum("ijk", a))
    refused(ValueError, "must be letters", lambda: T.einsum("i.j", a))
    refused(ValueError, "repeats a subscript", lambda: T.einsum("ij->ii", a))
    refused(ValueError, "has a new one", lambda: T.einsum("ij->k", a))
    refused(ValueError, "needs '...'", lambda: T.einsum("i...->i", a))
    refused(ValueError, "list of labels", lambda: T.einsum(a, b))
    values = {a: np.ones((2, 3)), b: np.ones((4, 2))}
    fails_at_call(ValueError, T.einsum("ij,jk", a, b), values, r"axis 1 of a.*\(3,\).*axis 0 of b.*\(4,\)")
    fails_at_call(ValueError, T.einsum("ii", a), values, "of the same subscript")

"""Each function against NumPy and SciPy, at the sizes of each kind of code."""

import numpy as np
import pytest
import scipy.linalg
from support import generate_for, program_of, run, sample
from tensor.linalg.matrices import assert_close, check, general, positive, use_lapack_beyond, with_rubbish

from graphc.codegen.cpu.lapack.triangular import SMALL
from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.llvm.jit import compile_object
from graphc.codegen.llvm.target import Target
from graphc.tensor import linalg

la = np.linalg


def systems(a, lower, b):
    factor = linalg.cholesky(lower)
    return [
        factor,
        linalg.solve(a, b),
        linalg.solve(a, b, transposed=True),
        linalg.solve_triangular(factor, b, lower=True),
        linalg.cho_solve((factor, True), b),
    ]


def expected_systems(a, lower, b):
    whole = np.where(np.isnan(lower), lower.mT, lower)
    factor = la.cholesky(whole)
    return [factor, la.solve(a, b), la.solve(a.mT, b), la.solve(factor, b), la.solve(whole, b)]


def system(n, columns, dtype="float64", stack=(), right_stack=()):
    lower = with_rubbish(positive(*stack, n, n, dtype=dtype), lower=True)
    return general(*stack, n, n, dtype=dtype), lower, sample((*right_stack, n, columns), dtype)


@pytest.mark.parametrize(
    ("n", "columns", "dtype"),
    [
        (0, 2, "float64"),
        (1, 1, "float64"),
        (3, 0, "float32"),
        (4, 3, "float32"),
        (9, 70, "float64"),
        (45, 1, "float32"),
    ],
)
def test_systems_of_fixed_size(n, columns, dtype):
    check(systems, expected_systems, system(n, columns, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_systems_of_any_size(dtype, monkeypatch):
    use_lapack_beyond(80, monkeypatch)
    sizes = [(5, 3), (2, 7), (SMALL, 150), (SMALL + 1, 2), (32, 32), (77, 35), (81, 5)]
    check(systems, expected_systems, *(system(*size, dtype) for size in sizes))


def test_systems_on_an_older_processor(monkeypatch):
    generate_for("x86-64", monkeypatch)
    check(systems, expected_systems, system(23, 5))


def test_stacks_broadcast(mode):
    calls = [system(3, 2, stack=(2, 1), right_stack=(4,)), system(14, 3, stack=(70, 1), right_stack=(5,))]
    check(systems, expected_systems, *calls, mode=mode)
    check(systems, expected_systems, system(2, 3, right_stack=(2, 4)), mode=mode)
    check(systems, expected_systems, system(2, 2, stack=(0,)), mode=mode)


@pytest.mark.parametrize(("n", "mode"), [(4, "reference"), (4, "native"), (19, "native"), (21, "native")])
def test_every_kind_of_triangular_system(n, mode, monkeypatch):
    use_lapack_beyond(20, monkeypatch)
    kinds = [(trans, lower, unit) for trans in "NT" for lower in (False, True) for unit in (False, True)]
    a, b = np.eye(n) * 2 + sample((n, n)) / n, sample((n, 2))

    def solutions(library, a, b):
        return [library.solve_triangular(a, x, *kind) for kind in kinds for x in (b, b[:, 0])]

    check(lambda a, b: solutions(linalg, a, b), lambda a, b: solutions(scipy.linalg, a, b), (a, b), mode=mode)


def test_assumptions_and_triangles(mode):
    p, b = positive(4, 4), sample(4)

    def build(lower, upper, b):
        return [
            *(
                linalg.solve(x, b, x is lower, assume_a=kind)
                for x in (lower, upper)
                for kind in ("sym", "pos")
            ),
            linalg.cho_solve((linalg.cholesky(upper, lower=False), False), b),
            linalg.solve(lower, b, assume_a="lower triangular"),
            linalg.solve_triangular(lower.T, b),
            linalg.eigvalsh(lower),
            linalg.eigvalsh(upper, "U"),
            linalg.eigvalsh(upper + 1, upper, lower=False),
        ]

    expected = [
        *[la.solve(p, b)] * 5,
        la.solve(np.tril(p), b),
        la.solve(np.triu(p), b),
        *[la.eigvalsh(p)] * 2,
    ]
    expected.append(scipy.linalg.eigvalsh(p + 1, p))
    check(build, lambda *_: expected, (with_rubbish(p, True), with_rubbish(p, False), b), mode=mode)


def of_squares(library, a):
    return [
        *(library.inv(a), library.det(a), *library.slogdet(a), *library.eigh(a), *library.eigh(a, "U")),
        *(library.eigvalsh(a), *(library.matrix_power(a, n) for n in (0, 1, 5, -2))),
    ]


@pytest.mark.parametrize("shapes", [[(2, 3, 3), (300, 4, 4), (2, 30, 30)], [(0, 0)], [(0, 2, 2)], [(1, 1)]])
def test_functions_of_square_matrices(shapes, mode):
    calls = [(general(*shape),) for shape in shapes]
    check(lambda a: of_squares(linalg, a), lambda a: of_squares(la, a), *calls, mode=mode)


def of_rectangles(library, a):
    return [
        *(*library.svd(a), *library.svd(a, full_matrices=False), library.svd(a, compute_uv=False)),
        *(*library.qr(a), *library.qr(a, "complete"), library.qr(a, "r"), library.pinv(a)),
    ]


@pytest.mark.parametrize(
    "shapes", [[(2, 5, 3), (3, 2, 6), (2, 50, 20), (2, 30, 35)], [(3, 0)], [(0, 3)], [(1, 4)]]
)
def test_functions_of_rectangular_matrices(shapes, mode):
    calls = [(sample(shape),) for shape in shapes]
    check(lambda a: of_rectangles(linalg, a), lambda a: of_rectangles(la, a), *calls, mode=mode)


def test_float32_stays_and_integers_become_float64():
    def both(library, a):
        return of_squares(library, a) + of_rectangles(library, a)

    check(lambda a: both(linalg, a), lambda a: both(la, a), (sample((3, 3), "float32"),))
    integers = np.array([[2, 1], [1, 3]], "int8")
    check(lambda a: both(linalg, a), lambda a: both(la, a), (integers,), mode="reference")


def test_least_squares(mode):
    def expect(a, b):
        x, _, rank, s = la.lstsq(a, b)
        return [x, ((a @ x - b) ** 2).sum(0), np.int64(rank), s, la.matrix_rank(a), la.matrix_rank(a, 3.0)]

    def build(a, b):
        return [*linalg.lstsq(a, b), linalg.matrix_rank(a), linalg.matrix_rank(a, 3.0)]

    deficient = sample((7, 2)) @ sample((2, 4), seed=1)
    check(
        build,
        expect,
        (sample((7, 4)), sample((7, 2), seed=2)),
        (deficient, sample((7, 2), seed=3)),
        mode=mode,
    )


def test_least_squares_leaves_a_small_residual_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 40), 12)
    b = a @ np.ones(12)
    assert abs(a @ run(lambda a, b: linalg.lstsq(a, b)[0], a, b) - b).max() < 1e-13


def test_norms():
    matrix_orders = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)

    def norms(library, x):
        return [
            library.norm(x),
            *(library.norm(x, order, 1, True) for order in (None, 0, 1, 2, 3, -1.5, np.inf, -np.inf)),
            *(library.norm(x, order, (2, 0), True) for order in matrix_orders),
            *(library.norm(x[0], order) for order in matrix_orders),
        ]

    check(lambda x: norms(linalg, x), lambda x: norms(la, x), (sample((3, 4, 5)),))
    empty = run(
        lambda x: [linalg.norm(x, order) for order in (1, 2, np.inf)], np.zeros((0, 3)), mode="reference"
    )
    assert empty == [0, 0, 0]


def test_products_and_tensors():
    def results(library, kron, a, b, t):
        return [
            *(kron(a, b), kron(a[0], b), kron(t, a), library.multi_dot([a, b, a, b[:, 0]])),
            *(library.multi_dot([b[0], a, b] + [a, b] * 3), library.multi_dot([a, b] * 4 + [a[:, 0]])),
            *(library.tensorinv(t), library.tensorsolve(t, a), library.tensorsolve(t.T, b, axes=[0])),
        ]

    arguments = sample((2, 3)), sample((3, 2), seed=1), general(6, 6).reshape(2, 3, 6)
    check(lambda *x: results(linalg, linalg.kron, *x), lambda *x: results(la, np.kron, *x), arguments)


def test_multi_dot_chooses_the_cheap_order():
    column = np.ones((300_000, 1))  # the other order needs 720 GB
    assert (run(lambda a, b, c: linalg.multi_dot([a, b, c]), column, column.T, column) == 300_000).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponential(dtype):
    skew = sample((4, 4)) - sample((4, 4)).T
    awkward = [0 * skew, 1e-3 * skew, 20 * skew, sample((4, 4)), -30 * positive(4, 4), 50 * np.eye(4, k=1)]
    awkward.append(np.diag([1.0, -1, 0.5, 0]) + 1e7 * np.eye(4, k=3))
    stack = np.array(awkward, dtype)
    got, single, empty = run(lambda a: [linalg.expm(a), linalg.expm(a[2]), linalg.expm(a[:, :0, :0])], stack)
    for a, result in zip([*stack, stack[2]], [*got, single], strict=True):
        assert_close(result, scipy.linalg.expm(a.astype("float64")).astype(dtype))
    assert empty.shape == (7, 0, 0)
    np.testing.assert_allclose(
        np.diag(got[-1]), np.exp([1, -1, 0.5, 0]), rtol=2e-3 if dtype == "float32" else 1e-14
    )


def test_determinant_whose_partial_products_overflow():
    assert_close(run(linalg.det, np.diag([1e200, -1e200, 1e-200, 1e-200])), -1.0)


def test_computed_lengths_may_be_zero_or_one():
    def results(library, a, b, n, count):
        a, b = a[:count, :n, :n], b[:, :n]
        return [library.solve(a, b), library.cholesky(a), *library.eigh(a), *library.qr(b, "complete")]

    calls = [
        (positive(3, 4, 4), sample((3, 4, 2)), np.int64(n), np.int64(k)) for n, k in ((0, 3), (1, 1), (4, 1))
    ]
    check(lambda *x: results(linalg, *x), lambda *x: results(la, *x), *calls)


def test_small_factorisations_of_extreme_matrices():
    base = positive(4, 4)
    stack = np.array([1e300 * base, 1e-300 * base, 0 * base, np.triu(base), np.tril(base, -1)])
    got = run(lambda a: [linalg.eigvalsh(a), linalg.svd(a, compute_uv=False), *linalg.qr(a)], stack)
    for a, *results in zip(stack, *got, strict=True):
        for pair in zip(results, [la.eigvalsh(a), la.svdvals(a), *la.qr(a)], strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_pseudo_inverses_of_every_rank(dtype):
    def stack(rows, columns):
        left, right = np.round(general(rows, 5)), np.round(general(5, columns, seed=1))
        ranks = [left[:, :rank] @ right[:rank] for rank in range(6)]
        return np.array([*ranks, np.ones((rows, columns)), np.eye(rows, columns, 1)], dtype)

    calls = [(stack(*shape),) for shape in ((3, 3), (5, 2), (2, 4), (5, 5), (6, 3))]
    check(
        lambda a: [linalg.pinv(a, 1e-5), linalg.matrix_rank(a)],
        lambda a: [la.pinv(a, 1e-5), la.matrix_rank(a)],
        *calls,
    )


@pytest.mark.parametrize(
    "target",
    [
        Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512bw,+avx2,+fma"),
    ],
)
def test_compiles_for_other_processors(target):
    program = program_of(lambda a: [linalg.cholesky(a), linalg.inv(a)], (50, 50), dtype="float32")
    assert compile_object(generate(program, [], target).source, target)

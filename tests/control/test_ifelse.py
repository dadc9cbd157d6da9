"""`ifelse` computes only the branch that is taken."""

import numpy as np
import pytest
from programs.checks import close
from support import check_derivatives, function_of, sample

import graphc
import graphc.tensor as T
from graphc import ifelse
from graphc.ir.traversal import toposort

pytestmark = pytest.mark.usefixtures("mode")

FOUR = np.arange(1.0, 5)


def test_several_results_of_different_shapes():
    def build(c, x, m):
        a, b = ifelse(c, [x, m], [x[1:] * 2, m.T])
        return [a, b, a.shape[0], graphc.grad((a**2).sum(), x), graphc.grad(b[0].sum(), m)]

    m = sample((2, 3))
    f = function_of(build, 0, FOUR, m)
    for x in (FOUR, sample(9), sample(2), sample(1)):
        taken = [x, m, len(x), 2 * x, [[1, 1, 1], [0, 0, 0]]]
        other = [2 * x[1:], m.T, len(x) - 1, np.r_[0, 8 * x[1:]], [[1, 0, 0], [1, 0, 0]]]
        for got, wanted in zip([*f(-2, x, m), *f(0, x, m)], taken + other, strict=True):
            close(got, wanted)


def test_forms_of_the_result():
    c, x = T.dscalar(), T.fscalar()
    assert [type(ifelse(c, kind([x]), kind([x]))) for kind in (list, tuple)] == [list, tuple]
    y = ifelse(c, x, 2, name="y")
    assert (y.name, y.dtype, y.eval({c: 0.5, x: 1}), y.eval({c: 0, x: 1})) == ("y", "float32", 1, 2)


def test_a_length_of_one_from_a_branch_broadcasts():
    def build(c, x):
        y = ifelse(c, x[:1], x) * x
        return [y, graphc.grad(y.sum(), x)]

    f = function_of(build, 0, FOUR)
    close(f(1, FOUR), [FOUR, [11, 1, 1, 1]])
    close(f(0, FOUR), [FOUR**2, 2 * FOUR])


def test_the_other_branch_puts_no_nan_in_a_derivative():
    def build(x):
        y = ifelse(x > 1, x * T.sqrt(x - 1), 3 * x)
        slope = graphc.grad(y, x)
        return [y, slope, graphc.grad(slope, x), graphc.Rop(y, x, T.ones_like(x))]

    f = function_of(build, 0.0)
    close([f(5.0), f(-2.0)], [[10, 3.25, 11 / 32, 3.25], [-6, 3, 0, 3]])


FAILING = {
    "index": (lambda x, y, i: x[i] ** 2, IndexError),
    "constant index": (lambda x, y, i: x[7] ** 2, IndexError),
    "indices": (lambda x, y, i: T.exp(x[T.arange(i)]).sum(), IndexError),
    "update": (lambda x, y, i: T.set_subtensor(x[i], 1).prod(), IndexError),
    "shapes": (lambda x, y, i: T.sin(x * y).sum(), ValueError),
    "product": (lambda x, y, i: T.sin(x @ y), ValueError),
    "reshape": (lambda x, y, i: T.sin(x.reshape((i, 2)))[0, 0], ValueError),
    "memory": (lambda x, y, i: T.sin(T.alloc(x[0], i**9, i**9)).sum(), MemoryError),
    "loop": (lambda x, y, i: graphc.scan(lambda k: x[k] ** 2, T.arange(i))[0].sum(), IndexError),
    "shapes in a loop": (lambda x, y, i: graphc.map(lambda row: T.sin(row * x @ y), x)[0].sum(), ValueError),
}


@pytest.mark.parametrize("name", FAILING)
def test_a_branch_fails_only_if_it_is_taken(name):
    failing, error = FAILING[name]

    def build(c, x, y, i):
        cost = ifelse(c, failing(x, y, i), (x**3).sum())
        slope = graphc.grad(cost, x)
        return [cost, slope, graphc.grad(slope.sum(), x), graphc.Rop(cost, x, x)]

    f = function_of(build, 0, FOUR, FOUR, 0)
    for x, y in [(FOUR, sample(3)), (sample(5), sample(2))]:
        for got, wanted in zip(f(0, x, y, 9), [sum(x**3), 3 * x**2, 6 * x, 3 * sum(x**3)], strict=True):
            close(got, wanted)
        with pytest.raises(error):
            f(1, x, y, 9)


def test_an_inner_condition_is_computed_only_if_it_is_reached():
    def build(x, i):
        y = ifelse(i < x.shape[0], ifelse(x[i] > 2, x[i] ** 2, -x[i]), ifelse(i > 9, x[0], x.sum()))
        return T.concatenate([y[None], graphc.grad(y, x)])

    f = function_of(build, FOUR, 0)
    expected = [[9, 0, 0, 6, 0], [-1, -1, 0, 0, 0], [1, 1, 0, 0, 0], [10, 1, 1, 1, 1]]
    close([f(FOUR, i) for i in (2, 0, 10, 4)], expected)


def test_two_conditions_whose_branches_share_a_value():
    def build(x, i, j):
        y = ifelse(i < 4, ifelse(j > 0, x[i] ** 2, 0), 1) + ifelse(i < 3, x[i] ** 2, 2)
        return T.concatenate([y[None], graphc.grad(y, x)])

    f = function_of(build, FOUR, 0, 0)
    close([f(FOUR, 1, 1), f(FOUR, 3, 1), f(FOUR, 1, 0)], [[8, 0, 8, 0, 0], [18, 0, 0, 0, 8], [4, 0, 4, 0, 0]])


def test_a_condition_that_shapes_decide():
    def build(x):
        y = ifelse(x.shape[0] > 2, x[2], ifelse(x.shape[0] > 0, x.max(), -1))
        return [y, graphc.grad(y, x).sum()]

    f = function_of(build, FOUR)
    close([f(FOUR[:n]) for n in (0, 4, 2, 3, 1)], [[-1, 0], [3, 1], [2, 1], [3, 1], [1, 1]])


def test_a_branch_inside_a_loop_guards_an_index():
    def build(x, at):
        def step(i, y):
            return ifelse(i < x.shape[0], y * T.exp(x[i]), y + ifelse(at < 4, x[at], 0))

        last = graphc.scan(step, T.arange(6), 1.0)[0][-1]
        return [last, graphc.grad(last, x)]

    f, x = function_of(build, FOUR, 0), FOUR / 10
    for at, extra in [(9, np.zeros(4)), (1, np.array([0, 2, 0, 0]))]:
        last, slope = f(x, at)
        close(last, np.e + extra @ x)
        close(slope, np.e + extra)


@pytest.mark.parametrize("sign", [1, -1])
def test_loops_inside_branches(sign):
    def build(x, w):
        def path(steps):
            return graphc.scan(lambda h: T.tanh(h @ w), None, x, n_steps=steps)[0]

        return [ifelse(x[0] > 0, path(2), path(3) * x)]

    check_derivatives(build, sign * FOUR[:3] / 4, sample((3, 3)))


def test_a_conditional_update():
    s, c = graphc.shared(FOUR), T.lscalar()
    f = graphc.function([c], [], updates={s: ifelse(c, T.inc_subtensor(s[c], 10), s)})
    for at in (0, 2, 0, 2):
        f(at)
    close(s.get_value(), [1, 2, 23, 4])


def test_branches_nested_deeply_on_their_else_side():
    def build(x):
        y = x * x
        for limit in range(25):
            y = ifelse(x > limit, limit * x, y + 1)
        return [y, graphc.grad(y, x)]

    f = function_of(build, 0.0)
    close([f(2.5), f(-3.0)], [[27, 2], [34, -6]])


def test_a_long_chain_of_branches():
    def build(x):
        y = x
        for limit in range(25):
            y = ifelse(x > limit, y + x * x, y)
        return [y, graphc.grad(y, x)]

    close(function_of(build, 0.0)(2.5), [21.25, 16])


def test_the_gradient_of_nested_branches_grows_in_proportion():
    def build(x, depth):
        y = x
        for limit in range(depth):
            y = ifelse(x > limit, x * x, y + x)
        return [graphc.grad(y, x)]

    small, large = (len(toposort(build(T.dscalar(), depth))) for depth in (20, 40))
    assert large < 2.1 * small
    f = function_of(lambda x: build(x, 12), 0.0)
    close([f(x)[0] for x in (-1.0, 0.5, 11.5)], [13, 12, 23])


def test_the_gradient_through_a_condition_is_zero(mode):
    w, x = T.scalars("wx")
    cost = graphc.ifelse(w > 0, x, 2 * x)
    slopes = [*graphc.grad(cost, [w, x]), graphc.Rop(cost, w, x)]
    assert graphc.function([w, x], slopes)(-1, 3) == [0, 2, 0]

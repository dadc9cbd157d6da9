"""Programs that combine overrides. An expected gradient is the chain rule applied to the override.

A docstring names the fault that its test guards against.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs.checks import close

import graphc
import graphc.tensor as T
from graphc.gradient import DisconnectedType, Lop, NullTypeGradError, grad_undefined, zero_grad

pytestmark = pytest.mark.usefixtures("mode")
both_ways = pytest.mark.parametrize("inline", [True, False])

X = np.array([1.0, 0.3, 0.0, 0.2], dtype=np.float32)
MASK = np.array([1, 0, 1, 1], dtype=np.int8)


@both_ways
@pytest.mark.parametrize("for_mask", ["disconnected", "zeros"])
@pytest.mark.parametrize("for_count", ["disconnected", "zeros"])
@pytest.mark.parametrize("forward_the_mask", [True, False])
def test_one_op_hands_its_intermediates_to_the_gradient_of_another(
    inline, for_mask, for_count, forward_the_mask
):
    def nothing(kind, variable):
        return T.zeros_like(variable) if kind == "zeros" else T.DisconnectedType()(name="nothing")

    values, mask = T.vector(), T.bvector()
    count = mask.sum().astype("floatX")
    compute = graphc.OpFromGraph(
        inputs=[values, mask],
        outputs=[values * mask / count, mask, count],
        inline=inline,
        name="compute",
        grad_overrides=lambda ins, gs: [gs[0], nothing(for_mask, ins[1])],
    )
    result, count_in = T.vector(), T.scalar()
    # This override ignores its incoming gradient, as users' overrides sometimes do. It is obeyed as written.
    attach = graphc.OpFromGraph(
        inputs=[result, mask, count_in],
        outputs=[result],
        inline=inline,
        name="attach",
        grad_overrides=lambda ins, gs: [
            ins[1] / ins[2],
            nothing(for_mask, ins[1]),
            nothing(for_count, ins[2]),
        ],
    )

    x, m = T.vector(name="x"), T.bvector(name="m")
    z, m_out, r = compute(x, m)
    z = attach(z, m_out if forward_the_mask else m, r)
    assert_allclose(z.eval({x: X, m: MASK}), X * MASK / 3, rtol=1e-6)
    for cost in (T.sum(z), 5 * T.sum(z)):
        assert_allclose(graphc.grad(cost, wrt=x).eval({x: X, m: MASK}), [1 / 3, 0, 1 / 3, 1 / 3])


@both_ways
def test_an_unused_output_reaches_the_override_as_zeros(inline):
    a = T.vector()
    op = graphc.OpFromGraph(
        [a],
        [2 * a, a.sum(), T.argmax(a)],
        inline=inline,
        lop_overrides=lambda ins, outs, gs: [10 * gs[0] + gs[1]],
    )
    x = T.vector()
    doubled, total, _ = op(x)
    assert_allclose(graphc.grad(doubled.sum(), x).eval({x: X}), [10] * 4)
    assert_allclose(graphc.grad(total, x).eval({x: X}), [1] * 4)


@both_ways
def test_a_list_mixes_default_custom_and_disconnected(inline):
    a, b, c = T.scalars("abc")
    op = graphc.OpFromGraph(
        [a, b, c],
        [a * b * c],
        inline=inline,
        grad_overrides=["default", lambda ins, gs: 7 * gs[0], DisconnectedType()()],
    )
    x, y, z = T.scalars("xyz")
    grads = graphc.grad(op(x, y, z), [x, y, z], disconnected_inputs="ignore")
    f = graphc.function([x, y, z], grads, on_unused_input="ignore")
    assert_allclose(f(2, 3, 5), [15, 7, 0])


@both_ways
def test_an_override_is_itself_differentiable(inline):
    a = T.scalar()
    op = graphc.OpFromGraph(
        [a], [T.exp(a)], inline=inline, lop_overrides=lambda ins, outs, gs: [3 * outs[0] * gs[0]]
    )
    x = T.scalar()
    first = graphc.grad(op(x), x)
    assert_allclose(graphc.function([x], [first, graphc.grad(first, x)])(0.5), np.exp(0.5) * np.array([3, 9]))


@both_ways
def test_an_override_survives_nesting_and_keeps_apart_from_its_twin(inline):
    def scaled(k):
        a = T.scalar()
        return graphc.OpFromGraph(
            [a], [a * a], inline=inline, lop_overrides=lambda ins, outs, gs: [k * gs[0]]
        )

    b = T.scalar()
    outer = graphc.OpFromGraph([b], [scaled(10)(b) + scaled(100)(b) + b * b], inline=inline)
    x = T.scalar()
    assert_allclose(graphc.function([x], [outer(x), graphc.grad(outer(x), x)])(2.0), [12, 114])


@both_ways
def test_a_captured_shared_variable_gets_its_gradient(inline):
    w, a = graphc.shared(np.array([1.0, 2.0])), T.vector()
    op = graphc.OpFromGraph([a], [(a * w).sum()], inline=inline)
    x = T.vector()
    step = graphc.function([x], op(x), updates=[(w, w - graphc.grad(op(x), w))])
    assert_allclose([step([1, 1]), step([1, 1])], [3, 1])


def test_an_undefined_gradient_is_an_error_only_where_it_is_needed():
    a, b = T.scalars("ab")
    op = graphc.OpFromGraph(
        [a, b], [a * b], lop_overrides=lambda ins, outs, gs: [gs[0] * ins[1], grad_undefined(op, 1, ins[1])]
    )
    x, y = T.scalars("xy")
    assert_allclose(graphc.grad(op(x, y), x).eval({x: 2.0, y: 3.0}), 3)
    with pytest.raises(NullTypeGradError):
        graphc.grad(op(x, y), y)


@pytest.mark.parametrize("wrong", [lambda g: [g], lambda g: [g, g]], ids=["count", "rank"])
def test_a_malformed_override_is_named(wrong):
    a, bias = T.matrix("a"), T.vector("bias")
    with pytest.raises((TypeError, ValueError), match="affine"):
        op = graphc.OpFromGraph(
            [a, bias], [a + bias], name="affine", lop_overrides=lambda i, o, gs: wrong(gs[0])
        )
        x, b = T.matrix(), T.vector()
        graphc.grad(op(x, b).sum(), [x, b])


def test_an_override_of_the_wrong_length_is_caught_at_the_call():
    a = T.vector()
    op = graphc.OpFromGraph([a], [2 * a], name="short", lop_overrides=lambda ins, outs, gs: [gs[0][1:]])
    x = T.vector()
    with pytest.raises(ValueError, match="short"):
        graphc.grad(op(x).sum(), x).eval({x: X})


def test_forward_mode_follows_the_body_unless_it_is_overridden():
    a, x, v = T.vector(), T.vector(), T.vector()
    reverse_only = graphc.OpFromGraph([a], [a * a], lop_overrides=lambda ins, outs, gs: [-gs[0]])
    forward_too = graphc.OpFromGraph([a], [a * a], rop_overrides=lambda ins, vs: [5 * vs[0]])
    f = graphc.function([x, v], [graphc.gradient.Rop(op(x), x, v) for op in (reverse_only, forward_too)])
    assert_allclose(f([1, 2], [1, 1]), [[2, 4], [5, 5]])


@both_ways
def test_integer_output_of_one_override_feeds_another(inline):
    """An override is rejected because an integer output or input carries no gradient."""
    xv = np.array([2.25, -1.5, 4.75])
    a = T.dvector("a")
    split = graphc.OpFromGraph(
        [a],
        [a - T.floor(a), T.cast(T.floor(a), "int64")],
        lop_overrides=lambda ins, outs, gs: [3 * gs[0]],
        inline=inline,
    )
    part, count = T.dvector("part"), T.lvector("count")
    weigh = graphc.OpFromGraph(
        [part, count],
        [part * count],
        lop_overrides=lambda ins, outs, gs: [5 * gs[0] * ins[1], DisconnectedType()()],
        connection_pattern=[[True], [False]],
        inline=inline,
    )
    x = T.dvector("x")
    y = weigh(*split(x))
    value, dx = graphc.function([x], [y, graphc.grad(y.sum(), x)])(xv)
    close(value, (xv - np.floor(xv)) * np.floor(xv))
    close(dx, 15 * np.floor(xv))


@both_ways
def test_outputs_that_depend_on_each_other_or_go_unused(inline):
    """The gradient of a subgraph fails or counts twice when one output is unused or feeds another."""
    xv = np.array([0.3, -0.8, 1.1])
    d_hidden = np.cos(xv)
    d_top = 3 * np.sin(xv) ** 2 * np.cos(xv)
    a = T.dvector("a")
    inner = T.sin(a)
    op = graphc.OpFromGraph([a], [inner, inner**3], inline=inline)
    x = T.dvector("x")
    hidden, top = op(x)
    costs = [hidden.sum(), top.sum(), (2 * hidden + top).sum()]
    got = graphc.function([x], [graphc.grad(c, x) for c in costs])(xv)
    close(got[0], d_hidden)
    close(got[1], d_top)
    close(got[2], 2 * d_hidden + d_top)


@both_ways
def test_override_with_an_integer_index_input(inline):
    """An override breaks when one of its inputs is an integer index with no gradient."""

    def doubled(ins, outs, gs):
        spread = T.inc_subtensor(T.zeros_like(ins[0])[ins[1]], 2 * gs[0])
        return [spread, DisconnectedType()()]

    t, k = T.dvector("t"), T.lvector("k")
    lookup = graphc.OpFromGraph([t, k], [t[k]], lop_overrides=doubled, inline=inline)
    table, keys = T.dvector("table"), T.lvector("keys")
    cost = (lookup(table, keys) ** 2).sum()
    f = graphc.function([table, keys], graphc.grad(cost, table))
    got = f(np.array([1.0, 2.0, 3.0, 4.0]), np.array([3, 0, 3], dtype="int64"))
    close(got, [4.0, 0.0, 0.0, 32.0])


@both_ways
def test_identity_ops_keep_their_own_overrides(inline):
    """An op that returns its input is removed or merged with its twin, and the override is lost."""
    xv = np.array([1.0, -2.0, 0.5])

    def scale_gradient(factor):
        a = T.dvector("a")
        return graphc.OpFromGraph(
            [a], [a], lop_overrides=lambda ins, outs, gs: [factor * gs[0]], inline=inline
        )

    x = T.dvector("x")
    cost = (scale_gradient(-2)(x) ** 2 + scale_gradient(7)(x) ** 2 + x).sum()
    value, dx = graphc.function([x], [cost, graphc.grad(cost, x)])(xv)
    close(value, (2 * xv**2 + xv).sum())
    close(dx, 10 * xv + 1)


@both_ways
def test_nested_override_holds_at_second_order(inline):
    """An override inside another subgraph is used for the first derivative but not the second."""
    xv = np.array([-0.7, 0.2, 0.9])
    e = np.exp(xv)
    a, b, x = T.dvector("a"), T.dvector("b"), T.dvector("x")
    # The body has no slope of its own, so only the override can give the right answer.
    exp = graphc.OpFromGraph(
        [a], [zero_grad(T.exp(a))], lop_overrides=lambda ins, outs, gs: [gs[0] * outs[0]], inline=inline
    )
    outer = graphc.OpFromGraph([b], [exp(-exp(b))], inline=inline)
    first = graphc.grad(outer(x).sum(), x)
    second = graphc.grad(first.sum(), x)
    got = graphc.function([x], [first, second])(xv)
    close(got[0], -e * np.exp(-e))
    close(got[1], (e * e - e) * np.exp(-e))


@both_ways
def test_forward_and_reverse_overrides_on_one_op(inline):
    """Giving an op a reverse-mode rule makes forward mode unavailable, or the other way round."""
    xv, dv = np.array([0.4, 1.7, -2.2]), np.array([1.0, -2.0, 0.5])
    a, x, d = T.dvector("a"), T.dvector("x"), T.dvector("d")
    stairs = graphc.OpFromGraph(
        [a],
        [T.floor(a)],
        lop_overrides=lambda ins, outs, gs: [gs[0] * T.cos(ins[0])],
        rop_overrides=lambda ins, ds: [ds[0] * T.cos(ins[0])],
        inline=inline,
    )
    y = x * stairs(x)
    forward, reverse = graphc.function([x, d], [graphc.gradient.Rop(y, x, d), Lop(y, x, d)])(xv, dv)
    want = dv * (np.floor(xv) + xv * np.cos(xv))
    close(forward, want)
    close(reverse, want)

"""`check_overrides`: what it finds, what it leaves alone, and where it looks."""

import numpy as np
import pytest
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import check_overrides, custom_gradient
from graphc.gradient import DisconnectedType, NullType, grad_hook

V = np.array([1.3, -2.2, 0.6, 3.4])
both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def op_of(forward, backward, name="op"):
    def function(x):
        return forward(x), lambda g: backward(x, g)

    function.__name__ = name
    return custom_gradient(function)


def report_on(op, value, dtype="float64", **options):
    x = T.TensorType(dtype, [False] * np.ndim(value))("x")
    return check_overrides(op(x).sum(), {x: np.asarray(value, dtype)}, **options)


def names(entries):
    return [entry.op for entry in entries]


careful = op_of(lambda x: 3 * x, lambda x, g: 3 * g, "careful")
careless = op_of(lambda x: 3 * x, lambda x, g: 3 * T.ones_like(x), "careless")
# Right only for positive values.
magnitude = op_of(abs, lambda x, g: g, "magnitude")


class Square(graphc.CustomOp):
    def __init__(self, factor=2):
        self.factor, self.calls = factor, 0

    def forward(self, ctx, x):
        self.calls += 1
        ctx.x = x
        return x * x

    def backward(self, ctx, g):
        return self.factor * ctx.x * g


def test_an_override_that_is_right_by_luck_for_this_cost_is_found():
    x = T.vector()
    assert check_overrides(careful(Square()(x)).sum(), {x: V}).ok
    report = check_overrides(careless(careful(x)).sum(), {x: V})
    assert not report.ok and not report
    assert (names(report.findings), names(report.checked)) == (["careless"], ["careful"])


def test_the_report_gives_the_op_the_input_the_line_the_error_and_the_cause():
    @custom_gradient
    def product(left, right):
        return left * right, lambda g: (g * right, -g * left)

    x = T.vector()
    cost = product(x, grad_hook(careful(x), T.neg)).sum()
    report = check_overrides(cost, {x: V})
    (finding,) = report.findings
    assert (finding.op, finding.input, finding.input_name) == ("product", 1, "right")
    assert finding.error == pytest.approx(2)
    for fragment in [
        "1 wrong, 2 right, 1 not checked",
        "Wrong: product, input 1 ('right')",
        f"{__file__}:{finding.origin.line}: cost = product(x,",
        "Relative error 2: it gives",
        "wrong sign",
        "Not checked: grad_hook(",
        "Right: careful, input 0 ('x'); product, input 0 ('left')",
    ]:
        assert fragment in str(report)
    assert str(check_overrides(cost, {x: V})) == str(report) != str(check_overrides(cost, {x: V}, seed=1))
    assert "no custom gradients" in str(check_overrides(x.sum(), {x: V}))


@both_floats
@pytest.mark.parametrize("size", [4, 3000])
@pytest.mark.parametrize(
    ("forward", "backward", "cause"),
    [
        (T.sin, lambda x, g: T.cos(x), "ignores its incoming gradient"),
        (T.cos, lambda x, g: g * T.sin(x), "wrong sign"),
        (lambda x: x**3, lambda x, g: g * x * x, "constant factor of 0.33"),
        (T.exp, lambda x, g: 1.05 * g * T.exp(x), "constant factor of 1.05"),
        (T.sin, lambda x, g: None, "declared disconnected"),
        (T.sin, lambda x, g: 0 * g, "zeros"),
        (T.floor, lambda x, g: g, "piecewise constant"),
        (T.sin, lambda x, g: g * T.sqrt(x), "non-finite"),
        (T.sin, lambda x, g: g / (x > 0), "non-finite"),
        (lambda x: x, lambda x, g: g + x, "adds a term"),
        (lambda x: x, lambda x, g: T.clip(g, -3, 3), "not linear"),
        (lambda x: x.sum(), lambda x, g: abs(g) + 0 * x, "not linear"),
        (abs, lambda x, g: g, "some elements only"),
        (T.tanh, lambda x, g: g * (1 - T.tanh(x)), "formula"),
    ],
)
def test_the_likely_cause(forward, backward, cause, size, dtype):
    value = V if size == 4 else np.random.default_rng(0).normal(size=size)
    (finding,) = report_on(op_of(forward, backward), value, dtype).findings
    assert cause in finding.cause


def normalised(x):
    return (x - x.mean()) / T.sqrt(x.var() + 1e-3)


SMOOTH_OR_NOT = {
    "exp": T.exp,
    "expm1 written out": lambda x: T.exp(x) - 1,
    "sin": T.sin,
    "steep": lambda x: T.tanh(300 * x),
    "log": lambda x: T.log(abs(x) + 1e-30),
    "offset": lambda x: x + 1e5,
    "relu": lambda x: x * (x > 0),
    "signed kinks": lambda x: (abs(x) * T.cos(T.arange(x.size)).astype(x.dtype)).sum(),
    "max": lambda x: x.max(),
    "floor": lambda x: x - T.floor(x),
    "softplus written out": lambda x: T.log(1 + T.exp(-abs(x))),
    "softmax": lambda x: T.nnet.softmax(x[None]),
    "layer norm": normalised,
    "narrowed": lambda x: T.sin(x.astype("float32")).astype(x.dtype),
}


@both_floats
@pytest.mark.parametrize("name", SMOOTH_OR_NOT)
def test_true_gradients_raise_no_alarm(name, dtype):
    forward, rng = SMOOTH_OR_NOT[name], np.random.default_rng(1)
    op = op_of(forward, lambda x, g: graphc.Lop(forward(x), x, g))
    points = [V, 1e-9 * V, 20 * V, np.zeros(3), rng.normal(size=500), rng.integers(-2, 3, 200)]
    for point in points + [1e6 * V] * (name not in ("narrowed", "floor")):
        report = report_on(op, point, dtype)
        assert not report.findings, (point[:4], report)
    assert report_on(op, V, dtype).checked or name == "offset"


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_a_fault_is_found_at_any_scale(scale):
    assert "factor of 2" in report_on(op_of(T.log, lambda x, g: 2 * g / x), scale * abs(V)).findings[0].cause


def test_a_large_input_takes_few_runs_and_one_bad_element_still_shows():
    value, square = np.random.default_rng(0).normal(size=20_000), Square()
    assert report_on(square, value).ok
    assert square.calls < 100
    assert not report_on(op_of(lambda x: x, lambda x, g: T.inc_subtensor(g[777], g[777])), value).ok


def test_a_fault_only_at_zero_is_found():
    op = op_of(lambda x: x.prod(), lambda x, g: T.switch(T.eq(x, 0), 0, g * x.prod() / x))
    assert report_on(op, V).ok
    assert "at [1]" in report_on(op, [2, 0, 3]).findings[0].evidence


def test_what_cannot_be_checked_is_listed():
    class Noisy(Square):
        def forward(self, ctx, x):
            return super().forward(ctx, x) + self.calls

    class Lonely(graphc.CustomOp):
        def forward(self, ctx, x):
            return x

    a = T.vector()
    for op, value, reason in [
        (op_of(T.sqrt, lambda x, g: g / (2 * T.sqrt(x))), [0], "no slope"),
        (op_of(abs, lambda x, g: g), [0, 0], "no slope"),
        (careful, [], "empty"),
        (Noisy(), V, "different results"),
        (Lonely(), V, "no gradient"),
        (graphc.OpFromGraph([a], [a], grad_overrides=NullType()()), V, "undefined"),
        (graphc.OpFromGraph([a], [a], rop_overrides=lambda xs, ts: ts), V, "forward-mode"),
        (op_of(lambda x: x > 0, lambda x, g: g), V, "floats"),
    ]:
        report = report_on(op, value)
        assert not report.checked and not report.findings
        assert report.ok == (reason == "no gradient") == ("The check fails" not in str(report))
        assert reason in report.unchecked[0].reason


def test_an_op_may_refuse_values_beyond_its_domain_and_take_infinities():
    class Picky(Square):
        def forward(self, ctx, x):
            assert (x >= 0).all()
            return super().forward(ctx, x)

    assert report_on(Picky(), [0, 1, 2]).checked
    assert report_on(Picky(3), [0, 1, 2]).findings
    assert report_on(careful, [-np.inf, 1]).checked
    assert report_on(careless, [-np.inf, 1]).findings


def test_every_kind_of_custom_gradient_is_checked_and_can_opt_out():
    class Double(graphc.Op):
        itypes = otypes = (T.dvector,)

        def perform(self, node, inputs, storage):
            storage[0][0] = 2 * inputs[0]

        def grad(self, inputs, gradients):
            return gradients

    a = T.vector()
    for op in [
        Double(),
        Square(3),
        op_of(T.floor, lambda x, g: g),
        graphc.OpFromGraph([a], [2 * a], lop_overrides=lambda xs, ys, gs: gs),
        graphc.OpFromGraph([a], [2 * a], grad_overrides=DisconnectedType()()),
    ]:
        assert len(report_on(op, V).findings) == 1
        op.claims_true_gradient = False
        assert "does not claim" in report_on(op, V).unchecked[0].reason


def test_integers_and_constants_need_no_gradient():
    @custom_gradient
    def weighted(x, mask, weights):
        return (x * mask * weights, mask), lambda g, _: (g * mask * weights, None, None)

    x, mask = T.vector(), T.bvector()
    values = {x: V, mask: [1, 0, 1, 1]}
    assert check_overrides(weighted(x, mask, V)[0].sum(), values).ok
    assert [f.input for f in check_overrides(weighted(x, mask, x)[0].sum(), values).findings] == [2]


def test_a_nested_op_is_checked_at_the_values_that_reach_it_and_takes_the_blame_alone():
    a, w = T.vector(), graphc.shared(1.0)
    inner = graphc.OpFromGraph([a], [magnitude(-a)])
    overriding = graphc.OpFromGraph([a], [magnitude(-a * w)], grad_overrides=lambda xs, gs: [gs[0] * w])
    for op in (inner, graphc.checkpoint(inner), overriding):
        assert names(report_on(op, abs(V)).findings) == ["magnitude"]
    assert report_on(inner, -abs(V)).ok


def test_the_steps_of_a_loop_are_checked():
    def countdown(x):
        return graphc.scan(lambda s: (s - 1, magnitude(s)), outputs_info=[x, None], n_steps=100)[0][1]

    assert names(report_on(countdown, 200.5).checked) == ["magnitude"]
    assert "in step 99 of a loop" in report_on(countdown, 98.5).findings[0].evidence
    nested = report_on(lambda x: graphc.map(countdown, x)[0], [200.5, 98.5])
    assert "in step 99 of a loop, in step 1 of a loop" in nested.findings[0].evidence
    assert "do not reach" in report_on(lambda x: graphc.map(careless, x)[0], []).unchecked[0].reason


def test_only_the_branch_that_is_taken_is_checked():
    def choose(x, other):
        return graphc.ifelse(x > 0, x, other)

    for branch in (lambda x: choose(x, careless(x)), lambda x: graphc.checkpoint(choose)(x, careless(x))):
        assert names(report_on(branch, 1.0).unchecked) == ["careless"]
        assert names(report_on(branch, -1.0).findings) == ["careless"]
    rare = report_on(lambda x: graphc.map(lambda s: choose(s, careless(s)), x)[0], [1] * 7 + [-1] + [1] * 9)
    assert "step 7" in rare.findings[0].evidence


def test_a_cost_may_contain_a_gradient():
    report = report_on(lambda x: careless(graphc.grad(Square()(x).sum(), x)), V)
    assert (names(report.findings), names(report.checked)) == (["careless"], ["Square"])


def test_no_shared_variable_changes():
    w, seen, steps = graphc.shared(V), graphc.shared(V), graphc.shared(0.0)
    steps.default_update = steps + 1
    op = op_of(lambda x: graphc.assign(w, x * x), lambda x, g: 2 * x * graphc.assign(seen, g))
    assert names(check_overrides(op(w + steps).sum()).checked) == ["op"]
    assert (w.get_value().tolist(), seen.get_value().tolist(), steps.get_value()) == ([*V], [*V], 0)


def test_values_go_by_variable_or_name_and_bad_ones_are_explained():
    x = T.vector("x")
    cost = careless(x).sum()
    assert not check_overrides(cost, {"x": [1, 2]}).ok
    with pytest.raises(graphc.MissingInputError, match="'x'"):
        check_overrides(cost, {})
    with raises(ValueError, "'y'"):
        check_overrides(cost, {"y": V})
    with raises(TypeError, "'x'", "axes"):
        check_overrides(cost, {x: 1.0})
    with raises(TypeError, "dictionary"):
        check_overrides(cost, [V])


@pytest.mark.parametrize("size", [1e4, 1e6, 3e6, 1e7])
def test_a_sawtooth_far_from_zero_is_no_finding_but_a_wrong_logarithm_is(size):
    x, values = T.fvector(), np.float32(size + np.random.default_rng(1).uniform(0, 50, 16))
    sawtooth = graphc.custom_gradient(lambda v: (v - T.floor(v), lambda g: g))
    logarithm = graphc.custom_gradient(lambda v: (T.log(v), lambda g: 2 * g / v))
    assert not graphc.check_overrides(sawtooth(x).sum(), {x: values}).findings
    assert graphc.check_overrides(logarithm(x).sum(), {x: values}).findings


def test_it_looks_inside_vectorize():
    x, wrong = T.dtensor3(), graphc.custom_gradient(lambda v: (3 * v, lambda g: g))
    cost = graphc.vectorize(graphc.vectorize(wrong))(x).sum()
    (finding,) = graphc.check_overrides(cost, {x: np.ones((2, 2, 3))}).findings
    assert "in example" in finding.evidence and "constant factor" in finding.cause

"""`mode="nan_guard"`: whom it names, and when it keeps quiet."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

x, m = T.dvector("x"), T.dmatrix("m")
MASK = np.array([0, -np.inf, 0])


def guarded(output, given=x, **options):
    return graphc.function([given], output, mode="nan_guard", **options)


def alarm(output, value, given=x):
    with pytest.raises(FloatingPointError) as caught:
        guarded(output, given)(value)
    return str(caught.value)


def test_it_names_the_first_op_with_its_inputs_and_its_line():
    logarithm = T.log(x)
    first, line, there, operand, result = alarm(T.sqrt(logarithm - 5).sum(), [1e9, -1, 1e3]).splitlines()
    assert first == "log made a NaN at [1], and it affects output 0."
    assert line.endswith("logarithm = T.log(x)") and __file__ in line and "gradient" not in line
    assert there.strip() == "log(-1) = nan"
    assert operand.strip() == "input 0, 'x': float64[3], from -1 to 1e+09" and result.endswith("1 NaN")


@pytest.mark.parametrize(
    ("build", "start"),
    [
        (lambda: T.exp(x * 1000) - T.exp(x * 1000), "exp made an infinity at [2]"),
        (lambda: T.tanh(T.exp(x * 1000)), "exp made an infinity"),
        (lambda: (T.sqrt(x) > 0).sum(), "sqrt made a NaN at [0]"),
        (lambda: T.argmax(T.sqrt(x)), "sqrt made a NaN"),
        (lambda: T.switch(T.sqrt(x) > 0, 1, 2), "sqrt made a NaN"),
        (lambda: T.switch(x < 0.5, T.log(x), 0)[1:], "log made an infinity at [1]"),
        (lambda: T.outer(T.sqrt(x), x) @ x, "sqrt made a NaN"),
        (lambda: T.inc_subtensor(T.zeros(2)[[0, 0, 0]], T.sqrt(x)), "sqrt made a NaN"),
        (lambda: (x * 1e200) @ (x * 1e200), "made an infinity"),
        (lambda: (x + MASK) * (x > 0), "mul made a NaN at [1]"),
        (lambda: T.switch(x > 0, np.nan, x), "switch was given a constant with a NaN"),
        (lambda: graphc.ifelse(T.sqrt(x[0]) > 1, x, -x), "sqrt made a NaN, and it decides a branch"),
        (lambda: T.linalg.cholesky(T.diag(x + 2) + T.sqrt(x[0])), "sqrt made a NaN"),
        (lambda: T.cast(x * 1e300, "float32"), "cast made an infinity"),
    ],
)
def test_alarms(build, start):
    assert start in alarm(build(), [-1, 0, 1]).splitlines()[0]


def with_gradient(y):
    return [y, graphc.grad(y.sum(), x)]


@pytest.mark.parametrize(
    "build",
    [
        lambda: with_gradient(T.switch(x > 0, T.log(x), 0)),
        lambda: with_gradient(T.switch(x > 0, T.switch(T.log(x) > 1, T.sqrt(x), x), 1)),
        lambda: with_gradient(T.switch(x > 0, T.maximum(T.sqrt(x), x), 0)),
        lambda: with_gradient(graphc.ifelse(x[0] > 0, T.log(x), x)),
        lambda: with_gradient(T.nnet.softmax(x + MASK) * x),
        lambda: with_gradient(T.nnet.softmax(T.switch(x > 0, x, -np.inf)) * x),
        lambda: with_gradient(T.logsumexp(x + T.log(T.constant([1.0, 0, 1])))),
        lambda: with_gradient(T.log(1 + T.exp(x * 1000)) + T.log(T.nnet.sigmoid(x * 1000))),
        lambda: with_gradient(T.log(T.nnet.softmax(x * 1000))[0] + T.log(T.exp(x * 1000).sum())),
        lambda: with_gradient(1 / (1 + T.exp(-x * 1000))),
        lambda: [T.log(x)[2:], T.log(x)[x > 0], T.concatenate([T.log(x), x])[2:], T.log(x).shape],
        lambda: [T.set_subtensor(T.log(x)[:2], 0), T.set_subtensor(T.full((3,), np.nan)[:], x)],
        lambda: [T.nan_to_num(T.log(x)), T.switch(T.isfinite(1 / x), 1 / x, 0), T.maximum(T.log(abs(x)), -9)],
        lambda: [T.switch((x > 0) & (T.log(x) < 1), x, 0), T.switch(x > 0, T.outer(T.log(x), x).sum(1), 0)],
        lambda: [x + MASK, T.median(x), T.switch(x > 0, graphc.map(T.log, x)[0], 0)],
    ],
)
def test_no_false_alarms(build):
    outputs = build()
    expected = graphc.function([x], outputs)([-1, 0, 2])
    for found, wanted in zip(guarded(outputs)([-1, 0, 2]), expected, strict=True):
        assert type(found) is np.ndarray
        assert_allclose(found, wanted, atol=1e-14)


def test_in_a_gradient():
    root = T.sqrt(x)
    first, line, *_ = alarm([root, graphc.grad(root.sum(), x)], [4, 0]).splitlines()
    assert first == "true_div made an infinity at [1], in a gradient, and it affects output 1."
    assert "in the gradient of" in line and line.endswith("root = T.sqrt(x)")


def test_in_loops_it_names_the_step():
    def row_sum(row):
        return graphc.reduce(lambda item, total: total + T.sqrt(item), row, T.zeros(()), name="inner")[0]

    sums, _ = graphc.map(row_sum, m, name="outer")
    steps = "in step {} of the loop 'inner', in step {} of the loop 'outer'"
    assert f"sqrt made a NaN, {steps.format(2, 1)}" in alarm(sums, [[1, 1, 1], [1, 1, -1], [-1, 1, 1]], m)
    first = alarm(graphc.grad(sums.sum(), m), [[1, 0, 1], [1, 1, 1]], m).splitlines()[0]
    assert (
        "in a gradient, in step 1 of the derivative of" in first and "in step 0 of the derivative of" in first
    )


def test_a_loop_that_a_nan_keeps_from_stopping():
    values, _ = graphc.scan(lambda z: (T.log(z), graphc.until(z < -9)), outputs_info=x[0], n_steps=10**9)
    assert "log made a NaN, in step 2 of" in alarm(values[-1], [2.0])


def test_in_an_override():
    @graphc.custom_gradient
    def doubled(a):
        return 2 * a, lambda g: g / a

    first, line, *_ = alarm(graphc.grad(doubled(x).sum(), x), [1, 0]).splitlines()
    assert "true_div made an infinity at [1], in a gradient" in first and line.endswith("lambda g: g / a")


class Halved(graphc.CustomOp):
    def forward(self, ctx, a):
        return np.where(a > 9, np.inf, a / 2)

    def backward(self, ctx, g):
        return np.full_like(g, np.nan)


def test_in_python_ops():
    y = Halved()(x)
    assert alarm(y, [1, 10]).startswith("Halved made an infinity at [1], and")
    first, line, *_ = alarm(graphc.grad(y.sum(), x), [1, 2]).splitlines()
    assert first.startswith("Halved.backward made a NaN at [0], in a gradient") and line.endswith(
        "Halved()(x)"
    )
    assert alarm(Halved()(T.sqrt(x)), [-1]).startswith("sqrt made a NaN")


def test_what_arrives_is_named_as_such():
    assert alarm(T.log(x), [1, np.nan]).startswith("A NaN arrived in the input 'x' at [1]")
    assert alarm(T.median(x), [1, np.nan]).startswith("A NaN arrived in the input 'x' at [1]")
    assert alarm(x * 2, [np.inf]).startswith("An infinity arrived in the input 'x' at [0]")
    assert alarm(x * graphc.shared(np.nan, "w"), [1]).startswith("A NaN arrived in the shared variable 'w', ")


def test_inputs_may_hold_masks_and_missing_values():
    assert guarded(T.nnet.softmax(x))(MASK).tolist() == [[0.5, 0, 0.5]]
    assert guarded(T.switch(T.isnan(x), 0, x).sum())([1, np.nan, 2]) == 3


def test_other_errors_stay_as_they_are():
    with pytest.raises(np.linalg.LinAlgError):
        guarded(T.linalg.cholesky(m), m)([[-1.0]])


def test_no_shared_variable_changes():
    calls, best = graphc.shared(0), graphc.shared(np.inf, "best")
    f = guarded([], updates={calls: calls + 1, best: T.minimum(best, T.log(x).sum())})
    f([1.0])
    with pytest.raises(FloatingPointError, match="it affects the update of 'best'"):
        f([-1.0])
    assert (calls.get_value(), best.get_value()) == (1, 0)


def test_the_mode_is_a_setting_and_is_kept_by_copies(tmp_path):
    with graphc.config.change_flags(mode="nan_guard"):
        f = graphc.function([x], T.log(x))
    graphc.save(f, tmp_path / "f")
    for twin in (f.copy(), pickle.loads(pickle.dumps(f)), graphc.load(tmp_path / "f")):
        with pytest.raises(FloatingPointError, match="log made an infinity"):
            twin([0])
    with pytest.raises(ValueError, match='mode="nan_guard" runs with NumPy'):
        guarded(x, device="cuda")


def test_the_inputs_of_a_step_are_told_by_their_parts():
    quotients, _ = graphc.scan(lambda a, h: h / a, x - 1, 2.0)
    report = alarm(quotients, [2, 1])
    assert "input 0, the carried value of output 0:" in report
    assert "input 1, this step's row of sequence 0:" in report
    total = x.sum()
    assert "input 1, the result of sum:" in alarm(graphc.map(lambda a: a / total, x)[0], [1, -1])


def test_steps_count_from_0_in_the_order_taken():
    assert "in step 0 of" in alarm(graphc.map(T.sqrt, x, go_backwards=True)[0], [1, 1, -1])


def test_an_output_goes_by_its_key():
    assert "it affects output 'loss'." in alarm({"sum": x.sum(), "loss": T.log(x)}, [-1])


@pytest.mark.parametrize("y", [T.maximum(T.log(x), -100), T.log(x)[x > 0]])
def test_a_discarded_infinity_does_not_spoil_the_gradient(y):
    assert guarded(graphc.grad(y.sum(), x))([0, 1]).tolist() == [0, 1]

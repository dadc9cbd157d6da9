"""The expected steps are the algorithms of PyTorch's manual, written in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc import optim

START, RATES = np.array([1.0, -2.0, 0.0]), [0.1, 0.05, 0.2, 0.1]


def by_sgd(momentum=0, weight_decay=0, nesterov=False):
    w, velocity = START, 0
    for rate in RATES:
        g = np.cos(w) + weight_decay * w
        velocity = momentum * velocity + g
        w = w - rate * (g + momentum * velocity if nesterov else velocity)
    return w


def by_adam(betas=(0.9, 0.999), eps=1e-8, weight_decay=0, decoupled=0):
    w, m, v = START, 0, 0
    for t, rate in enumerate(RATES, 1):
        g = np.cos(w) + weight_decay * w
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g * g
        w = w * (1 - rate * decoupled) - rate * m / (1 - betas[0] ** t) / (
            np.sqrt(v / (1 - betas[1] ** t)) + eps
        )
    return w


CASES = [
    (optim.sgd, {}, by_sgd()),
    (optim.sgd, {"momentum": 0.9, "weight_decay": 0.1}, by_sgd(0.9, 0.1)),
    (optim.sgd, {"momentum": 0.5, "nesterov": True}, by_sgd(0.5, 0, True)),
    (optim.adam, {}, by_adam()),
    (optim.adam, {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.3}, by_adam((0.5, 0.7), 0.1, 0.3)),
    (optim.adamw, {}, by_adam(decoupled=0.01)),
]


@pytest.mark.parametrize(("optimiser", "options", "expected"), CASES)
def test_steps(optimiser, options, expected):
    params = {name: graphc.shared(START.astype(name)) for name in ("float64", "float32", "float16")}
    rate, cost = T.dscalar(), sum(T.sin(w).sum() for w in params.values())
    step = graphc.function([rate], [], updates=optimiser(params, graphc.grad(cost, params), rate, **options))
    for each in RATES:
        step(each)
    for name, w in params.items():
        assert_allclose(w.get_value(), expected, rtol=20 * np.finfo(name).eps)


def test_adam_resumes_from_a_file(tmp_path):
    params = {"w": graphc.shared(START), "frozen": graphc.shared(1.0)}
    slopes = graphc.grad(lambda p: np.sin(p["w"]).sum())(params) | {"frozen": None}
    rate = T.dscalar()
    step = graphc.function([rate], [], updates=optim.adamw(params, slopes, rate))
    step(RATES[0])
    graphc.save([step, params], tmp_path / "fit")
    step, params = graphc.load(tmp_path / "fit")
    for each in RATES[1:]:
        step(each)
    assert_allclose(params["w"].get_value(), by_adam(decoupled=0.01))
    assert params["frozen"].get_value() == 1


def test_clipping():
    slopes = {"a": np.float32([3e30]), "b": [np.float32(4e30), None]}
    clipped = optim.clip_by_global_norm(slopes, 10)
    assert_array_equal(clipped["a"], np.float32([6]), strict=True)
    assert clipped["b"] == [8, None]
    assert optim.clip_by_global_norm([0.0, 0.5], 1) == [0, 0.5]


def test_mistakes():
    w = graphc.shared(np.ones(1))
    with pytest.raises(TypeError, match=r'(?s)params\["w"\] is a ndarray.*graphc.shared'):
        optim.sgd({"w": START}, {"w": START})
    with pytest.raises(ValueError, match=r"params\[0\] and params\[1\]"):
        optim.sgd([w, w], [w, w])
    with pytest.raises(ValueError, match=r"keys \['v'\]"):
        optim.adam({"w": w}, {"v": w})
    with pytest.raises(TypeError, match="each trace"):
        graphc.jit(lambda g: optim.adam(w, g))(START)
    with pytest.raises(ValueError, match="learning_rate"):
        optim.adam(w, w, -1)
    with pytest.raises(ValueError, match="the parameter params"):
        graphc.function([], [], updates=optim.sgd(w, START))()
    assert w.get_value().tolist() == [1]

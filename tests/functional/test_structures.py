"""Nested structures in the functions that take expressions."""

import collections
import copy
import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc import tree
from graphc.gradient import hessian_vector_product

State = collections.namedtuple("State", "h c")


@dataclasses.dataclass
class Model:
    w: object
    b: object


def test_wrt_and_results(mode):
    x, params = T.dvector(), {"w": graphc.shared(np.ones(2)), "more": [Model(graphc.shared(2.0), None)]}
    cost = (x * params["w"]).sum() * params["more"][0].w
    direction = {"more": [Model(1.0, None)], "w": np.zeros(2)}
    outputs = {
        "slopes": graphc.grad(cost, params),
        "along": graphc.Rop({"cost": cost}, params, direction),
        "curved": hessian_vector_product(cost, params, direction)["w"],
        "back": graphc.Lop(State(cost, 2 * cost), params, State(1, 1))["more"],
    }
    result = graphc.function([x], outputs)([1, 2])
    assert result["slopes"]["w"].tolist() == [2, 4] and result["slopes"]["more"] == [Model(3, None)]
    assert result["along"] == {"cost": 3} and result["curved"].tolist() == [1, 2]
    assert result["back"] == [Model(9, None)]
    with pytest.raises(TypeError, match=r'wrt\["layer"\]\[0\]'):
        graphc.grad(cost, {"layer": (np.ones(2),)})


def nested_function():
    params, x = {"layer": Model(T.dvector(), T.dscalar())}, T.dvector("x")
    y = params["layer"].w @ x + params["layer"].b
    return graphc.function([params, x], [State(y, {"twice": 2 * y}), x[0]])


@pytest.mark.parametrize("way", ["itself", "pickle", "deepcopy", "copy", "save"])
def test_a_function_of_structures(way, tmp_path):
    f = nested_function()
    if way == "save":
        graphc.save(f, tmp_path / "f")
        with pytest.raises(ValueError, match=r"\['Model', 'State'\]"):
            graphc.load(tmp_path / "f")
        f = graphc.load(tmp_path / "f", ops=[Model, State])
    elif way != "itself":
        f = {
            "pickle": lambda: pickle.loads(pickle.dumps(f)),
            "deepcopy": lambda: copy.deepcopy(f),
            "copy": f.copy,
        }[way]()
    result = f({"layer": Model([1, 2], 3)}, x=[1, 1])
    assert result == [State(6, {"twice": 12}), 1] and isinstance(result[0], State)
    with pytest.raises(ValueError, match=r'input 0\["layer"\] it has a list of 2, and not a Model'):
        f({"layer": [[1, 2], 3]}, [1, 1])
    with pytest.raises(TypeError, match=r'input 0\["layer"\].w'):
        f({"layer": Model(1, 3)}, [1, 1])


def test_saving_structures_and_streams(tmp_path):
    rng = T.random.RandomStreams()
    draw = graphc.function([], rng.normal((3,)))
    first = draw()
    graphc.save(Model(rng, State(draw, np.ones(2))), tmp_path / "all")
    loaded = graphc.load(tmp_path / "all", ops=[Model, State])
    assert_array_equal(loaded.b.h(), draw())
    assert_array_equal(loaded.w.uniform((2,)).eval(), rng.uniform((2,)).eval())
    for streams in (loaded.w, rng):
        streams.seed(4)
    assert_array_equal(loaded.b.h(), draw())
    assert (first != draw()).all()
    with pytest.raises(ValueError, match="a class with the fields"):
        graphc.load(tmp_path / "all", ops={"Model": State, "State": State})


def test_ifelse():
    x = T.dscalar()
    chosen = graphc.ifelse(x > 0, {"a": x, "b": (1.0, x)}, {"b": [2.0, -x], "a": 0})
    f = graphc.function([x], chosen)
    assert f(3) == {"a": 3, "b": (1, 3)} and f(-3) == {"a": 0, "b": (2, 3)}
    with pytest.raises(ValueError, match=r'then_branch\["b"\] it has a single value, and not a tuple of 2'):
        graphc.ifelse(x > 0, {"b": (x, x)}, {"b": x})
    with pytest.raises(TypeError, match=r'rank at then_branch\["b"\]'):
        graphc.ifelse(x > 0, {"b": x}, {"b": x[None]})


def test_scan(mode):
    def step(row, state, total, weights):
        h = state.h * weights["keep"] + row["input"]
        return {"seen": [h, row["target"]]}, State(h, {"n": state.c["n"] + 1}), total + h

    x, keep = T.dvector(), T.dscalar()
    arguments = step, {"input": x, "target": -x}, [None, State(0.0, {"n": 0}), 0.0], {"keep": keep}
    (seen, states, totals), _ = graphc.scan(*arguments)
    last, _ = graphc.reduce(*arguments)
    got = graphc.function([x, keep], [seen, states, totals, last, graphc.grad(totals[-1], keep)])([4, 2], 0.5)
    listed = tree.map(np.ndarray.tolist, got)
    assert listed[:3] == [{"seen": [[4, 4], [-4, -2]]}, State([4, 4], {"n": [1, 2]}), [4, 8]]
    assert listed[3:] == [[{"seen": [4, -2]}, State(4, {"n": 2}), 8], 4]


@pytest.mark.parametrize("wrap", [tuple, lambda pair: [pair], lambda pair: (pair, {})])
def test_a_lone_tuple_as_the_state(wrap):
    (a, b), _ = graphc.scan(lambda s: wrap((s[1], s[0] + s[1])), outputs_info=[(1, 1)], n_steps=4)
    assert a.eval().tolist() == [1, 2, 3, 5] and b.eval()[-1] == 8


def test_a_step_that_changes_its_state():
    with pytest.raises(ValueError, match=r'output 0\["a"\] it has a single value'):
        graphc.scan(lambda s: {"a": s["a"][0]}, outputs_info={"a": [0.0, T.dscalar()]}, n_steps=2)
    with pytest.raises(TypeError, match=r'output 0\["a"\]'):
        graphc.scan(lambda s: {"a": s["a"][None]}, outputs_info={"a": 0.0}, n_steps=2)


def test_vectorize():
    def f(params, example):
        return {"y": params["w"][example.c] * example.h + params["b"], "w": params["w"]}

    params, batch = {"w": np.arange(3.0), "b": np.array([10.0, 20.0])}, State(np.ones(2), np.array([2, 1]))
    mapped = graphc.vectorize(f, in_axes=({"w": None, "b": 0}, 0), out_axes={"y": 0, "w": -1})(params, batch)
    result = graphc.function([], mapped)()
    assert result["y"].tolist() == [12, 21] and result["w"].tolist() == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(ValueError, match=r'argument 0\["b"\]'):
        graphc.vectorize(f)({"w": np.ones(2), "b": 1.0}, batch)


def test_custom_gradient_and_checkpoint():
    @graphc.custom_gradient
    def f(p, scale, pair):
        def backward(g, other):
            return {"a": scale * g["y"], "b": None}, (other, g["z"][0])

        return {"y": p["a"] * p["b"], "z": [pair[0] * pair[1]]}, p["b"], backward

    def cost(p, pair):
        first, second = graphc.checkpoint(f)(p, 10, pair)
        return first["y"] + 2 * first["z"][0] + 3 * second

    arguments = {"a": 1.0, "b": 1.0}, (1.0, 1.0)
    assert graphc.grad(cost, (0, 1))(*arguments) == ({"a": 10, "b": 0}, (3, 2))
    assert graphc.jvp(cost, arguments, arguments)[1] == 15


@pytest.mark.parametrize("wrap", [tuple, list, lambda pair: (pair,)])
def test_the_gradient_of_a_lone_tuple(wrap):
    f = graphc.custom_gradient(lambda pair: (pair[0] * pair[1], lambda g: wrap((2 * g, 3 * g))))
    assert graphc.grad(f)((1.0, 1.0)) == (2, 3)


def test_a_method_of_a_dataclass_captures_its_fields():
    @dataclasses.dataclass
    class Scaled:
        w: object

        @graphc.custom_gradient
        def __call__(self, x):
            return self.w * x, lambda g: 10 * g

    assert graphc.grad(lambda layer, x: layer(x), (0, 1))(Scaled(2.0), 3.0) == (Scaled(3), 10)


@pytest.mark.parametrize("wrap", [lambda g: g, lambda g: (g, None)])
def test_a_dataclass_without_a_gradient_counts_as_captured(wrap):
    f = graphc.custom_gradient(lambda x, model: (x * model.w, lambda g: wrap(10 * g)))
    assert graphc.grad(f, (0, 1))(3.0, Model(2.0, None)) == (10, Model(3, None))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_gradient_of_layers_beside_a_setting(count):
    @graphc.custom_gradient
    def f(layers, name):
        return sum(w * b for w, b in layers), lambda g: ([(2 * g, 3 * g) for _ in layers], None)

    assert graphc.grad(f)([(1.0, 1.0)] * count, "any") == [(2, 3)] * count


def test_a_list_of_arrays_is_still_one_tensor_to_an_expression():
    rows = [np.array([1.0, 2]), np.array([3.0, 4])]
    assert graphc.vectorize(lambda row: row[0] * row[1])(rows).eval().tolist() == [2, 12]
    assert graphc.map(lambda row: row[0] * row[1], [rows])[0].eval().tolist() == [2, 12]
    assert graphc.vectorize(graphc.jit(lambda pair, mask: (pair[0] * pair[1], mask)))(rows, None)[
        0
    ].tolist() == [3, 8]


def test_a_pair_of_inputs_pickles():
    x, y = T.dscalars("xy")
    assert pickle.loads(pickle.dumps(graphc.function([(x, y)], x - y)))((3, 1)) == 2


def test_map():
    assert tree.map(lambda a, b: a - b, {"x": [1, 2], "y": 3}, {"y": 1, "x": (1, 1)}) == {"x": [0, 1], "y": 2}
    with pytest.raises(ValueError, match=r'tree\["x"\] it has a list of 1, and not a list of 2'):
        tree.map(max, {"x": [1, 2]}, {"x": [1]})


def test_ravel():
    from scipy.optimize import minimize

    params = {"w": np.ones((2, 2), "float32"), "b": State(2.0, np.zeros(0))}
    vector, unravel = tree.ravel(params)
    assert_array_equal(vector, [2.0, 1, 1, 1, 1], strict=True)
    assert_array_equal(tree.ravel(dict(reversed(params.items())))[0], vector)
    assert_array_equal(unravel(vector)["w"], params["w"], strict=True)
    cost = graphc.jit(
        graphc.value_and_grad(lambda v: ((p := unravel(v))["w"] ** 2).sum() + (p["b"].h - 3) ** 2)
    )
    assert_allclose(unravel(minimize(cost, vector, jac=True).x)["b"].h, 3, rtol=1e-4)
    for wrong in (unravel, cost):
        with pytest.raises(ValueError, match="5"):
            wrong(np.ones(6))
    assert_array_equal(graphc.jit(lambda p: tree.ravel(p)[1](2 * tree.ravel(p)[0]))(params)["w"], 2)
    with pytest.raises(TypeError, match=r'tree\["n"\] is int64'):
        tree.ravel({"n": 1})

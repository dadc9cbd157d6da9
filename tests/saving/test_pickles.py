"""Pickles and deep copies: identity, cost, depth, overrides and other processes."""

import copy
import gc
import io
import itertools
import multiprocessing
import operator
import pickle
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from saving import specimens
from saving.stored_ops import Cube, Model, Scale, halve, running_total
from support import assert_all_match

import graphc
import graphc.tensor as T

WAYS = {
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
    "protocol 0 in Python": lambda thing: pickle.loads(pickle._dumps(thing, 0)),
    "deepcopy": copy.deepcopy,
}


@pytest.fixture(params=WAYS)
def duplicate(request):
    return WAYS[request.param]


@pytest.fixture(autouse=True)
def reference_mode():
    with graphc.config.change_flags(mode="reference"):
        yield


class Layer(graphc.OpFromGraph):
    pass


def test_a_model_keeps_its_identities_and_notes(duplicate):
    x, w, streams = T.dvector("x"), graphc.shared(np.ones(2), "w"), T.random.RandomStreams(0)
    noise = streams.uniform((2,))
    hidden = x * w
    cost = (hidden**2 + noise).sum()
    model = Model(train=graphc.function([x], cost, updates={w: w - graphc.grad(cost, w)}), cost=cost)
    w.tag.cost, hidden.layer, hidden._private, model.train.epoch = cost, model, [x], 3
    vars(model).update(hidden=hidden, x=x, w=w, streams=streams, noise=noise, node=cost.owner)
    model.op = Layer([x], [hidden])
    model.op.size = 2

    twin = duplicate(model)
    assert twin.hidden.layer is twin and twin.w.tag.cost is twin.cost and twin.hidden._private[0] is twin.x
    assert twin.node is twin.cost.owner and twin.noise.rng is twin.streams.state_updates[0][0]
    assert (type(twin.op), twin.op.size, twin.train.epoch) == (Layer, 2, 3)
    first = twin.train([1, 2])
    assert graphc.grad(twin.cost, twin.hidden).eval({twin.x: [1, 1]}).tolist() == [-2, -14]
    assert twin.op(twin.x).eval({twin.x: [1, 1]}).tolist() == twin.w.get_value().tolist() == [-1, -7]
    assert w.get_value().tolist() == [1, 1] and model.train([1, 2]) == first


def test_graphc_itself_leaves_no_notes():
    """An attribute that graphc starts to keep has to be listed in OWN_ATTRIBUTES, or stored as a record."""
    from graphc.saving.pickles import _notes
    from graphc.saving.tables import Writer

    case, writer = specimens.case(specimens.overrides), Writer()
    case["outputs"][0].eval({case["x"]: specimens.V})
    writer.write([case, specimens.case(specimens.arrays), specimens.other_things()])
    assert _notes(writer) == []


def test_an_input_that_has_an_owner(duplicate):
    middle = Cube()(T.dvector())
    assert duplicate(graphc.function([middle], 2 * middle))([1]) == 2


def test_a_deep_copy_keeps_what_the_memo_holds():
    w, b = graphc.shared(1.0), graphc.shared(2.0)
    twin = copy.deepcopy(w + b, {id(w): w})
    w.set_value(10), b.set_value(20)
    assert twin.eval() == 12


def test_python_ops_go_along(duplicate):
    x, op = T.dvector(), Scale(3)
    op.example = Cube()(x)
    y = op.latest = op(op.example)
    f = graphc.function(
        [x], [graphc.grad(y.sum(), x), running_total(x), graphc.as_op([x.type], [x.type])(np.flip)(x)]
    )
    y2, f2, op2, x2, *same = duplicate((y, f, op, x, running_total, halve))
    assert (
        y2.owner.op is op2 is not op and y2.owner.inputs[0] is op2.example and same == [running_total, halve]
    )
    assert op2.latest is y2 and (alone := duplicate(op)).latest.owner.op is alone
    assert [y.tolist() for y in f2([1, 2])] == [[9, 36], [1, 3], [2, 1]]
    assert graphc.grad(y2.sum(), x2).eval({x2: [2]}) == 36


def test_overrides_differentiate_as_before(duplicate):
    case = specimens.case(specimens.overrides)
    twin = duplicate(case)
    assert_all_match(specimens.results(twin), specimens.results(case), ulps=64)


def test_an_override_that_applies_its_own_op_is_stored_to_every_order(duplicate):
    scale = graphc.custom_gradient(lambda a: (a, lambda g: 2 * scale(g)))
    x = T.dscalar()
    x, y = duplicate((x, T.exp(scale(x))))
    original = T.exp(scale(x))
    for _ in range(6):
        y, original = graphc.grad(y, x), graphc.grad(original, x)
    assert y.eval({x: 0}) == original.eval({x: 0}) > 2**6


def test_an_endless_override_is_stored_to_the_fourth_order(duplicate):
    power = graphc.custom_gradient(lambda a, n: (a**n, lambda g: g * n * power(a, n - 1)))
    x = T.dscalar()
    y = power(x, 7)
    assert len(pickle.dumps(y)) == len(pickle.dumps(y))
    x, y = duplicate((x, y))
    for _ in range(4):
        y = graphc.grad(y, x)
    assert y.eval({x: 1}) == 7 * 6 * 5 * 4
    with pytest.raises(graphc.NullTypeGradError, match="only 4 derivatives"):
        graphc.grad(y, x)


def test_an_override_that_raises_spoils_only_the_gradient(duplicate):
    x = T.dscalar()
    x, y = duplicate((x, graphc.OpFromGraph([x], [2 * x], grad_overrides=lambda xs, gs: 1 / 0)(x)))
    assert y.eval({x: 1}) == 2
    with pytest.raises(graphc.NullTypeGradError, match="ZeroDivisionError"):
        graphc.grad(y, x)
    y.owner.op.set_grad_overrides(lambda xs, gs: [7 * gs[0]])
    assert graphc.grad(y, x).eval({x: 1}) == 7


def test_picklers_that_take_turns_keep_their_own_identities():
    x = T.dscalar()
    files = [io.BytesIO(), io.BytesIO()]
    picklers = [pickle.Pickler(file) for file in files]
    for k in range(3):
        for pickler in picklers:
            pickler.dump(x + k)
            pickle.dumps(x * k)
    for file in files:
        unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
        assert len({unpickler.load().owner.inputs[0] for _ in range(3)}) == 1


def test_threads_pickle_at_once():
    chain = [T.dscalar()]
    for _ in range(200):
        chain.append(-chain[-1])
    with ThreadPoolExecutor(4) as pool:
        for twin in pool.map(WAYS["protocol 0 in Python"], [chain] * 4):
            assert all(y.owner.inputs[0] is x for x, y in itertools.pairwise(twin))


def test_a_dump_holds_nothing_afterwards_even_if_it_failed():
    w = graphc.shared(1.0)
    w.lock = threading.Lock()
    with pytest.raises(TypeError, match="lock"):
        pickle.dumps(w)
    del w.lock
    assert WAYS["pickle"](w).get_value() == 1
    alive, w = weakref.ref(w), None
    gc.collect()
    assert alive() is None


def test_the_cost_is_linear_in_a_model_of_many_parts():
    def size(count):
        parts = [T.dscalar()]
        for _ in range(count):
            w = graphc.shared(1.0)
            w.default_update = parts[-1] * w
            parts.append(w)
        return max(len(pickle.dumps(parts)), len(pickle.dumps(parts[::-1])))

    assert size(800) < 4.5 * size(200)


def test_a_chain_of_20000_ops():
    x = y = T.dscalar()
    for _ in range(20_000):
        y = -y
    x, y = WAYS["pickle"]((x, y))
    for _ in range(20_000):
        (y,) = y.owner.inputs
    assert y is x


def test_a_graph_of_2_to_the_60_paths(duplicate):
    x = y = T.dscalar()
    for _ in range(60):
        y = y + y
    x, y, f = duplicate((x, y, graphc.function([x], y)))
    assert f(1) == graphc.grad(y, x).eval({x: 1}) == 2.0**60


def test_overrides_nested_50_deep(duplicate):
    x = T.dscalar()
    op = graphc.OpFromGraph([x], [x * x])
    for _ in range(50):
        op = graphc.OpFromGraph(
            [x], [op(x)], grad_overrides=lambda xs, gs, op=op: [2 * gs[0] * graphc.grad(op(xs[0]), xs[0])]
        )
    y = duplicate(op)(x)
    assert graphc.function([x], [y, graphc.grad(y, x)])(3) == [9, 6 * 2.0**50]


def test_a_spawned_process_runs_a_pickled_function():
    x, w = T.dvector(), graphc.shared(np.array([1.0, 2.0]))
    f = graphc.function([x], Scale(3)(x) * w, "native")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(operator.call, f, [1, 1]).result().tolist() == [3, 6]


def test_a_nest_of_endless_overrides_is_stored_to_fewer_orders(monkeypatch):
    monkeypatch.setattr("graphc.custom.subgraph.MOST_STORED_OPS", 3)

    def around(inner):
        return graphc.custom_gradient(lambda v, n: (inner(v, n), lambda g: g * inner(v, n + 1)))

    x, nest = T.dscalar(), lambda v, _: T.exp(v)
    for _ in range(8):
        nest = around(nest)
    x, y = pickle.loads(pickle.dumps((x, nest(x, 0))))
    slope = graphc.grad(y, x)
    assert slope.eval({x: 1}) == pytest.approx(np.e)
    with pytest.raises(graphc.NullTypeGradError, match="only 1 derivative"):
        graphc.grad(slope, x)


def test_streams_keep_updates_that_were_taken_from_their_states(duplicate):
    streams = T.random.RandomStreams(1)
    streams.uniform().rng.default_update = None
    ((state, update),) = duplicate(streams).updates()
    graphc.function([], [], updates={state: update})()
    assert state.default_update is None and state.get_value()[1] == 1


def test_an_elementwise_function_stays_itself(duplicate):
    assert duplicate([T.exp, T.add, T.where]) == [T.exp, T.add, T.where]

"""What depends on how an expression was written holds for every copy of it."""

import copy
import pickle

import numpy as np
import pytest

import graphc
import graphc.tensor as T

M, ROWS = np.arange(24.0).reshape(2, 3, 4), np.array([1, 0])
KEYS = {
    "integer": lambda m: 1,
    "slice": lambda m: np.s_[1:],
    "empty": lambda m: (),
    "new axis": lambda m: None,
    "new axis and slice": lambda m: np.s_[None, ..., 1:],
    "array": lambda m: ROWS,
    "slice and array": lambda m: np.s_[1:, ROWS],
    "separated arrays": lambda m: np.s_[ROWS, None, 1:, ROWS],
    "mask": lambda m: m > 5,
    "scalar mask": lambda m: m.sum() > 0,
    "mask of an axis": lambda m: np.s_[:, m[0, :, 0] > 2],
}


@pytest.fixture(autouse=True)
def reference_mode():
    with graphc.config.change_flags(mode="reference"):
        yield


@pytest.fixture(params=["clone", "file", "pickle", "deepcopy", "pickle of a clone"])
def duplicate(request, tmp_path):
    """Copies a list of an input and expressions of it."""

    def cloned(things):
        other = things[0].type()
        return [other, *graphc.clone(things[1:], {things[0]: other})]

    def through_file(things):
        graphc.save(things, tmp_path / "copy")
        return graphc.load(tmp_path / "copy")

    return {
        "clone": cloned,
        "file": through_file,
        "pickle": lambda things: pickle.loads(pickle.dumps(things)),
        "deepcopy": copy.deepcopy,
        "pickle of a clone": lambda things: pickle.loads(pickle.dumps(cloned(things))),
    }[request.param]


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_selection_can_be_updated(duplicate, key):
    m = T.dtensor3()
    m, selected = duplicate([m, m[key(m)]])
    assigned, added = M.copy(), M.copy()
    assigned[key(M)] = -1
    added[key(M)] *= 2
    np.testing.assert_array_equal(T.set_subtensor(selected, -1).eval({m: M}), assigned)
    np.testing.assert_array_equal(T.inc_subtensor(selected, selected).eval({m: M}), added)


def test_an_update_goes_back_by_one_key(duplicate):
    m = T.dtensor3()
    m, twice, once, transposed = duplicate([m, m[1:][:, ROWS], m[1:, ROWS], m[1:].T])
    assert T.set_subtensor(twice, 0).eval({m: M}).shape == (1, 3, 4)
    assert T.set_subtensor(once, 0).eval({m: M}).shape == (2, 3, 4)
    with pytest.raises(TypeError, match="indexed variable"):
        T.set_subtensor(transposed, 0)


def test_a_number_under_a_mask_is_a_switch(duplicate):
    m = T.dtensor3()
    m, selected = duplicate([m, m[m > 5]])
    assert T.set_subtensor(selected, 0).owner.op is T.switch


def test_a_selection_whose_chain_was_cut_is_refused():
    selected = T.dtensor3()[1:, ROWS]
    inner = selected.owner.inputs[0]
    with pytest.raises(TypeError, match="indexed variable"):
        T.set_subtensor(graphc.clone(selected, {inner: inner.type()}), 0)


def test_a_shape_unpacks(duplicate):
    row = T.drow()
    row, shape, one, length, empty = duplicate([row, row.shape, *row.shape, row.sum().shape])
    given = {row: np.ones((1, 5))}
    assert [n.eval(given) for n in shape] == [1, 5] and list(empty) == [] and shape[1] is shape[1]
    assert T.zeros(shape).broadcastable == (True, False) and (T.fscalar() * shape[1]).dtype == "float32"
    for entries in (shape, [one, length]):
        assert [T.set_subtensor(n, 9).eval(given).tolist() for n in entries] == [[9, 5], [1, 9]]
    with pytest.raises(IndexError, match="shape of 2 axes"):
        shape[2]


def test_a_comparison_keeps_its_truth_value(duplicate):
    v, ones = T.dvector(), np.ones(2)
    v, *results = duplicate([v, v == 1, v == v, v != 1, ones == v, ones != v, v < 1, ones < v])
    assert [bool(y) for y in results[:-2]] == [False, True, True, False, True]
    for ordering in results[-2:]:
        with pytest.raises(TypeError, match="no truth value"):
            bool(ordering)


def test_a_copy_is_evaluated_from_its_own_inputs(duplicate):
    v = T.dvector("v")
    y = 2 * v
    assert y.eval({"v": [1]}) == 2
    v, y = duplicate([v, y])
    assert y.eval({v: [2]}) == 4


def test_the_next_use_of_an_op_draws_anew(duplicate):
    v = T.dvector()
    noisy = graphc.OpFromGraph([v], [v + T.random.RandomStreams(1).normal(v.shape)])
    v, first = duplicate([v, noisy(v)])
    a, b = graphc.function([v], [first, first.owner.op(v)])([0.0])
    assert a != b

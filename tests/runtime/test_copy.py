"""`Function.copy`."""

import pickle

import numpy as np
import pytest

import graphc
import graphc.tensor as T


def test_a_copy_swaps_shared_variables_or_drops_updates(mode):
    x, a, b, rate = T.vector(), graphc.shared(np.ones(2)), graphc.shared(np.full(3, 10.0)), graphc.shared(2.0)
    f = graphc.function([x], {"gap": x - a}, updates={a: a + rate * x}, name="track")
    swapped, frozen = f.copy(swap={a: b}), f.copy(delete_updates=True)
    assert swapped([1, 2, 3])["gap"].tolist() == [-9, -8, -7] and frozen([5, 5])["gap"].tolist() == [4, 4]
    assert (a.get_value().tolist(), b.get_value().tolist()) == ([1, 1], [12, 14, 16])
    assert (frozen.get_shared(), frozen.name) == ([a], "track copy")


def test_a_swap_reaches_defaults_and_may_exchange_or_merge(mode):
    x, (a, b, c) = T.scalar(), [graphc.shared(value) for value in (1.0, 10.0, 100.0)]
    f = graphc.function([graphc.In(x, value=c)], x + a - b)
    assert [f.copy(swap=swap)() for swap in ({a: b, b: a}, {a: b}, {c: a})] == [109, 100, -8]


def test_a_copy_without_updates_does_not_store_a_value_given_for_state(mode):
    x, y, other = T.scalar("x"), T.scalar("y"), graphc.shared(7.0)
    state = graphc.shared(np.float32(1))
    f = graphc.function([graphc.In(x, value=state, update=state + 1), graphc.In(y, value=other)], x * y)
    frozen = f.copy(delete_updates=True)
    assert [frozen(10, 2), frozen(y=2), state.get_value()] == [20, 2, 1]
    assert [f(), frozen(), pickle.loads(pickle.dumps(frozen))(3)] == [7, 14, 21]
    assert f.copy(swap={state: graphc.shared(np.float32(5))}, delete_updates=True)() == 35


def test_bad_swaps():
    a, b = graphc.shared(1.0, "a"), graphc.shared(2.0, "b")
    f = graphc.function([], updates={a: b, b: a})
    with pytest.raises(ValueError, match="'c' is not a shared variable of this function"):
        f.copy(swap={graphc.shared(0.0, "c"): a})
    with pytest.raises(TypeError, match="another shared float64 scalar, not a shared int64"):
        f.copy(swap={a: graphc.shared(1)})
    with pytest.raises(ValueError, match="'b' would have two updates"):
        f.copy(swap={a: b})

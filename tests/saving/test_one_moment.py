"""What is stored while another thread trains has the values of one moment."""

import copy
import io
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.saving.tables import Writer

COPIERS = {
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
    "pickle in Python": lambda thing: pickle.loads(pickle._dumps(thing)),
    "deepcopy": copy.deepcopy,
}


@pytest.fixture
def model(mode, monkeypatch):
    """Another thread takes a step before each record of the copy is written."""
    variables = [graphc.shared(np.zeros(size)) for size in (2, 5000, 2, 5000)]
    step = graphc.function([], [], updates={w: T.inc_subtensor(w[[0]], 1) for w in variables})
    number = Writer._number
    with ThreadPoolExecutor(1) as pool:
        pool.submit(step).result()
        monkeypatch.setattr(Writer, "_number", lambda *given: (pool.submit(step).result(20), number(*given)))
        yield variables, step


def assert_of_one_moment(copies, originals):
    (steps,) = {w.get_value()[0] for w in copies}
    assert len(copies) == len(originals) and 0 < steps < originals[0].get_value()[0]


def test_a_file(model, tmp_path):
    variables, step = model
    graphc.save({"first": variables[0], "step": step}, tmp_path / "model")
    assert_of_one_moment(graphc.load(tmp_path / "model")["step"].get_shared(), variables)


@pytest.mark.parametrize("way", COPIERS)
def test_variables_that_are_met_one_at_a_time(model, way):
    variables, step = model
    assert_of_one_moment(COPIERS[way](step).get_shared(), variables)
    layers = COPIERS[way]({i: SimpleNamespace(w=w) for i, w in enumerate(variables)})
    assert_of_one_moment([layer.w for layer in layers.values()], variables)


@pytest.fixture
def idle_thread():
    thread = threading.Thread(target=(done := threading.Event()).wait)
    thread.start()
    yield
    done.set()
    thread.join()


def test_a_pickler_sees_what_its_own_thread_stores_between_dumps(mode, idle_thread):
    variables = [graphc.shared(0.0) for _ in range(3)]
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dump(variables[0])
    variables[1].set_value(1.0)
    graphc.function([], [], updates={variables[2]: 2.0})()
    pickler.dump([*variables[1:], graphc.shared(3.0)])
    unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
    assert [w.get_value() for w in [unpickler.load(), *unpickler.load()]] == [0, 1, 2, 3]


@pytest.mark.parametrize("way", ["pickle", "deepcopy"])
def test_a_copy_keeps_no_other_value_alive(way, idle_thread):
    other = graphc.shared(np.zeros(3))
    old = weakref.ref(other.get_value(borrow=True))
    COPIERS[way]([graphc.shared(1.0)])
    other.zero()
    assert old() is None

"""PyTensor's functions in the mode: their state, their errors, and what runs in Python."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

pytest.importorskip("pytensor", reason="PyTensor and PyMC need Python 3.12, and the extra `pymc`")

import pytensor
import pytensor.scalar as ps
import pytensor.sparse as sparse
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.conditional.op import ifelse
from pytensor.graph import Apply, Op
from pytensor.link.c.op import COp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.basic import NormalRV
from pytensor_mode.helpers import assert_close, compiled, normal

from graphc.pytensor import python_ops

V, M = normal(3), normal(3, 3)


class Double(Op):
    def __init__(self):
        self.calls = 0

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        self.calls += 1
        if not np.isfinite(inputs[0]).all():
            raise FloatingPointError("not finite")
        outputs[0][0] = 2 * inputs[0]


def draw(distribution, *parameters, rng, **options):
    return distribution(*parameters, rng=rng, return_next_rng=True, **options)


def text_of(error):
    return "\n".join([str(error.value), *getattr(error.value, "__notes__", ())])


def test_updates_are_made_together_and_not_after_an_error():
    a, b, x = pytensor.shared(V), pytensor.shared(2 * V), pt.dvector("x")
    f = compiled([x], [], updates={a: b + x, b: a})
    f(V)
    with pytest.raises(ValueError):
        f(np.ones(2))
    assert_close([a.get_value(), b.get_value()], [3 * V, V])


def test_results_share_no_memory():
    x = pt.dvector("x")
    f = compiled([x], [x, x + 0, pt.exp(x), pt.exp(x), pt.as_tensor(V)])
    arrays = [V, *f(V), *f(V)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_scalars_stay_scalars():
    x = ps.float64("x")
    result = compiled([x], ps.exp(x) + 1)(0.0)
    assert result == 2 and isinstance(result, np.float64)


def test_draws_are_those_of_the_generator():
    rng, mean = pytensor.shared(np.random.default_rng(1)), pt.dvector("mean")
    state, first = draw(pt.random.normal, mean, 2, size=(2, 3), rng=rng)
    state, second = draw(pt.random.poisson, pt.exp(first), rng=state)
    state, third = draw(pt.random.dirichlet, pt.exp(mean), rng=state)
    f, twin = compiled([mean], [first, second, third], updates={rng: state}), np.random.default_rng(1)
    for _ in range(2):
        normals = twin.normal(V, 2, (2, 3))
        assert_close(f(V), [normals, twin.poisson(np.exp(normals)), twin.dirichlet(np.exp(V))])


def test_a_generator_with_no_update_is_left_alone():
    rng, given = pt.random.type.random_generator_type("rng"), np.random.default_rng(1)
    state, value = draw(pt.random.uniform, rng=rng)
    f, expected = compiled([rng], [state, value]), np.random.default_rng(1).uniform(size=2)
    assert f(given)[1] == f(given)[1] == expected[0]
    assert f(given)[0].uniform() == expected[1]


def test_a_branch_does_not_return_the_callers_generator():
    rng, c, given = pt.random.type.random_generator_type("rng"), pt.bscalar("c"), np.random.default_rng(1)
    f = compiled([c, rng], ifelse(c, rng, draw(pt.random.uniform, rng=rng)[0]))
    assert f(1, given).uniform() == given.uniform()


def test_ops_that_work_in_place():
    x, rng = pt.dvector("x"), pt.random.type.random_generator_type("rng")
    grown = pt.exp(x)
    negated = Elemwise(ps.neg, {0: 0})(grown)
    draws = [draw(NormalRV(inplace=True), 0, 1, rng=rng)[1], draw(pt.random.uniform, rng=rng)[1]]
    expected = [np.random.default_rng(1).normal(), np.random.default_rng(1).uniform()]
    for order in (1, -1):
        inputs, outputs = [x, pytensor.In(rng, mutable=True)], [negated, grown + 1, *draws[::order]]
        f = pytensor.function(inputs, outputs, mode=Mode("graphc", None), accept_inplace=True)
        assert_close(f(V, np.random.default_rng(1)), [-np.exp(V), np.exp(V) + 1, *expected[::order]])


@pytest.mark.parametrize("wrap", [lambda x, y: y, lambda x, y: OpFromGraph([x], [y])(x)])
def test_only_the_branch_that_is_taken_runs(wrap):
    x, op = pt.dvector("x"), Double()
    f = compiled([x], wrap(x, ifelse(x.shape[0] > 3, op(x) + x[3], -x)))
    assert_close(f(V), -V)
    assert op.calls == 0
    assert_close(f(np.ones(4)), np.full(4, 3))
    assert op.calls == 1


def test_an_op_that_is_bound_to_fail_does_so_only_if_it_is_reached():
    x, c = pt.dvector("x"), pt.bscalar("c")
    f = compiled([x, c], ifelse(c, pt.split(x, [4, -1], n_splits=2)[0], x))
    assert_close(f(V, 0), V)
    with pytest.raises(ValueError):
        f(V, 1)


def test_values_that_are_not_real_tensors():
    s, z = sparse.csr_dmatrix("s"), pt.zvector("z")
    f = compiled([s, z], [s.T * 2, sparse.dot(s, abs(z)), z * z[::-1]])
    matrix, product, squares = f(scipy.sparse.csr_matrix(M), V + 1j)
    assert_close([matrix.toarray(), product, squares], [2 * M.T, M @ abs(V + 1j), (V + 1j) * (V[::-1] + 1j)])


def test_float16_computes_in_float32():
    h, x = pt.vector("h", dtype="float16"), pt.dvector("x")
    f = compiled([h, x], [h * h[::-1] / h.sum(), (x / 3).astype("float16").astype("float64")])
    ratios, thirds = f(np.array([300, 500], "float16"), V)
    assert ratios.dtype == "float16" and ratios.tolist() == [187.5, 187.5]
    assert np.array_equal(thirds, (V / 3).astype("float16"))


def test_an_op_with_only_a_thunk():
    class Thunked(Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            raise NotImplementedError

        def make_thunk(self, node, storage, computed, no_recycling, impl=None):
            def thunk():
                storage[node.outputs[0]][0] = storage[node.inputs[0]][0][1:]

            return thunk

    x = pt.dvector("x")
    assert_close(compiled([x], Thunked()(x + 1) * 2)(V), 2 * V[1:] + 2)


@pytest.mark.skipif(not pytensor.config.cxx, reason="needs a C++ compiler")
def test_an_op_with_only_c_code():
    class Triple(COp):
        __props__ = ()
        itypes = otypes = (ps.float64,)

        def perform(self, node, inputs, outputs):
            raise NotImplementedError

        def c_code(self, node, name, inputs, outputs, sub):
            return f"{outputs[0]} = 3 * {inputs[0]};"

        def c_code_cache_version(self):
            return ()

    x = ps.float64("x")
    assert compiled([x], Triple()(x) + 1)(2.0) == 7


def test_python_ops_looks_inside_loops():
    x, op = pt.dmatrix("x"), Double()
    f = compiled([x], pytensor.scan(lambda row, h: op(row * h), x, x[0], return_updates=False))
    assert python_ops(f) == [op]
    with pytest.raises(TypeError, match="graphc has compiled"):
        python_ops(pytensor.function([x], x, mode=Mode("py", None)))


@pytest.mark.parametrize("duplicate", [lambda f: pickle.loads(pickle.dumps(f)), copy.deepcopy])
def test_a_duplicate_has_its_own_state(duplicate):
    rng, x = pytensor.shared(np.random.default_rng(1)), pt.dscalar("x")
    state, value = draw(pt.random.normal, x, rng=rng)
    f, expected = compiled([x], value, updates={rng: state}), np.random.default_rng(1).normal(size=2)
    assert f(0) == expected[0]
    assert duplicate(f)(0) == f(0) == expected[1]


def test_a_copy_may_swap_a_shared_variable():
    w, x = pytensor.shared(V), pt.dvector("x")
    f = compiled([x], x * w)
    assert_close([f.copy(swap={w: pytensor.shared(2 * V)})(V), f(V)], [2 * V * V, V * V])


def test_copies_run_in_threads():
    z = pt.zvector("z")
    f = compiled([z], Double()(abs(z)) * z)

    def run(k):
        own = copies[k]
        return all(np.allclose(own(k * V + 1j), 2 * abs(k * V + 1j) * (k * V + 1j)) for _ in range(50))

    copies = [f.copy() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(run, range(3)))


class Refusal(Exception):
    pass


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: x[5] + 1, IndexError),
        (lambda x: pt.exp(x + x[1:]), ValueError),
        (lambda x: x.reshape((2, 2)) * 2, ValueError),
        (lambda x: pt.specify_shape(x, 4) * 2, AssertionError),
        (lambda x: CheckAndRaise(Refusal, "no {braces}")(x, x[0] > 99) * 2, Refusal),
        (lambda x: Double()(x / 0) + 1, FloatingPointError),
        (
            lambda x: pytensor.scan(lambda i, h: h + x[i], pt.arange(9), x[0], return_updates=False),
            IndexError,
        ),
    ],
)
def test_an_error_names_the_users_line(build, error):
    x = pt.dvector("x")
    f = compiled([x], build(x))
    with pytest.raises(error) as caught:
        f(V)
    assert f"{__file__}:{inspect.getsourcelines(build)[1]}" in text_of(caught)


def test_an_axis_broadcasts_only_if_its_type_says_so():
    """PyTensor's gradient would be wrong otherwise."""
    x, y = pt.dvectors("x", "y")
    for output in (x * y, pt.alloc(y, 2, x.shape[0]), x[x.argsort()].set(y)):
        with pytest.raises(ValueError, match="Runtime broadcasting"):
            compiled([x, y], output)(V, V[:1])

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.gradient import GradientError, grad_scale, verify_grad, zero_grad

pytestmark = pytest.mark.usefixtures("mode")
POINT = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_tells_right_from_wrong(dtype):
    point = [POINT.astype(dtype), POINT.T.astype(dtype)]
    verify_grad(lambda a, b: T.sin(a @ b), point)
    with pytest.raises(GradientError, match="input 1"):
        verify_grad(lambda a, b: T.sin(a @ grad_scale(b, 1.2)), point)


def test_the_error_says_where_and_how_many():
    with pytest.raises(GradientError, match=r"input 0 is 0\.0 at index \(1, 0\).*3 of 6"):
        verify_grad(lambda a: a[0] + zero_grad(a[1]), [POINT])


def test_it_finds_errors_that_a_plain_sum_would_hide():
    a = T.matrix()
    flip = graphc.OpFromGraph([a], [a[::-1]], grad_overrides=lambda inputs, gradients: gradients)
    with pytest.raises(GradientError):
        verify_grad(flip, [POINT])


def test_nan_is_a_failure():
    with pytest.raises(GradientError, match="nan"):
        verify_grad(T.sqrt, [POINT])


def test_either_tolerance_can_pass_an_element():
    def nearly(a):
        return grad_scale(a, 1.01)

    with pytest.raises(GradientError):
        verify_grad(nearly, [POINT])
    verify_grad(nearly, [POINT], abs_tol=0.1)
    verify_grad(nearly, [POINT], rel_tol=0.1)


def test_the_step_can_be_chosen():
    verify_grad(abs, [POINT], rng=np.random.RandomState(0), n_tests=1)
    with pytest.raises(GradientError):
        verify_grad(abs, [POINT], eps=0.5)


def test_it_holds_integers_fixed_and_changes_nothing():
    point, count = POINT.copy(), graphc.shared(1.0)
    count.default_update = count + 1
    verify_grad(lambda a, i, s, unused: a[i] * s * count, [point, [1, 1, 0], 2.0, np.ones(1)])
    assert (point == POINT).all() and count.get_value() == 1


def test_malformed_arguments():
    with pytest.raises(TypeError, match="list"):
        verify_grad(T.exp, POINT)
    with pytest.raises(TypeError, match="one variable"):
        verify_grad(lambda a: [a, a], [POINT])
    with pytest.raises(TypeError, match="no float"):
        verify_grad(T.exp, [[1, 2]])

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal
from support import check_derivatives, run

from graphc.tensor import linalg


def numbers(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


@pytest.mark.parametrize(
    "blocks",
    [
        [numbers(2, 3)],
        [numbers(2, 3), numbers(3, 1).astype("int32"), numbers(2), numbers()],
        [numbers(0, 2), numbers(2, 2), numbers(3, 0), numbers(0)],
        [np.eye(2, dtype=bool), np.ones((1, 2), bool)],
    ],
)
def test_block_diag_is_scipys(mode, blocks):
    (got,) = run(lambda *xs: [linalg.block_diag(*xs)], *blocks)
    assert_array_equal(got, scipy.linalg.block_diag(*blocks), strict=True)


def test_stacks_of_blocks_broadcast(mode):
    a, b, c = numbers(2, 1, 2, 2), numbers(3, 1, 2), numbers(2, 1)
    (got,) = run(lambda *xs: [linalg.block_diag(*xs)], a, b, c)
    assert_array_equal(got, [[scipy.linalg.block_diag(x, y, c) for y in b] for (x,) in a])
    check_derivatives(lambda *xs: [linalg.block_diag(*xs) ** 2], a, b, c)


def test_no_blocks():
    assert linalg.block_diag().eval().shape == (1, 0)

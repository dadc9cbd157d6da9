"""`theano.tests.unittest_tools`, with which Theano's manual has users test their own ops."""

import unittest
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.compat.flags import config
from graphc.compat.functions import function
from graphc.compat.gradients import verify_grad
from graphc.ir.graph import Variable

__all__ = ["InferShapeTester", "assert_allclose", "fetch_seed", "seed_rng", "verify_grad"]


def fetch_seed(pseed: int | None = None) -> int | None:
    seed = pseed or config.unittests.rseed
    return None if seed == "random" else int(seed)


def seed_rng(pseed: int | None = None) -> int | None:
    np.random.seed(seed := fetch_seed(pseed))
    return seed


def assert_allclose(expected: Any, value: Any, rtol: float | None = None, atol: float | None = None) -> None:
    is_single = any(np.asarray(x).dtype == "float32" for x in (expected, value))
    rtol, atol = 1e-5 if rtol is None else rtol, (1e-5 if is_single else 1e-8) if atol is None else atol
    value, expected = np.broadcast_arrays(value, expected)
    np.testing.assert_allclose(value, expected, rtol, atol)


class InferShapeTester(unittest.TestCase):
    def setUp(self) -> None:
        seed_rng()

    def _compile_and_check(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], numeric_inputs: Any, *_: Any, **__: Any
    ) -> None:
        """Every call checks an op's results against its `infer_shape`, so one call is the test."""
        function(inputs, outputs, on_unused_input="ignore")(*numeric_inputs)

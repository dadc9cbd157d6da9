"""Comparing results with closed forms and finite differences."""

import numpy as np


def close(got, want, rtol=1e-9, atol=1e-12):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def numeric_grad(f, x, h=1e-6):
    out = np.zeros(x.shape)
    for i in np.ndindex(*x.shape):
        step = np.zeros(x.shape)
        step[i] = h
        out[i] = (f(x + step) - f(x - step)) / (2 * h)
    return out

"""Comparing expressions with NumPy. The cases of one check share a compiled function."""

import inspect
import linecache

import numpy as np
import pytest

import graphc
import graphc.tensor as T


def normal(*shape, dtype="float64"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def counting(*shape, dtype="float64"):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def variables_like(arrays):
    return [T.tensor(a.dtype, [False] * a.ndim, f"input{i}") for i, a in enumerate(arrays)]


def source_of(case):
    code = case.__code__
    return linecache.getline(code.co_filename, code.co_firstlineno).strip()


def assert_same(got, want, label="", dtypes=True):
    want = np.asarray(want)
    assert got.shape == want.shape, label
    assert not dtypes or got.dtype == want.dtype, label
    if got.dtype.kind == "f":
        tolerance = 2e-5 if got.dtype == "float32" else 1e-11
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def _flat(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def agree(cases, *arrays, also=(), dtypes=True):
    """Checks each case on `arrays`, and on each further set of arguments in `also`.

    A case is `f(xp, *inputs)`, run with graphc.tensor and with NumPy, or a pair of functions of the inputs.
    """
    pairs = [
        case if isinstance(case, tuple) else (lambda *a, f=case: f(T, *a), lambda *a, f=case: f(np, *a))
        for case in cases
    ]
    labels = [
        f"{i}: {source_of(case[0] if isinstance(case, tuple) else case)}" for i, case in enumerate(cases)
    ]
    inputs = variables_like([np.asarray(a) for a in arrays])
    built = [_flat(ours(*inputs)) for ours, _ in pairs]
    f = graphc.function(inputs, [y for outputs in built for y in outputs], on_unused_input="ignore")
    for arguments in [arrays, *also]:
        values = iter(f(*arguments))
        for label, outputs, (_, theirs) in zip(labels, built, pairs, strict=True):
            with np.errstate(all="ignore"):
                wanted = _flat(theirs(*arguments))
            for output, want in zip(outputs, wanted, strict=True):
                got = next(values)
                assert (got.dtype, got.ndim) == (output.dtype, output.ndim), label
                assert all(got.shape[axis] == 1 for axis in np.flatnonzero(output.broadcastable)), label
                assert_same(got, want, label, dtypes)


def gradients_agree(cases, *arrays):
    """Checks the gradient of each `f(*inputs)`, for every float input, against central differences."""
    arrays = [np.array(a) for a in arrays]
    inputs = variables_like(arrays)
    varied = [i for i, a in enumerate(arrays) if a.dtype.kind == "f"]
    outputs = [case(*inputs).flatten() for case in cases]
    costs = [(y * T.cos(T.arange(y.shape[0]) + 1.0)).sum() for y in outputs]
    slopes = [T.grad(cost, inputs[i], disconnected_inputs="ignore") for i in varied for cost in costs]
    got = iter(graphc.function(inputs, slopes, on_unused_input="ignore")(*arrays))
    value = graphc.function(inputs, costs, mode="reference", on_unused_input="ignore")
    for i in varied:
        want = np.zeros((len(cases), *arrays[i].shape))
        for index in np.ndindex(arrays[i].shape):
            for sign in (1, -1):
                moved = [a.copy() for a in arrays]
                moved[i][index] += sign * 1e-6
                want[(slice(None), *index)] += sign * np.array(value(*moved)) / 2e-6
        for case, expected in zip(cases, want, strict=True):
            np.testing.assert_allclose(next(got), expected, rtol=1e-5, atol=1e-6, err_msg=source_of(case))


def refused(error, pattern, build):
    """`build`, a lambda, raises an error that matches and ends with the line of the lambda."""
    with pytest.raises(error, match=pattern) as caught:
        build()
    assert inspect.getfile(build) in str(caught.value).splitlines()[-1]


def fails_at_call(error, output, values, pattern=None):
    f = graphc.function(list(values), output, on_unused_input="ignore")
    with pytest.raises(error, match=pattern):
        f(*values.values())

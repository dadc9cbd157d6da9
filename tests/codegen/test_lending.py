"""Temporaries that live in the memory of an output."""

import numpy as np
from support import sample

import graphc
import graphc.tensor as T
from graphc.passes import probe


def test_a_layers_activations_borrow_the_memory_of_its_gradients(monkeypatch):
    interfaces = []
    monkeypatch.setattr(
        probe,
        "OBSERVERS",
        [*probe.OBSERVERS, lambda name, r: name == "schedule" and interfaces.append(r.interface)],
    )
    x, a, b = T.dmatrices("xab")
    f = graphc.function([x, a, b], graphc.grad((T.tanh(x @ a) @ b).sum(), [a, b]))
    a, b = sample((300, 400)) / 20, sample((400, 300), seed=1)
    for rows in (100, 120, 500):
        x = sample((rows, 300), seed=rows)
        h, ones = np.tanh(x @ a), np.ones((rows, 300))
        for got, expected in zip(f(x, a, b), [x.T @ (ones @ b.T * (1 - h * h)), h.T @ ones], strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-9)
    assert interfaces[0].outputs.keys() & interfaces[0].hosts.values()

"""The race's workloads, as they are and at the sizes of the GPU benchmark."""

import runpy
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from codegen.cuda.assembler import spilled_bytes
from support import variable_for

import graphc
from graphc.codegen.cuda.pipeline import generate
from graphc.ir.traversal import Graph
from graphc.passes import pipeline
from graphc.passes.inline import inline_calls

with patch.object(sys, "path", list(sys.path)):
    BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "gpu.py"))
WORKLOADS, SCALES = BENCHMARK["WORKLOADS"], BENCHMARK["SCALES"]
QUICK = ["hierarchical", "softmax_loss", "mlp"]


def graph_of(name):
    loss, arrays, wrt = WORKLOADS[name][1]()
    inputs = list(map(variable_for, arrays))
    cost = loss(BENCHMARK["frontends"].load("graphc"), *inputs)
    return inputs, [cost, *graphc.grad(cost, inputs[:wrt])], arrays


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in WORKLOADS]
)
def test_values(gpu, name):
    inputs, outputs, arrays = graph_of(name)
    results, expected = (graphc.function(inputs, outputs, mode)(*arrays) for mode in ("native", "reference"))
    for got, wanted in zip(results, expected, strict=True):
        assert np.linalg.norm(got - wanted) <= 1000 * np.finfo(got.dtype).eps * np.linalg.norm(wanted)


@pytest.mark.parametrize("name", WORKLOADS)
def test_kernels_assemble_without_spills(name):
    inputs, outputs, arrays = graph_of(name)
    shapes = [tuple(SCALES.get(name, {}).get(n, n) for n in array.shape) for array in arrays]
    plan = generate(pipeline.program_for(pipeline.GPU, inline_calls(Graph(inputs, outputs)), shapes), [])
    assert spilled_bytes(plan.source) == 0

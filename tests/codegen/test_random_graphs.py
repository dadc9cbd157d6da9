"""A quick run of the differential test."""

import pytest
from codegen.random_graphs import RandomGraph
from support import OLDER_PROCESSORS, generate_for


@pytest.mark.parametrize("seed", range(60))
def test_native_code_agrees_with_the_reference(seed):
    RandomGraph(seed).check()


@pytest.mark.parametrize("seed", range(100, 115))
@pytest.mark.parametrize("processor", OLDER_PROCESSORS)
def test_on_older_processors(processor, seed, monkeypatch):
    generate_for(processor, monkeypatch)
    RandomGraph(seed).check()

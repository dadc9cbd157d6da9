"""A quick run of the differential test."""

import pytest
from codegen.random_graphs import check_seed
from support import OLDER_PROCESSORS, generate_for


@pytest.mark.parametrize("seed", range(60))
def test_native_code_agrees_with_the_reference(seed):
    check_seed(seed)


@pytest.mark.parametrize("seed", range(100, 115))
@pytest.mark.parametrize("processor", OLDER_PROCESSORS)
def test_on_older_processors(processor, seed, monkeypatch):
    generate_for(processor, monkeypatch)
    check_seed(seed)

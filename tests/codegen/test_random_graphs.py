"""A quick run of the differential test."""

import pytest
from codegen.random_graphs import check_seed
from support import OLDER_PROCESSORS, generate_for, some_slow


@pytest.mark.parametrize("seed", some_slow(range(30), range(30, 200)))
def test_native_code_agrees_with_the_reference(seed):
    check_seed(seed)


@pytest.mark.parametrize("seed", some_slow(range(200, 208), range(208, 240)))
@pytest.mark.parametrize("processor", OLDER_PROCESSORS)
def test_on_older_processors(processor, seed, monkeypatch):
    generate_for(processor, monkeypatch)
    check_seed(seed)

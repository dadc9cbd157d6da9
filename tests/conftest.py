import os

import pytest

import graphc

# Tests compile what they run, and leave the user's cache alone. Those in cache/ turn on one of their own.
os.environ["GRAPHC_CACHE_MB"] = "0"


@pytest.fixture(params=["native", "reference"])
def mode(request):
    """Runs a test once with generated code and once with the NumPy evaluator."""
    with graphc.config.change_flags(mode=request.param):
        yield request.param

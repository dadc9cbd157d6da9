import pytest

import graphc


@pytest.fixture(params=["native", "reference"])
def mode(request):
    """Runs a test once with generated code and once with the NumPy evaluator."""
    with graphc.config.change_flags(mode=request.param):
        yield request.param

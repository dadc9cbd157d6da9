"""A pickled function of the library is a name, which must be a public one."""

import pickle
import pickletools
from types import FunctionType

import pytest

import graphc.tensor as T


@pytest.mark.parametrize("module", [T, T.nnet, T.linalg], ids=lambda module: module.__name__)
def test_functions_pickle_by_public_paths(module):
    functions = [item for item in map(vars(module).get, module.__all__) if isinstance(item, FunctionType)]
    assert len(functions) > 10
    dumped = pickle.dumps(functions)
    assert pickle.loads(dumped) == functions
    paths = {text for _, text, _ in pickletools.genops(dumped) if str(text).startswith("graphc.tensor.")}
    assert paths <= {"graphc.tensor.nnet", "graphc.tensor.linalg"}

"""What an editor can tell from the source alone, and the docstrings that the reference is built from."""

import inspect
from pathlib import Path

import jedi
import pytest

import graphc
import graphc.tensor as T

MODULES = [graphc, graphc.gradient, T, T.nnet, T.linalg, T.random]
PROGRAM = """
import graphc
import graphc.tensor as T

x, (a, b), w = T.vector(), T.dvectors("ab"), graphc.shared(0.0)
history, updates = graphc.scan(T.exp, x)

@graphc.custom_gradient
def identity(value):
    return value, lambda g: g

"""


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """Gives the editor's view of the program, with some text added at its end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jedi.settings, "cache_directory", str(tmp_path_factory.mktemp("jedi")))
        project, python = jedi.Project(Path(graphc.__file__).parent.parent), jedi.InterpreterEnvironment()
        yield lambda text: jedi.Script(PROGRAM + text, project=project, environment=python)


def offered(script):
    return {completion.name for completion in script.complete()}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_offers_its_public_names(typed, module):
    names = offered(typed(f"{module.__name__}."))
    assert set(module.__all__) <= names and not names & {"lengths", "describe", "Gather"}


@pytest.mark.parametrize(
    "expression",
    ["x", "a", "(x + 1)", "x.sum()", "x[0]", "T.exp(x)", "graphc.grad(x, w)", "graphc.grad(x, [w])[0]"]
    + ["x.exp()", "history", "identity(x)", "graphc.OpFromGraph([x], [x])(x)"],
)
def test_an_expression_offers_the_methods_of_a_variable(typed, expression):
    names = offered(typed(f"{expression}."))
    assert {"sum", "dimshuffle", "shape"} <= names and "backward" not in names


@pytest.mark.parametrize(
    ("function", "parameter"),
    [("graphc.grad", "known_grads"), ("w.get_value", "borrow"), ("identity", "value"), ("T.exp", "inputs")]
    + [("x.sum", "keepdims")],
)
def test_a_call_shows_its_parameters(typed, function, parameter):
    assert parameter in [each.name for each in typed(f"{function}(").get_signatures()[0].params]


def test_everything_public_has_a_docstring():
    things = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
    classes = [thing for thing in things.values() if inspect.isclass(thing)]
    for owner in [*classes, type(graphc.shared(0.0)), type(graphc.function([], []))]:
        for name, member in inspect.getmembers(owner):
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                things[f"{owner.__name__}.{name}"] = member
    assert [name for name, thing in things.items() if thing is not None and not inspect.getdoc(thing)] == []

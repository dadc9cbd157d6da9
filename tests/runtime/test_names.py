"""Names are only ever shown. None reaches generated code."""

import inspect

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.codegen.llvm import parts

NAMES = [
    'quote"; ret void',
    "line\ndefine void @evil() {\n}",
    "nul\0%v1 {0} \\",
    "вес 重み",
    "\ud800",
    "core",
    "",
]


def model(name):
    x, w = T.vector(name), graphc.shared(np.ones(3), name)
    a = T.vector(name)
    square = graphc.OpFromGraph([a], [a * a], name=name)

    def negate(values):
        return -values

    negate.__name__ = name.encode(errors="replace").decode()
    steps, _ = graphc.scan(lambda v: v + T.constant(1.0, name), sequences=square(x) * w, name=name)
    steps.name = name
    return graphc.function([x], graphc.as_op([x.type], [x.type])(negate)(steps), name=name)


def test_the_generated_code_is_the_same_whatever_the_names(monkeypatch):
    sources, compile_object = set(), parts.compile_object
    monkeypatch.setattr(
        parts, "compile_object", lambda text, target: sources.add(text) or compile_object(text, target)
    )
    for name in ["plain", *NAMES]:
        assert model(name)([1, 2, 3]).tolist() == [-2, -5, -10]
    assert len(sources) == 1


@pytest.mark.parametrize("name", NAMES[:-1], ids=range(len(NAMES) - 1))
def test_any_name_serves_as_a_keyword_in_messages_and_in_the_cache(name, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GRAPHC_CACHE_MB", "1")
    x, i = T.vector(name), T.lscalar()
    for _ in range(2):
        f = graphc.function([i, x], x[i])
        assert f(1, **{name: [4, 5]}) == 5
        with pytest.raises(IndexError) as error:
            f(2, [4, 5])
        assert repr(name) in str(error.value)


def test_inputs_make_a_python_signature():
    a, b, c, d = T.scalars("input1", "not a name", "c", "d")
    f = graphc.function([a, b, c, graphc.In(d, value=1.0)], a + b + c + d)
    assert str(inspect.signature(f)) == "(input1, input1_, /, c, d=Ellipsis)"
    assert "name" in inspect.signature(type(f)).parameters

"""The generator reaches every op, and its comparisons excuse only what rounding explains."""

import itertools

import numpy as np
import pytest
from fuzz.oracles import Runner
from fuzz.programs import Recipe, write
from fuzz.rounding import Expectation
from fuzz.rules import elements
from fuzz.vocabulary import Program
from fuzz.writer import RULES

import graphc
import graphc.tensor as T
from graphc.ir.graph import Apply
from graphc.ir.op import Op
from graphc.ops.samplers import SAMPLERS
from graphc.ops.scalar import FUNCTIONS
from graphc.saving.kinds import BY_CLASS


def names_of(op):
    kind = next((BY_CLASS[base].name for base in type(op).__mro__ if base in BY_CLASS), None)
    return {kind, op.name} if kind in ("scalar", "sample") else {kind}


@pytest.mark.slow
def test_every_op_has_a_rule(monkeypatch):
    """The ops are those that a file can hold, which another test shows to be all of them."""
    missing = {kind.name for own, kind in BY_CLASS.items() if issubclass(own, Op)}
    missing |= {*FUNCTIONS, *SAMPLERS, "polygamma"}
    missing.remove("collective")  # it takes several processes, as in tests/distributed
    ops, make_node = [], Apply.__init__
    monkeypatch.setattr(
        Apply, "__init__", lambda node, op, *a, **k: ops.append(op) or make_node(node, op, *a, **k)
    )
    fruitless, fruitful = dict.fromkeys(RULES, 0), dict.fromkeys(RULES, 0)
    for seed in itertools.count():
        # A rule gets more turns for as long as it keeps bringing something new, and the more it has brought.
        name = min(RULES, key=lambda rule: fruitless[rule] / (1 + min(fruitful[rule], 3) ** 2))
        assert min(fruitless.values()) < 100, f"No rule makes {sorted(missing)}"
        unseen = {key: row for key, row in FUNCTIONS.items() if key in missing}
        monkeypatch.setattr(elements, "FUNCTIONS", unseen or FUNCTIONS)
        settings = {"rank": 2, "elements": 0, "dtype": "float64", "kind": "real", "seed": 0}
        text = write(Recipe([("unary", 0), (name, seed)], [], True, [(3,), (4,), (3,)], **settings))
        ops.clear()  # only what is in the finished program counts
        Runner(Program(text), "reference")
        found = missing & set().union(*map(names_of, ops))
        fruitless[name] = 0 if found else fruitless[name] + 1
        fruitful[name] += bool(found)
        if not (missing := missing - found):
            break


def expectation_of(expression, values, dtype="float64"):
    program = Program(f"x = listed({dtype!r}, [{values}])\noutputs = [{expression}]")
    return Runner(program, "reference").expectation(0)


@pytest.mark.parametrize(
    ("expression", "values", "excused", "wrong"),
    [
        ("T.exp(x)", [0.5, 0.25], [1e-15, 0], [1e-12, 0]),
        ("T.sin(x * 1.1)", [1e9, 0.25], [1e-7, 0], [0, 1e-12]),
        ("x.sum(keepdims=True)", [1e8 + 0.1, -1e8], [1e-8], [1e-4]),
        ("x.sum(keepdims=True)", [1e8, -1e8], [0], [1e-30]),
        ("T.floor(T.exp(x))", [0.6931471805599453, 0.5], [-1, 0], [0, -1]),
        ("T.log(x)", [0.5, 2], [0, 0], [np.nan, 0]),
    ],
)
def test_only_rounding_is_excused(expression, values, excused, wrong):
    expected = expectation_of(expression, values)
    expected.check([expected.values[0] + excused], "near")
    with pytest.raises(AssertionError, match="wrong of"):
        expected.check([expected.values[0] + wrong], "far")


@pytest.mark.parametrize(("threshold", "may_fail"), [(np.sin(1.0), True), (0.5, False)])
def test_a_failure_is_excused_only_if_rounding_can_cause_it(threshold, may_fail):
    x = T.dvector()
    f = graphc.function([x], [x[T.sin(x) >= threshold][0]], mode="reference")
    assert Expectation(lambda: f([1.0])).may_fail() == may_fail

"""Compiler bugs to plant, to show that the fuzzer finds them. Each makes a patch to enter."""

import inspect
import textwrap
from functools import partial
from unittest.mock import patch

from graphc.codegen.cpu import emit
from graphc.codegen.fusion import fuse
from graphc.codegen.lowering import indexing
from graphc.codegen.memory import in_place
from graphc.ops import reduce, scalar
from graphc.passes.simplify import arithmetic
from graphc.passes.updates import coalescing


def _edited(function, right, wrong):
    """Gives a function the code that it would have with a slip in its source."""
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(right) == 1, f"{function.__name__} has changed, so this bug needs another place"
    module = compile("from __future__ import annotations\n" + source.replace(right, wrong), "<bug>", "exec")
    (code,) = [x for x in module.co_consts if getattr(x, "co_name", None) == function.__name__]
    return patch.object(function, "__code__", code)


def _slip(function, right, wrong):
    return partial(_edited, function, right, wrong)


_TAIL = "self._iteration(loop, stop - rest, lanes, rest)"

BUGS = {
    "a tail that is one short": _slip(
        emit.Emitter._iterate_in_vectors, _TAIL, _TAIL.replace("rest)", "rest - 1)")
    ),
    "a tail with no mask": _slip(emit.Emitter._iterate_in_vectors, _TAIL, _TAIL.replace("rest)", "lanes)")),
    "fusion across iterations": _slip(
        fuse._Group.suits, "self.after.get(other, True) and self.before.get(other, True) and ", ""
    ),
    "overwriting too early": _slip(in_place._may_overwrite, "if isinstance(statement, Store):", "if True:"),
    "a rewrite that loses a sign": _slip(arithmetic.exact_factors, "* -factor", "* factor"),
    "a rewrite that ignores narrowing": _slip(
        arithmetic.cast_of_exact_cast, " or upcast(source.dtype, x.dtype) != x.dtype", ""
    ),
    "a scatter that adds its terms one by one": _slip(indexing._scatter, "sizes.at_most(repeats, 1)", "True"),
    "a patch that adds its terms one by one": _slip(
        coalescing.CoalescedRows.__init__,
        "LastOccurrences().apply(self.positions, self._bound)",
        "Iota().apply(*lengths(self.positions))",
    ),
    "a wrong gradient rule": _slip(
        reduce.Cumulative.gradients, "flip(self.apply(flip(g, self.axis)), self.axis)", "self.apply(g)"
    ),
    "a wrong slope in both modes": lambda: patch.dict(
        vars(scalar.tanh), chains=(lambda d, z, x: d * (1 - x * x),)
    ),
}

"""Forward mode."""

from collections import defaultdict
from collections.abc import Sequence

from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Apply, Variable
from graphc.ir.limits import once_per_level
from graphc.ir.op import ZERO, Derivative
from graphc.ir.origin import inheriting
from graphc.passes.autodiff.common import add_derivatives, is_undefined, links


@once_per_level
def propagate(seeds: Sequence[tuple[Variable, Derivative]], outputs: Sequence[Variable]) -> list[Derivative]:
    """The tangent of each output, given tangents that are added to some variables from outside."""
    tangents: defaultdict[Variable, Derivative] = defaultdict(lambda: None)
    for variable, seed in seeds:
        tangents[variable] = add_derivatives([tangents[variable], seed])
    for node, _, stand_in in links(outputs, list(tangents)):
        with inheriting(node.origin._replace(in_gradient=True)):
            results = (
                [tangents[stand_in]]
                if stand_in is not None
                else _push_forward(node, [tangents[x] for x in node.inputs])
            )
            for output, result in zip(node.outputs, results, strict=True):
                tangents[output] = add_derivatives([tangents[output], result])
    return [tangents[output] for output in outputs]


def _push_forward(node: Apply, arriving: list[Derivative]) -> list[Derivative]:
    op = node.op
    results: list[Derivative] = []
    active = []
    for j, output in enumerate(node.outputs):
        reaching = [t for i, t in enumerate(arriving) if t is not None and op.connects(node, i, j)]
        still = output.dtype not in DIFFERENTIABLE or (
            op.has_linear_derivatives and all(t is ZERO for t in reaching)
        )
        results.append(
            None if not reaching else ZERO if still else next(filter(is_undefined, reaching), None)
        )
        if reaching and results[-1] is None:
            active.append(j)
    if active:
        pushed = op.push_forward(node, [None if is_undefined(t) else t for t in arriving])
        for j in active:
            results[j] = pushed[j]
    return results

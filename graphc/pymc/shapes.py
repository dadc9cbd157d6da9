"""The shapes of a model's value variables, which PyMC's types leave open wherever a dimension is named."""

from collections.abc import Sequence
from typing import Any

from pymc.initial_point import make_initial_point_expression

from graphc.ir.graph import Variable
from graphc.ir.traversal import Graph
from graphc.passes.inline import inline_calls, inline_loop_bodies
from graphc.passes.shapes.specialise import shapes_without_values
from graphc.pytensor.interface import lowered
from graphc.pytensor.perform import Supply
from graphc.pytensor.translator import Options, Translator
from graphc.pytensor.values import Symbol, constant_for, is_native


def _present_value(v: Symbol) -> Variable:
    if is_native(v):
        return constant_for(v, v.get_value(borrow=True))
    return Supply(v.get_value).make_node().outputs[0]


def _inferred(model: Any) -> Sequence[tuple[Any, ...]]:
    """Shape inference on the graph of the initial point, which is far quicker than compiling that."""
    starts = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    values = Translator(Options(differentiable=False, root=_present_value), {})(lowered(starts))
    return shapes_without_values(inline_loop_bodies(inline_calls(Graph([], values))), [])


def value_shapes(model: Any) -> dict[str, tuple[int, ...]]:
    names, shapes = [v.name for v in model.value_vars], [v.type.shape for v in model.value_vars]
    if any(None in shape for shape in shapes):
        shapes = list(_inferred(model))
    if not all(isinstance(length, int) for shape in shapes for length in shape):  # only running tells
        point = model.initial_point(0)
        shapes = [point[name].shape for name in names]
    return dict(zip(names, shapes, strict=True))

"""The record of a function: its closed graph, before any pass that a later release might do better."""

from collections.abc import Sequence
from typing import Any

from graphc.ir.fields import (
    FLAG,
    KEY,
    NAME,
    PLACEHOLDER,
    TENSOR,
    TENSORS,
    group,
    list_of,
    need,
    one_of,
    optional,
    unless,
)
from graphc.ir.graph import Variable
from graphc.ir.traversal import rebuild
from graphc.runtime.arguments import In
from graphc.runtime.function import Function, definition_of, function, runner_of
from graphc.runtime.native.runner import NativeRunner
from graphc.saving.graphs import SHARED
from graphc.saving.kinds import kind

# Keywords of `function`, and fields of its definition. A new one needs `unless`, so that older files open.
OPTIONS = {"mode": one_of("native", "reference", "nan_guard"), "device": unless("cpu", one_of("cpu", "cuda"))}


def _describe(compiled: Function) -> Sequence[Any]:
    definition = definition_of(compiled)
    assembly, parameters = definition.assembly, definition.signature.parameters
    # What computes an input is no part of the function.
    roots = {p.variable: p.variable.clone() for p in parameters if p.variable.owner is not None}
    outputs = rebuild(assembly.graph.outputs, roots, keep_order=True) if roots else assembly.graph.outputs
    inputs = [
        (roots.get(p.variable, p.variable), p.name, p.value, p.update is not None, p.strict, p.allow_downcast)
        for p in parameters
    ]
    count, chosen = assembly.result_count, [getattr(definition, name) for name in OPTIONS]
    updates = list(zip(assembly.updated, outputs[count:], strict=True))
    return compiled.name, inputs, outputs[:count], updates, definition.returns_one, definition.keys, chosen


def _function(
    name: str | None,
    inputs: Sequence[Any],
    outputs: Sequence[Variable],
    updates: Sequence[tuple[Variable, Variable]],
    single: bool,
    keys: Sequence[Any] | None,
    chosen: Sequence[Any],
) -> Function:
    others, parameters = dict(updates), []
    need(len(others) == len(updates), "one update for each shared variable")
    need(not single or (len(outputs) == 1 and keys is None), "exactly one output")
    need(keys is None or len(set(keys)) == len(keys) == len(outputs), "a key for each output")
    for x, keyword, default, is_state, strict, allow_downcast in inputs:
        need(default is not None or not is_state, "a value for each input that is updated")
        update = others.pop(default, default) if is_state else None
        parameters.append(In(x, keyword, default, update, None, strict, allow_downcast, autoname=False))
    results = (
        outputs[0] if single else list(outputs) if keys is None else dict(zip(keys, outputs, strict=True))
    )
    # The default updates that it had are among `updates`.
    made = function(
        parameters,
        results,
        updates=others,
        no_default_updates=True,
        name=name,
        on_unused_input="ignore",
        **dict(zip(OPTIONS, chosen, strict=True)),
    )
    if isinstance(runner := runner_of(made), NativeRunner):
        runner.is_copy = True
    return made


_INPUT = group(
    variable=PLACEHOLDER,
    name=NAME,
    default=optional(SHARED),
    is_state=FLAG,
    strict=FLAG,
    allow_downcast=optional(FLAG),
)
kind(
    "function",
    [Function],
    {
        "name": NAME,
        "inputs": list_of(_INPUT),
        "outputs": TENSORS,
        "updates": list_of(group(variable=SHARED, value=TENSOR)),
        "single": FLAG,
        "keys": optional(list_of(KEY)),
        "options": group(**OPTIONS),
    },
    _describe,
    _function,
)

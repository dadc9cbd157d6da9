"""All that a function is, apart from what it has compiled."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from graphc.ir.constants import as_variable
from graphc.ir.graph import Variable
from graphc.ir.origin import current_origin
from graphc.ir.traversal import Graph, leaves
from graphc.runtime.arguments import Out, Signature
from graphc.runtime.assemble import Assembly, assemble
from graphc.runtime.shared import SharedVariable, shared
from graphc.runtime.substitute import Pairs, as_pairs, as_replacements
from graphc.settings import DEVICES, MODES, choose, config


class Definition(NamedTuple):
    signature: Signature
    assembly: Assembly
    # Results come back as one array, as a dictionary with these keys, or else as a list.
    returns_one: bool
    keys: list[Any] | None
    mode: str
    device: str

    @property
    def shared_variables(self) -> list[SharedVariable]:
        return list(dict.fromkeys([*self.assembly.state, *self.assembly.updated]))

    def copied(self, name: str | None, swap: Pairs, delete_updates: bool) -> Definition:
        parameters = self.signature.parameters
        swaps = _as_swaps(swap, {*self.shared_variables, *(p.value for p in parameters)})
        signature = Signature(name, [replace(p, value=swaps.get(p.value, p.value)) for p in parameters])
        return self._replace(signature=signature, assembly=_reassembled(self.assembly, swaps, delete_updates))


def define(
    signature: Signature,
    outputs: Any,
    updates: Pairs,
    givens: Pairs,
    no_default_updates: bool | Collection[Variable],
    on_unused_input: str | None,
    mode: str | None,
    device: str | None,
) -> Definition:
    """From the arguments of `function`. Each default value in `signature` becomes a shared variable."""
    mode = MODES[choose("mode", mode or config.mode, tuple(MODES))]
    if mode != "native" and device == "cuda":
        raise ValueError(
            f'mode="{mode}" runs with NumPy, so it cannot have device="cuda".\n{current_origin()}'
        )
    device = choose("device", device or (config.device if mode == "native" else "cpu"), DEVICES)
    unused = choose("on_unused_input", on_unused_input or config.on_unused_input, ("raise", "warn", "ignore"))
    replacements, update_pairs = as_replacements(givens, "givens"), as_pairs(updates, "updates")
    for position, parameter in enumerate(signature.parameters):
        x = parameter.variable
        if parameter.value is not None and not isinstance(parameter.value, SharedVariable):
            value = signature.convert(position, parameter.value)
            parameter.value = shared(value, parameter.name, broadcastable=x.broadcastable)
        if parameter.update is not None:
            if parameter.value is None:
                raise ValueError(
                    f"Input {x.label} has an update, so it needs a first `value`.\n{current_origin()}"
                )
            replacements |= as_replacements({x: parameter.value}, "In")
            update_pairs.append((parameter.value, parameter.update))
    keys = list(outputs) if isinstance(outputs, Mapping) else None
    returns_one = outputs is not None and not isinstance(outputs, list | tuple | Mapping)
    items = [outputs] if returns_one else outputs.values() if keys else outputs or ()
    results = [as_variable(item.variable if isinstance(item, Out) else item) for item in items]
    arguments = [signature.parameters[position].variable for position in signature.stateless]
    assembly = assemble(arguments, results, update_pairs, replacements, no_default_updates, unused)
    return Definition(signature, assembly, returns_one, keys, mode, device)


def _as_swaps(swap: Pairs, present: Container[Variable]) -> dict[SharedVariable, SharedVariable]:
    """The `swap` of a function's `copy`, which maps some of `present` to others of the same types."""
    swaps = {}
    for old, new in as_pairs(swap, "swap"):
        if not isinstance(old, SharedVariable) or old not in present:
            raise ValueError(f"{old.label} is not a shared variable of this function.\n{current_origin()}")
        if not isinstance(new, SharedVariable) or new.type != old.type:
            given = f"a shared {new.type}" if isinstance(new, SharedVariable) else repr(new)
            raise TypeError(
                f"{old.label} can be swapped only for another shared {old.type}, not {given}."
                f"\n{current_origin()}"
            )
        swaps[old] = new
    return swaps


def _reassembled(
    assembly: Assembly, swaps: Mapping[SharedVariable, SharedVariable], delete_updates: bool
) -> Assembly:
    updated = [] if delete_updates else [swaps.get(x, x) for x in assembly.updated]
    owners = {x.storage: position for position, x in enumerate(updated)}
    for position, x in enumerate(updated):
        if owners[x.storage] != position:
            raise ValueError(f"After `swap`, {x.label} would have two updates.\n{current_origin()}")
    arguments = assembly.graph.inputs[: assembly.argument_count]
    outputs = assembly.graph(*arguments, *(swaps.get(x, x) for x in assembly.state))
    outputs = outputs[: assembly.result_count + len(updated)]
    state = [x for x in leaves(outputs, set(arguments)) if isinstance(x, SharedVariable)]
    return Assembly(Graph([*arguments, *state], outputs), state, updated)

"""`graphc.function`, and the object that it returns."""

from __future__ import annotations

import inspect
import sys
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc.errors import MissingInputError
from graphc.ir.constants import as_variable
from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ir.origin import current_origin
from graphc.ir.stored import Stored
from graphc.ir.traversal import Graph, leaves
from graphc.ir.types import TensorType
from graphc.ops.external import with_contexts
from graphc.passes.pipeline import REFERENCE_PIPELINE, prepare
from graphc.runtime.arguments import Filter, In, Out, Signature, as_parameters
from graphc.runtime.assemble import Assembly, assemble
from graphc.runtime.journal import Journal
from graphc.runtime.reference import evaluate_graph
from graphc.runtime.shared import Remote, SharedVariable, as_swaps, holding_locks, shared
from graphc.runtime.substitute import Pairs, as_pairs, as_replacements
from graphc.runtime.variants import Variants
from graphc.settings import DEVICES, MODES, choose, config

if TYPE_CHECKING:
    from graphc.runtime.cuda.function import DeviceVariants
    from graphc.runtime.profiling.profile import Profile


class ResultForm(NamedTuple):
    """Results come back as one array, as a dictionary with these keys, or else as a list."""

    single: bool
    keys: list[Any] | None


class _PythonSignature:
    """What `inspect.signature` finds on a function, and so SciPy's `curve_fit`. The class keeps its own."""

    def __get__(self, function: Function | None, kind: type) -> inspect.Signature | None:
        return None if function is None else function._signature.as_python()


class Function(Stored):
    """A compiled graph. Call it with a value for each input, by position or by name.

    `f[key]` reads or sets the default value of the input with that name, position or variable. `f.profile`
    has what `profile=True` has measured.
    """

    profile: Profile | None = None
    __signature__ = _PythonSignature()

    def __init__(
        self,
        name: str | None,
        signature: Signature,
        assembly: Assembly,
        form: ResultForm,
        mode: str,
        device: str,
    ) -> None:
        self.name, self._signature, self._assembly = name, signature, assembly
        self._form, self._mode, self._device = form, mode, device
        self._single, self._keys = form
        self._stateful = {
            i for i, parameter in enumerate(signature.parameters) if parameter.update is not None
        }
        self._is_plain = self._keys is None and not self._stateful
        self._journal = Journal(name, assembly.graph.inputs, device)
        self._variants: Variants | None = None
        self._on_device: DeviceVariants | None = None
        self._filter: Filter = TensorType.filter
        # Without a cycle of references, the machine code goes as soon as the function does.
        proxy: Any = weakref.proxy(self)
        self._entry: Callable[..., Any] = partial(Function._call_with_conversion, proxy)
        if device == "cuda":
            from graphc.runtime.cuda import function as cuda

            self._on_device = cuda.DeviceVariants(assembly, self._single, self._journal)
            self._filter = self._on_device.filter
        elif mode == "native":
            strict = [p.strict for p in signature.parameters if p.update is None]
            fallback = self._entry if self._is_plain else partial(Function._run, proxy)
            self._variants = Variants(assembly, self._single, strict, fallback, self._journal)
        elif mode == "nan_guard":
            from graphc.runtime.nan_guard.guard import guarded

            self._reference = guarded(assembly)
        else:
            self._reference = partial(evaluate_graph, prepare(assembly.graph, REFERENCE_PIPELINE))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return self._call_with_conversion(*args, **kwargs)
        return self._entry(*args)

    def _call_with_conversion(self, /, *args: Any, **kwargs: Any) -> Any:
        """Where a call goes when native code cannot take its arguments as they are."""
        given = self._signature.match(args, kwargs, self._filter)
        positions = [i for i in range(len(self._signature.parameters)) if i not in self._stateful]
        arrays = [
            given[i] if i in given else self._signature.convert(i, self._default(i).get_value(borrow=True))
            for i in positions
        ]
        overridden = {self._default(i): given[i] for i in self._stateful & given.keys()}
        from_state = partial(self._run_from_state, overridden, arrays)
        results = holding_locks(self._assembly.locked, from_state) if overridden else self._run(*arrays)
        return results if self._keys is None else dict(zip(self._keys, results, strict=True))

    def _run_from_state(self, state: Mapping[SharedVariable, Array], arrays: Sequence[Array]) -> Any:
        # Ctrl-C may come after the updates are stored, so all of them are undone together.
        before = {variable: variable.storage.cell[0] for variable in [*state, *self._assembly.updated]}
        try:
            for variable, value in state.items():
                variable.set_value(value.internal(borrow=True) if isinstance(value, Remote) else value)
            return self._run(*arrays)
        except BaseException:
            for variable, old in before.items():
                variable.storage.cell[0] = old
            raise

    def _run(self, *arrays: Array) -> Any:
        if self._on_device is not None:
            return self._on_device(*arrays)
        if self._variants is None:
            return holding_locks(self._assembly.locked, partial(self._run_reference, arrays))
        entry = self._variants.entry_for(arrays)
        if self._is_plain:
            self._entry = self._variants.first_link[0]
        return entry(*arrays)

    def _run_reference(self, arrays: Sequence[Array]) -> Any:
        assembly = self._assembly
        state = [variable.checked_value() for variable in assembly.state]
        values = with_contexts(self._reference)([*arrays, *state])
        cells = [variable.storage.cell for variable in assembly.updated]
        # One call into C stores them all, so no signal handler can run half way.
        list(map(list.__setitem__, cells, [0] * len(cells), values[assembly.result_count :]))
        return values[0] if self._single else values[: assembly.result_count]

    def _default(self, key: str | int | Variable) -> SharedVariable:
        default: SharedVariable | None = self._signature.parameters[self._signature.position(key)].value
        if default is None:
            raise KeyError(f"Input {key!r} has no default value; give it one with `In(..., value=...)`.")
        return default

    def __getitem__(self, key: str | int | Variable) -> Array:
        return self._default(key).get_value()

    def __setitem__(self, key: str | int | Variable, value: Any) -> None:
        self._default(key).set_value(value)

    def get_shared(self) -> list[SharedVariable]:
        """The shared variables that the function reads or updates."""
        return list(dict.fromkeys([*self._assembly.state, *self._assembly.updated]))

    def transfers(self) -> list[str]:
        """On a GPU, the steps of the code last compiled that make the host wait, or run there."""
        return [] if self._on_device is None else self._on_device.transfers()

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedVariable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
    ) -> Function:
        """Another function on the same shared variables, except those that `swap` maps to others.

        With `delete_updates` it stores nothing. `share_memory` has no effect.
        """
        return self._copied(swap, delete_updates, name, self._form)

    def _copied(self, swap: Pairs, delete_updates: bool, name: str | None, form: ResultForm) -> Function:
        name = name or (self.name and f"{self.name} copy")
        defaults = [p.value for p in self._signature.parameters if p.value is not None]
        swaps = as_swaps(swap, {*self.get_shared(), *defaults})
        parameters = [replace(p, value=swaps.get(p.value, p.value)) for p in self._signature.parameters]
        assembly = _reassembled(self._assembly, swaps, delete_updates)
        return Function(name, Signature(name, parameters), assembly, form, self._mode, self._device)

    def __copy__(self) -> Function:
        return Function(self.name, self._signature, self._assembly, self._form, self._mode, self._device)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets the function."""
        if "numba" not in sys.modules:
            raise AttributeError("_numba_type_")
        from graphc.runtime.numba_function import type_of

        return type_of(self)

    def __repr__(self) -> str:
        inputs = ", ".join(repr(parameter.variable) for parameter in self._signature.parameters)
        return f"<graphc function {self.name or ''}({inputs})>"


def assembly_of(compiled: Function) -> Assembly:
    """What a function computes, for the tools that show it."""
    return compiled._assembly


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


def _output_list(outputs: Any) -> list[Variable]:
    items = outputs.values() if isinstance(outputs, Mapping) else outputs
    if not isinstance(outputs, list | tuple | Mapping):
        items = [] if outputs is None else [outputs]
    return [as_variable(item.variable if isinstance(item, Out) else item) for item in items]


def function(
    inputs: Sequence[Variable | In],
    outputs: Variable | Out | Sequence[Variable | Out] | Mapping[Any, Variable | Out] | None = None,
    mode: str | None = None,
    updates: Pairs = None,
    givens: Pairs = None,
    no_default_updates: bool | Collection[Variable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Profile | str | bool | None = None,
    on_unused_input: str | None = None,
    *,
    device: str | None = None,
) -> Function:
    """A function from values of `inputs` to values of `outputs`, compiled at its first call.

    `outputs` is a variable, a list or a dictionary, and results come in the same form. `updates` pairs
    shared variables with their next values, all computed from the old ones and stored only if the call
    succeeds. `givens` pairs variables with expressions to use in their place. `no_default_updates` is
    True, or lists shared variables whose `default_update` to skip. `mode` is "native", "reference" or
    "nan_guard", which names the op that makes a NaN. With `profile=True`, `f.profile` times each kernel.
    `on_unused_input` is "raise", "warn" or "ignore". `accept_inplace` and `rebuild_strict` have no effect.
    `device` is "cpu" or "cuda".
    """
    start, mode = time.perf_counter(), MODES[choose("mode", mode or config.mode, tuple(MODES))]
    if mode != "native" and device == "cuda":
        raise ValueError(
            f'mode="{mode}" runs with NumPy, so it cannot have device="cuda".\n{current_origin()}'
        )
    device = choose("device", device or (config.device if mode == "native" else "cpu"), DEVICES)
    unused = choose("on_unused_input", on_unused_input or config.on_unused_input, ("raise", "warn", "ignore"))
    signature = Signature(name, as_parameters(inputs, allow_input_downcast))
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
    arguments = [parameter.variable for parameter in signature.parameters if parameter.update is None]
    assembly = assemble(
        arguments, _output_list(outputs), update_pairs, replacements, no_default_updates, unused
    )
    single = outputs is not None and not isinstance(outputs, list | tuple | Mapping)
    form = ResultForm(single, list(outputs) if isinstance(outputs, Mapping) else None)
    compiled = Function(name, signature, assembly, form, mode, device)
    if profile:
        seconds = time.perf_counter() - start
        from graphc.runtime.profiling.profile import start_profiling

        start_profiling(compiled, profile, seconds)
    return compiled


def evaluate(output: Any, values: Mapping[Any, Any]) -> Array:
    """`Variable.eval`. A key is an input or its name."""
    usage = "`eval` takes a dictionary with a value for each input, as in `y.eval({x: array})`."
    if not isinstance(values, Mapping):
        raise TypeError(f"{usage} That of {output.label} got a {type(values).__name__}.\n{current_origin()}")
    inputs = tuple(_named(output, key) if isinstance(key, str) else key for key in values)
    compiled: dict[object, Function] = vars(output).setdefault("_compiled", {})
    if (key := (inputs, config.mode, config.device)) not in compiled:
        try:
            compiled[key] = function(inputs, output)
        except MissingInputError as error:
            raise MissingInputError(f"{error}\n{usage}\n{current_origin()}") from None
    result: Array = compiled[key](*values.values())
    return result


def _named(output: Variable, name: str) -> Variable:
    found = [x for x in leaves([output]) if x.name == name]
    if len(found) != 1:
        raise ValueError(
            f"{output.label} has {len(found) or 'no'} inputs called {name!r}.\n{current_origin()}"
        )
    return found[0]

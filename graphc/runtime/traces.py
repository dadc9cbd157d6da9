"""What `jit` and the transforms of functions share: naming arguments, checking leaves, and evaluating."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from graphc.ir import trees
from graphc.ir.arrays import as_array
from graphc.ir.constants import as_variable, is_python_number
from graphc.ir.graph import Constant, Variable
from graphc.ir.origin import misuse
from graphc.ir.scopes import open_scopes
from graphc.ir.traversal import leaves, rebuild
from graphc.runtime.function import function, runner_of
from graphc.runtime.native.runner import NativeRunner
from graphc.runtime.shared import SharedVariable, is_on_device

# A constant with more elements is data rather than a setting, so one evaluation's code serves the next's.
_LARGEST_SETTING = 32
STATIC_FIELD = 'in a dataclass, mark its field with `metadata={"static": True}`'


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def require_callable(fn: object, taker: str) -> None:
    if not callable(fn):
        raise misuse(TypeError, f"`{taker}` takes a Python function, not {fn!r}.")


def parameters_of(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(fn).parameters.values())
    except ValueError:  # some built-in callables have no signature
        return list(inspect.signature(lambda *args, **kwargs: None).parameters.values())


def positional_names(fn: Callable[..., Any], count: int) -> list[str]:
    """What the function calls its first arguments."""
    parameters = parameters_of(fn)
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return [*names[:count], *(f"{rest}[{i}]" for i in range(count - len(names)))]


def checked_leaf(leaf: Any, path: str, remedy: str) -> Any:
    """A variable, a Python number or an array."""
    if isinstance(leaf, Variable) or is_python_number(leaf) or is_on_device(leaf):
        return leaf
    if not hasattr(leaf, "__array__") and not hasattr(leaf, "__dlpack__"):
        if type(leaf).__name__ == "OrderedUpdates":
            remedy = "Updates go to `graphc.function`. Here, return `graphc.assign(w, new)` for each."
        raise misuse(TypeError, f"{path} is a {type(leaf).__name__}, and not an array or a number.", remedy)
    try:
        return as_array(leaf)
    except TypeError as error:
        raise misuse(TypeError, f"Bad value for {path}: {error}.") from None


def as_results(returned: Any, name: str) -> tuple[list[Variable], trees.Structure]:
    if returned is None:
        raise misuse(TypeError, f"{name!r} returned None, as a function without `return` does.")
    found, structure = trees.flatten(returned)
    if not all(isinstance(y, Variable) for y in found):
        remedy = f"Return only tensors; {STATIC_FIELD}."
        paths = structure.paths(f"{name}(...)")
        found = [checked_leaf(y, path, remedy) for y, path in zip(found, paths, strict=True)]
    return list(map(as_variable, found)), structure


def is_symbolic(arguments: Any) -> bool:
    """Whether a call with these arguments is part of a graph."""
    return bool(open_scopes()) or any(isinstance(x, Variable) for x in trees.flatten(arguments)[0])


def free_inputs(outputs: Sequence[Variable], own: Collection[Variable] = ()) -> list[Variable]:
    """The inputs without a value that the outputs need. One that has leaked from another trace raises."""
    free = [x for x in leaves(outputs) if not isinstance(x, Constant | SharedVariable) and x not in own]
    for x in free:
        if x.scope is not None and not x.scope.is_open:
            raise misuse(
                ValueError,
                f"{x.name}, an argument of {x.scope.name!r}, has leaked out of the trace of that function, "
                "where alone it has a value.",
                "Return what is computed from it, rather than keep that in a global, an attribute or a list.",
            )
    return free


def evaluated(tree: Any, name: str, varying: Iterable[Any] = ()) -> Any:
    """The arrays of a tree of expressions; or the tree itself, if it needs a symbolic input.

    Equal graphs share their code, whatever the values of their large and their `varying` constants.
    """
    outputs, structure = as_results(tree, name)
    if free_inputs(outputs):
        return tree
    constants, lifted = [x for x in leaves(outputs) if isinstance(x, Constant)], set(varying)
    inputs: dict[Any, Variable] = {
        x: x.type.clone()() for x in constants if x in lifted or x.data.size > _LARGEST_SETTING
    }
    compiled = function(list(inputs.values()), rebuild(outputs, inputs), name=name, on_unused_input="ignore")
    if isinstance(runner := runner_of(compiled), NativeRunner):
        runner.is_copy = True
    return structure.build(compiled(*(x.data for x in inputs)))


def gives_arrays(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that gives arrays when it is called on arrays, so that `vectorize` of it does too."""
    vars(fn)["_gives_arrays"] = True
    return fn


def is_for_arrays(fn: Callable[..., Any]) -> bool:
    return getattr(getattr(fn, "func", fn), "_gives_arrays", False) is True

"""The names by which a file knows the ops that are written in Python."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from graphc.custom.equality import are_equal
from graphc.custom.numba_elementwise import ElementwiseFunction
from graphc.custom.numpy_op import CustomOp
from graphc.ir.origin import misuse
from graphc.saving.python_ops import PYTHON_CLASSES

Ops: TypeAlias = "Mapping[str, Any] | Iterable[Any]"


def _own_name(op: Any) -> str:
    if isinstance(op, ElementwiseFunction | type):
        return op.__name__
    return type(op).__name__ if isinstance(op, CustomOp) else str(op)


def _are_alike(a: Any, b: Any) -> bool:
    """Whether two ops are equal, or have equal state, which unlike `vars` includes slots."""
    if isinstance(a, type):
        return a is b
    try:
        return type(a) is type(b) and (are_equal(a, b) or are_equal(*map(object.__getstate__, (a, b))))
    except (TypeError, ValueError, RecursionError):  # their attributes cannot be compared
        return False


def _claim(named: dict[str, Any], name: str, op: Any) -> None:
    if not _are_alike(named.setdefault(name, op), op):
        raise misuse(
            ValueError,
            f"Two different Python ops are called {name!r}. Give each a name of its own, with "
            "`ops={name: op, ...}` in both `save` and `load`.",
        )


def by_name(ops: Ops) -> dict[str, Any]:
    """The argument `ops` of `save` or `load`, as a dictionary from names to ops."""
    listed = ops if isinstance(ops, Iterable) and not isinstance(ops, type) else [ops]
    pairs = ops.items() if isinstance(ops, Mapping) else [(_own_name(op), op) for op in listed]
    named: dict[str, Any] = {}
    for name, op in pairs:
        if not isinstance(name, str) or not isinstance(op, PYTHON_CLASSES):
            rule = (
                "`ops` is a list of ops written in Python and of classes, or a dictionary from names to them"
            )
            raise misuse(TypeError, f"{rule}, but it has {op!r}.")
        _claim(named, name, op)
    return named


def names_for(ops: Iterable[Any], chosen: Mapping[str, Any]) -> dict[int, str]:
    """Maps each op's id to the name that was chosen for it or for an equal op, or else to its own name."""
    named, names = dict(chosen), {id(op): name for name, op in chosen.items()}
    for op in ops:
        if id(op) not in names:
            alike = (name for name, other in named.items() if _are_alike(other, op))
            names[id(op)] = next(alike, _own_name(op))
            _claim(named, names[id(op)], op)
    return names

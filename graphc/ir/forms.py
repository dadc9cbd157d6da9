"""Arguments and results that are one variable, or a list or tuple of them."""

from typing import Any, TypeAlias, Union

from graphc.ir.graph import Variable

# A variable, or several where the arguments say so. With `Any`, a type checker lets it be either.
# Jedi does not read `|` here.
OneOrMany: TypeAlias = Union[Variable, Any]  # noqa: UP007


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def in_form_of(model: Any, items: list[Any]) -> Any:
    """Undoes `as_list(model)`, for other items."""
    return tuple(items) if isinstance(model, tuple) else items if isinstance(model, list) else items[0]

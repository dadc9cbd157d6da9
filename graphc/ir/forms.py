"""Arguments and results that are one variable, or a list or tuple of them."""

from typing import Any, TypeAlias

from graphc.ir.graph import Variable

# A variable, or several where the arguments say so. With `Any`, a type checker lets it be either.
OneOrMany: TypeAlias = Variable | Any


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def in_form_of(model: Any, items: list[Any]) -> Any:
    """Undoes `as_list(model)`, for other items."""
    return tuple(items) if isinstance(model, tuple) else items if isinstance(model, list) else items[0]

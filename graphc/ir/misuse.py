"""The errors for using a variable as if it had a value, or as if it were another library's tensor."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphc.advice import ATTRIBUTES, KEYWORDS
from graphc.ir.origin import current_origin, misuse, users_frame
from graphc.ir.scopes import has_theanos_rules, is_traced_caller, no_truth
from graphc.ir.syntax import PythonComparison

_INSTEAD_OF_IF = "Use `T.switch` or `graphc.ifelse` for `if`, `&` and `|` for `and` and `or`"
# The nodes between a variable and an entry of its shape: a length, a new axis, a join and a slice.
_DEEPEST_SHAPE = 4


class NoValueError(TypeError):
    """Python or NumPy asked a symbolic variable for its value."""

    label = ""


def no_value(x: Any, use: str, remedy: str) -> NoValueError:
    error = NoValueError(
        f"Cannot {use}, since {x.label} is symbolic, and has no value until it is evaluated. {remedy}\n"
        f"{current_origin()}"
    )
    error.label = x.label
    return error


class _MissingAttribute:
    """A descriptor that raises AttributeError with advice. A `__getattr__` would slow every lookup down."""

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __get__(self, x: Any, owner: type) -> Any:
        if x is None:
            return self
        if hasattr(later := super(MisuseErrors, x), self._name):  # a subclass may have another base
            return getattr(later, self._name)
        advice = self._advice.format(name=self._name)
        raise misuse(AttributeError, f"There is no attribute {self._name!r} on {x.label}. {advice}")


class MisuseErrors:
    if TYPE_CHECKING:

        @property
        def label(self) -> str: ...

    def __bool__(self: Any) -> bool:
        """True, so that `if mask:` can tell a variable from None. An ordering or a computed flag raises."""
        if is_traced_caller():
            raise no_truth(self)
        if (node := self.owner) is None:
            return True
        if isinstance(node.syntax, PythonComparison):
            if node.syntax.truth is not None:
                return node.syntax.truth
            compared = " with ".join(x.label for x in node.inputs)
            raise misuse(
                TypeError,
                f"The comparison of {compared} has no truth value while the graph is being built. "
                f"{_INSTEAD_OF_IF}, and `T.maximum` for `max`.",
            )
        if getattr(self.type, "dtype", None) == "bool" and users_frame() is sys._getframe(1):
            message = (
                f"As a Python condition, {self.label} would be true, whatever its value will be. "
                f"{_INSTEAD_OF_IF}, and `~` for `not`."
            )
            if not has_theanos_rules(sys._getframe(1)):
                raise misuse(TypeError, message)
            if not self.ndim:  # Theano programs tell a mask from None in this way
                warnings.warn(message, stacklevel=2)
        return True

    def __len__(self: Any) -> int:
        if (entries := self.cached_entries) is not None:  # a shape
            return len(entries)
        raise no_value(
            self, "take a `len`", "Use `.shape[0]` for the length, or `.ndim` for the number of axes."
        )

    # Type checkers should refuse these uses too.
    if not TYPE_CHECKING:

        def __float__(self):
            remedy = (
                "Use `T.exp` and the like in place of `math`, `.astype` to convert, or `.eval` for a value."
            )
            raise no_value(self, "make a Python number", remedy)

        __int__ = __float__

        def __index__(self):
            remedy = (
                "Use `graphc.scan` with `n_steps` for a loop, `T.arange` or `T.zeros` for an array, and "
                "`T.as_tensor_variable(items)[i]` for an index."
            )
            raise no_value(self, "count or index in Python", remedy)

        def __format__(self, spec):
            # A spec that suits a string, such as a width, applies to the name.
            try:
                return format(str(self), spec)
            except ValueError:
                remedy = "Print what `.eval({x: value})`, a compiled function or `get_value()` returns."
                raise no_value(self, "format a number", remedy) from None

        def __setitem__(self, key, value):
            raise misuse(
                TypeError,
                f"A variable never changes, so {self.label} cannot be assigned to. For an updated copy, use "
                "`x.at[key].set(value)` or `.add(value)`, which are `T.set_subtensor` and `T.inc_subtensor`.",
            )

        def __dir__(self):
            kind, own = type(self), vars(self)
            return [
                n
                for n in super().__dir__()
                if n in own or not isinstance(getattr(kind, n, 0), _MissingAttribute)
            ]


for _names, _advice in ATTRIBUTES.items():
    for _name in _names.split():
        setattr(MisuseErrors, _name, _MissingAttribute(_name, _advice))


def with_keyword_advice(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method so that another library's keyword, such as `dim`, raises an error that names ours."""
    own = method.__code__.co_varnames[: method.__code__.co_argcount]
    meant = {theirs: ours for theirs, ours in KEYWORDS.items() if ours in own}

    @functools.wraps(method)
    def advising(*arguments: Any, **options: Any) -> Any:
        for name in options:
            if name in meant:
                raise misuse(TypeError, f"`.{method.__name__}` has no `{name}`. Use `{meant[name]}`.")
        return method(*arguments, **options)

    return advising if meant else method


def shape_label(x: Any) -> str:
    """The label of `x` in terms of `y`, if it is `y.shape` or an entry of that. Otherwise it is empty."""
    y = x
    for _ in range(_DEEPEST_SHAPE if getattr(x.type, "dtype", None) == "int64" else 0):
        if y.owner is None or not y.owner.inputs:
            break
        y = y.owner.inputs[0]
        if (shape := y.cached_shape) is x:
            return f"the shape of {y.label}"
        for entries in (shape and shape.cached_entries, y.cached_lengths):
            if entries and x in entries:
                return f"the length of axis {entries.index(x)} of {y.label}"
    return ""

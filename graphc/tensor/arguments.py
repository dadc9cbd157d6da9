"""Checks of the arguments that are axes, integers and shapes. The primitives trust what passes here."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.exceptions import AxisError

from graphc.ir.dtypes import INTEGERS
from graphc.ir.facts import StaticFacts, saturate
from graphc.ir.graph import Constant, TensorLike, Variable
from graphc.ir.methods import Axes as Axes
from graphc.ir.origin import misuse
from graphc.ir.sizes import Shape
from graphc.ir.syntax import ShapeVector, Subscript, follow, marked
from graphc.ir.types import MOST_AXES
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.operands import describe
from graphc.ops.primitive import Primitive
from graphc.ops.promotion import strengthened, weakened
from graphc.ops.shape import CheckLengths, Length, integer
from graphc.ops.slicing import slice_axis
from graphc.tensor.conversion import as_tensor_variable

# A length, a sequence of lengths or an integer vector. Each may be symbolic.
ShapeLike: TypeAlias = Any


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def fixed_integer(value: Any, role: str) -> int:
    """An integer that decides the graph's structure, so cannot be symbolic."""
    number = value.data if isinstance(value, Constant) else value
    if isinstance(number, np.ndarray):
        number = number[()]
    if not is_integer(number):
        found = f"the symbolic {describe(value)}" if isinstance(number, Variable) else repr(value)
        raise misuse(TypeError, f"Expected a fixed integer for {role}, but got {found}.")
    return int(number)


def one_of(value: object, options: Sequence[object], role: str) -> None:
    if not any(value is option or (isinstance(value, str) and value == option) for option in options):
        allowed = " or ".join(", ".join(map(repr, options)).rsplit(", ", 1))
        raise misuse(ValueError, f"{role} must be {allowed}, not {value!r}.")


def one_axis(axis: Any, x: Variable, added: int = 0) -> int:
    """An axis of `x`, counted from the front. With `added`, of a result that has so many more."""
    number, ndim = fixed_integer(axis, "an axis"), x.ndim + added
    if not -ndim <= number < ndim:
        raise misuse(AxisError, f"Axis {number} is out of range for {describe(x)}.")
    return number % ndim


def listed(value: Any) -> list[Any]:
    """The items of a sequence or of a fixed vector. Anything else is a single item."""
    items = value.data if isinstance(value, Constant) else value
    many = isinstance(items, list | tuple | range) or (isinstance(items, np.ndarray) and items.ndim > 0)
    return list(items) if many else [value]


def distinct_axes(axes: Axes, x: Variable, added: int = 0) -> tuple[int, ...]:
    """Axes of `x` in the order given, counted from the front."""
    if axes is None:
        return tuple(range(x.ndim))
    found = tuple([one_axis(axis, x, added) for axis in listed(axes)])
    if len(set(found)) < len(found):
        raise misuse(ValueError, f"The axes {axes} name one axis of {describe(x)} twice.")
    return found


def sorted_axes(axes: Axes, x: Variable) -> tuple[int, ...]:
    return tuple(sorted(distinct_axes(axes, x)))


def require_rank(x: Variable, least: int, function: str) -> None:
    if x.ndim < least:
        raise misuse(ValueError, f"`{function}` needs {least} or more axes, but got {describe(x)}.")


def require_vector(value: TensorLike, role: str) -> Variable:
    x = as_tensor_variable(value)
    if x.ndim != 1:
        raise misuse(ValueError, f"{role} must be a vector, not {describe(x)}.")
    return x


def require_few_axes(ndim: int) -> None:
    if ndim > MOST_AXES:
        raise misuse(ValueError, f"A tensor has at most {MOST_AXES} axes, not {ndim}.")


def length_source(x: Variable) -> tuple[Variable, int] | None:
    """The variable and the axis, if `x` is the length of an axis."""
    return (x.owner.inputs[0], x.owner.op.axis) if x.owner and isinstance(x.owner.op, Length) else None


def _is_unit_length(x: Variable) -> bool:
    return (source := length_source(x)) is not None and source[0].broadcastable[source[1]]


def integer_scalar(value: TensorLike, role: str) -> Variable:
    """A fixed or symbolic integer, as an int64 scalar."""
    if is_integer(value):
        return integer(saturate(value))
    x = as_tensor_variable(value)
    if x.ndim or x.dtype not in INTEGERS:
        found = describe(x) if isinstance(value, Variable) else repr(value)
        raise misuse(TypeError, f"Expected an integer scalar for {role}, but got {found}.")
    if _is_unit_length(x):
        return integer(1)  # so that an axis of this length is broadcastable too
    return strengthened(cast(scalar.minimum(x, np.uint64(2**63 - 1)) if x.dtype == "uint64" else x, "int64"))


def integer_tensor(value: TensorLike, role: str, error: type[Exception] = TypeError) -> Variable:
    x = as_tensor_variable(value)
    if isinstance(value, list | tuple | range) and isinstance(x, Constant) and not x.data.size:
        return cast(x, "int64")  # NumPy makes floats of an empty list
    if x.dtype not in INTEGERS:
        raise misuse(error, f"Expected integers for {role}, but got {describe(x)}.")
    return x


def fixed_value(x: Variable) -> int | None:
    """The value of an integer scalar, if it is a constant."""
    return int(x.data) if isinstance(x, Constant) else None


def as_lengths(
    shape: ShapeLike, role: str = "a shape", count: int | None = None, least: int = 0
) -> list[Variable]:
    """An int64 scalar for each entry of a shape. `count` says how many there must be."""
    symbolic = isinstance(shape, Variable) and not isinstance(shape, Constant) and shape.ndim
    items = _entries(shape, role, count) if symbolic else listed(shape)
    if count is not None and len(items) != count:
        raise misuse(ValueError, f"Expected {count} entries for {role}, but got {len(items)}: {shape!r}.")
    found = [integer_scalar(item, f"an entry of {role}") for item in items]
    if any(number is not None and number < least for number in map(fixed_value, found)):
        raise misuse(ValueError, f"Expected no entry below {least} for {role}, but got {shape!r}.")
    return found


def as_shape(shape: ShapeLike, ndim: int | None = None, least: int = 0) -> list[Variable]:
    found = as_lengths(shape, "a shape", ndim, least)
    require_few_axes(len(found))
    return found


def _entries(vector: Variable, role: str, count: int | None) -> list[Variable]:
    if vector.ndim != 1 or vector.dtype not in INTEGERS:
        raise misuse(TypeError, f"Expected an integer vector for {role}, but got {describe(vector)}.")
    if (entries := shape_entries(vector)) is not None:
        return list(entries)
    length = known_length(vector)
    if length is None:
        if count is None:
            raise misuse(
                ValueError,
                f"The length of {describe(vector)} is not known until the call, but is needed for {role}. "
                "Pass a tuple of its entries, or `ndim` where the function takes it.",
            )
        length = count
        vector = CheckLengths((0,), purpose=f"the entries of {role}").apply(vector, integer(count))
    return [slice_axis(vector, 0, i) for i in range(length)]


def shape_entries(x: Variable) -> tuple[Variable, ...] | None:
    """The entries of `x`, if it is some variable's `shape`."""
    if x.cached_entries is None and x.owner is not None and isinstance(x.owner.syntax, ShapeVector):
        # A scalar's shape forwards an empty constant. Any other joins one input for each axis.
        rank = 0 if x.owner.op.forwards_input else len(x.owner.inputs)
        x.cached_entries = tuple(_shape_entry(x, axis) for axis in range(rank))
    return x.cached_entries


def _shape_entry(vector: Variable, axis: int) -> Variable:
    if (length := follow(vector, (axis, 0))) is not None and _is_unit_length(length):
        return weakened(length)
    # The other entries are read from the vector, so that replacing it in `givens` replaces them.
    return marked(weakened(slice_axis(vector, 0, axis)), Subscript(1))


class _NearbyFacts(StaticFacts):
    """Static shape inference that looks a bounded number of nodes back."""

    def __init__(self) -> None:
        # This bounds both the time taken and the depth of the recursion.
        self._nodes_left = 64

    def shape(self, x: Variable) -> Shape:
        if isinstance(x, Constant):
            return x.data.shape
        if x.owner and isinstance(x.owner.op, Primitive) and self._nodes_left and not all(x.broadcastable):
            self._nodes_left -= 1
            return x.owner.op.infer(self, *x.owner.inputs).shape
        return super().shape(x)


def known_length(x: Variable) -> int | None:
    """The length of the first axis, if the graph alone decides it."""
    length = 1 if x.broadcastable[0] else _NearbyFacts().shape(x)[0]
    return length if isinstance(length, int) else None

"""The machine code that computes a size."""

from collections.abc import Callable
from functools import reduce

from graphc.codegen.emit.scalar import CODE
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.values import Value, select
from graphc.ir import sizes
from graphc.ir.sizes import Atom, Size, Symbol


def _floor_divide(a: Value, b: Value) -> Value:
    """Complementing a negative dividend makes truncation round down. The divisor could have wrapped to 0."""
    sign = a >> 63
    return ((a ^ sign).cast("uint64") / CODE["maximum"](b, b.like(1)).cast("uint64")).cast("int64") ^ sign


_CODE: dict[str, Callable[..., Value]] = {
    "min": CODE["minimum"],
    "max": CODE["maximum"],
    "floor_divide": _floor_divide,
    "negative": lambda a: (a < 0).cast("int64"),
    "zero": lambda a: a.eq(0).cast("int64"),
    "choose": lambda condition, a, b: select(condition.ne(0), a, b),
    "stretched": lambda *lengths: reduce(lambda a, b: select(a.eq(1), b, a), lengths),
}


def size_value(builder: Builder, size: Size, symbol_value: Callable[[Symbol], Value]) -> Value:
    found: dict[Atom, Value] = {}

    def atom_value(atom: Atom) -> Value:
        if isinstance(atom, Symbol) and atom not in found:
            found[atom] = symbol_value(atom)
        return found[atom]

    def polynomial(size: Size) -> Value:
        if isinstance(size, int):
            return builder.constant(size)
        terms = []
        for atoms, scale in size.terms:
            factors = [*map(atom_value, atoms), *[builder.constant(scale)] * (scale != 1 or not atoms)]
            terms.append(reduce(Value.__mul__, factors))
        return reduce(Value.__add__, terms)

    for atom in sizes.derived_atoms(size):
        found[atom] = _CODE[atom.kind](*map(polynomial, atom.arguments))
    return polynomial(size)

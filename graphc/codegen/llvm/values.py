"""Typed LLVM values with Python's operators, so that generated code reads like the maths it does."""

from __future__ import annotations

import operator
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphc.ir.dtypes import DTYPES, FLOATS, HALVES, SIGNED, as_type

if TYPE_CHECKING:
    from graphc.codegen.llvm.builder import Builder

BITS = {name: dtype.bits for name, dtype in DTYPES.items()} | {"ptr": 64}
_SCALAR_TYPES = {dtype: f"i{bits}" for dtype, bits in BITS.items()} | {
    "float32": "float",
    "float64": "double",
    "ptr": "ptr",
    "void": "void",
}

Operand: TypeAlias = "Value | float"


def type_name(dtype: str, lanes: int = 1) -> str:
    return _SCALAR_TYPES[dtype] if lanes == 1 else f"<{lanes} x {_SCALAR_TYPES[dtype]}>"


def type_suffix(dtype: str, lanes: int = 1) -> str:
    """The type as the name of an overloaded intrinsic spells it."""
    scalar = "p0" if dtype == "ptr" else {"float32": "f32", "float64": "f64"}.get(dtype, f"i{BITS[dtype]}")
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def literal(number: float, dtype: str) -> str:
    if dtype == "ptr":
        return "null"
    if dtype == "bool":
        return "true" if number else "false"
    if dtype in HALVES:
        return str(as_type(np.array(float(number)), dtype).view(np.int16))
    if dtype in FLOATS:
        # LLVM spells both widths as the bits of a double, which for a float must be exact.
        exact = float(np.float32(number)) if dtype == "float32" else float(number)
        return "0x" + struct.pack(">d", exact).hex()
    half = 1 << BITS[dtype] - 1
    return str((int(number) + half) % (2 * half) - half)


class Value:
    """A scalar or a vector. Python numbers take its dtype, and scalars are splatted over its lanes.

    No operation carries a fast-math flag, so a value is the same wherever it is computed.
    A 16-bit float can be moved, selected and cast, but has no arithmetic.
    """

    __slots__ = ("builder", "dtype", "lanes", "negation_of", "ref")

    def __init__(self, builder: Builder, dtype: str, lanes: int, ref: str) -> None:
        self.builder, self.dtype, self.lanes, self.ref = builder, dtype, lanes, ref
        self.negation_of: Value | None = None

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype in SIGNED

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("A generated value is not known yet; use `select` or `Builder.when`.")

    def like(self, number: float) -> Value:
        return self.builder.constant(number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, "only a scalar can be splatted"
        pure, vector = self.builder.pure, type_name(self.dtype, lanes)
        if self.ref[0] not in "%@":
            return Value(self.builder, self.dtype, lanes, f"splat ({self})")
        if self.dtype == "bool":
            return self.as_word().splat(lanes) < 0
        first = pure(self.dtype, lanes, f"insertelement {vector} poison, {self}, i32 0")
        everywhere = f"<{lanes} x i32> zeroinitializer"
        return pure(self.dtype, lanes, f"shufflevector {first}, {vector} poison, {everywhere}")

    def as_word(self) -> Value:
        """A bool as all ones or zeros. LLVM hoists the splat of this out of a loop, but not a flag's."""
        return self.builder.pure("int32", 1, f"sext {self} to i32")

    def lane(self, index: Value | int) -> Value:
        if self.lanes == 1:
            return self
        position = index if isinstance(index, Value) else f"i32 {index}"
        return self.builder.pure(self.dtype, 1, f"extractelement {self}, {position}")

    def with_lane(self, index: Value, item: Value) -> Value:
        return self.builder.pure(self.dtype, self.lanes, f"insertelement {self}, {item}, {index}")

    def with_lanes(self, start: int, part: Value) -> Value:
        """This vector with a shorter one, or a scalar, in the lanes from `start` on."""
        if part.lanes == 1:
            return self.with_lane(self.builder.constant(start), part)
        lanes = range(self.lanes)
        order = [self.lanes + i - start if 0 <= i - start < part.lanes else i for i in lanes]
        return self.shuffle(order, part.shuffle(lanes))

    def shuffle(self, order: Sequence[int], following: Value | None = None) -> Value:
        """The lanes that `order` names. Past the last come those of a `following` vector, or else zeros."""
        picks = ", ".join(f"i32 {min(i, self.lanes) if following is None else i}" for i in order)
        second = f"{self.type} zeroinitializer" if following is None else following
        text = f"shufflevector {self}, {second}, <{len(order)} x i32> <{picks}>"
        return self.builder.pure(self.dtype, len(order), text)

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.{type_suffix('bool', self.lanes)}"
        return self.builder.call(name, "bool", self, pure=True)

    def cast(self, dtype: str) -> Value:
        """Converts the number. A float must be within the range of an integer `dtype`."""
        if dtype == self.dtype:
            return self
        if dtype in HALVES or self.dtype in HALVES:
            from graphc.codegen.llvm.halves import converted  # which is written with values

            return converted(self, dtype)
        if dtype == "bool":
            return self.ne(0)
        wider = BITS[dtype] > BITS[self.dtype]
        if "ptr" in (dtype, self.dtype):
            opcode = "inttoptr" if dtype == "ptr" else "ptrtoint"
        elif self.is_float:
            resize = "fpext" if wider else "fptrunc"
            opcode = {"float": resize, "signed": "fptosi", "unsigned": "fptoui"}[DTYPES[dtype].kind]
        elif dtype in FLOATS:
            opcode = "sitofp" if self.is_signed else "uitofp"
        elif BITS[dtype] == BITS[self.dtype]:
            return Value(self.builder, dtype, self.lanes, self.ref)
        else:
            opcode = "trunc" if not wider else "sext" if self.is_signed else "zext"
        return self.builder.pure(dtype, self.lanes, f"{opcode} {self} to {type_name(dtype, self.lanes)}")

    def bitcast(self, dtype: str) -> Value:
        return self.builder.pure(dtype, self.lanes, f"bitcast {self} to {type_name(dtype, self.lanes)}")

    def _arithmetic(self, a: Operand, b: Operand, floating: str, signed: str, unsigned: str = "") -> Value:
        opcode = floating if self.is_float else signed if self.is_signed else unsigned or signed
        a, b = unify(a, b)
        if opcode in _FOLDED and (known := _folded(opcode, a, b)) is not None:
            return known
        return self.builder.pure("bool" if "cmp" in opcode else a.dtype, a.lanes, f"{opcode} {a}, {b.ref}")

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fsub", "sub")

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic(other, self, "fsub", "sub")

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        """For integers, C's division: it truncates, and traps on zero."""
        return self._arithmetic(self, other, "fdiv", "sdiv", "udiv")

    def __rtruediv__(self, other: Operand) -> Value:
        return self._arithmetic(other, self, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        """C's remainder, which has the sign of the dividend."""
        if self.is_float:
            return self.builder.remainder(*unify(self, other))
        return self._arithmetic(self, other, "", "srem", "urem")

    def __and__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "and", "and")

    def __or__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "or", "or")

    def __xor__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "xor", "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "shl", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "lshr", "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fcmp oge", "icmp sge", "icmp uge")

    def eq(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fcmp oeq", "icmp eq")

    def ne(self, other: Operand) -> Value:
        return self._arithmetic(self, other, "fcmp une", "icmp ne")

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        if not self.is_float:
            return 0 - self
        result = self.builder.pure(self.dtype, self.lanes, f"fneg {self}")
        result.negation_of = self
        return result

    def __abs__(self) -> Value:
        if self.is_float:
            # So that functions of x and of -x share their work on the magnitude.
            return intrinsic("fabs", self) if self.negation_of is None else abs(self.negation_of)
        return select(self < 0, -self, self) if self.is_signed else self


_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def _folded(opcode: str, a: Value, b: Value) -> Value | None:
    """Integer arithmetic on literals. LLVM keeps a local array in registers only if its indices are such."""
    left, right = (int(x.ref) if x.ref[0] in "-0123456789" else None for x in (a, b))
    if left is not None and right is not None:
        return a.like(_FOLDED[opcode](left, right))
    neutral = int(opcode == "mul")
    return a if right == neutral else b if left == neutral and opcode != "sub" else None


def unify(*operands: Operand) -> list[Value]:
    """The operands as values of one type."""
    model = None
    for operand in operands:
        if isinstance(operand, Value):
            assert model is None or model.dtype == operand.dtype, f"{model} mixed with {operand}"
            if model is None or operand.lanes > model.lanes:
                model = operand
    assert model is not None, "one operand must be a value, to give the type"
    return [x.splat(model.lanes) if isinstance(x, Value) else model.like(x) for x in operands]


def select(condition: Value, a: Operand, b: Operand) -> Value:
    a, b = unify(a, b)
    lanes = max(a.lanes, condition.lanes)
    text = f"select {condition.splat(lanes)}, {a.splat(lanes)}, {b.splat(lanes)}"
    return a.builder.pure(a.dtype, lanes, text)


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result have one type, such as `sqrt` or `copysign`."""
    values = unify(*operands)
    dtype, lanes = values[0].dtype, values[0].lanes
    symbol = f"llvm.{name}.{type_suffix(dtype, lanes)}"
    return values[0].builder.call(symbol, dtype, *values, lanes=lanes, pure=True)


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once where the target has the instruction and twice elsewhere."""
    a, b, c = unify(a, b, c)
    return intrinsic("fma", a, b, c) if a.builder.target.has_fma else a * b + c


def opaque(counter: Value) -> Value:
    """Hides a counter from LLVM, which takes long over the strength reduction of outer loops for no gain."""
    return counter.builder.pure("int64", 1, f"freeze {counter}")

"""Turns the sizes and expressions of the kernel IR into LLVM instructions, for either back end."""

from abc import ABC, abstractmethod
from collections.abc import MutableMapping

from graphc.codegen.emit.scalar import CODE, cast
from graphc.codegen.emit.sizes import size_value
from graphc.codegen.kernel.cost import instructions
from graphc.codegen.kernel.ir import Buffer, Expr, Index, Load, Number
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.values import Value
from graphc.ir.sizes import Size, Symbol


class ExpressionEmitter(ABC):
    def __init__(
        self, builder: Builder, symbols: MutableMapping[Symbol, Value], pointers: dict[Buffer, Value]
    ) -> None:
        self.builder, self._symbols, self._pointers = builder, symbols, pointers
        self._values: dict[Expr, Value] = {}

    def size(self, size: Size) -> Value:
        return size_value(self.builder, size, self._symbols.__getitem__)

    def address(self, buffer: Buffer, offset: Value | int = 0) -> Value:
        """The address of an element of a buffer."""
        return self.builder.offset(self._pointers[buffer], offset, buffer.dtype)

    def value(self, x: Expr) -> Value:
        if x not in self._values:
            self._values[x] = self._compute(x)
        return self._values[x]

    @abstractmethod
    def _load(self, x: Load) -> Value: ...

    @abstractmethod
    def _value_when(self, x: Expr, otherwise: Expr, *tests: Expr) -> Value: ...

    def _compute(self, x: Expr) -> Value:
        if isinstance(x, Number):
            return self.builder.constant(x.value, x.dtype)
        if isinstance(x, Index):
            return self.size(x.size)
        if isinstance(x, Load):
            return self._load(x)
        if x.op == "when":
            return self._value_when(*x.arguments)
        operands = [self.value(argument) for argument in x.arguments]
        if x.op == "inside":
            return operands[0].cast("uint64") < operands[1].cast("uint64")
        if x.op == "cast":
            return cast(operands[0], x.dtype)
        lanes = max(operand.lanes for operand in operands)
        operands = [operand.splat(lanes) for operand in operands]
        if instructions(x.op) < instructions("exp"):
            return CODE[x.op](*operands, *x.parameters)
        return self.builder.long_routine(
            (x.op, *x.parameters), lambda *xs: CODE[x.op](*xs, *x.parameters), *operands
        )

"""Runs a script, and prints each IR after every pass that changes it: `python tools/dump_passes.py FILE`."""

import argparse
import os
import runpy
from collections.abc import Iterator, Sequence
from typing import Any

from graphc.codegen.cpu.tasks import Task
from graphc.codegen.kernel import ir
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import Graph
from graphc.ir.types import Shaped
from graphc.passes.probe import OBSERVERS
from graphc.passes.shapes import program


class Printer:
    """Numbers variables, buffers and symbols in the order that it meets them."""

    def __init__(self) -> None:
        self._names: dict[object, str] = dict(zip(ir.AXES, "ijklmn", strict=False))

    def _name(self, thing: object, letter: str) -> str:
        count = sum(name[0] == letter and name[1:].isdigit() for name in self._names.values())
        return self._names.setdefault(thing, f"{letter}{count}")

    def size(self, size: Any) -> str:
        text = str(size)
        for symbol in sorted(ir.sizes.symbols(size), key=lambda symbol: -symbol.number):
            text = text.replace(repr(symbol), "\0".join(self._name(symbol, "s")))
        return text.replace("\0", "")

    def variable(self, x: Variable) -> str:
        return repr(x) if isinstance(x, Constant) else x.name or self._name(x, "v")

    def declared(self, x: Variable) -> str:
        kind = (
            f"{x.dtype}[{', '.join(map(self.size, x.type.shape))}]" if isinstance(x.type, Shaped) else x.type
        )
        return f"{self.variable(x)}: {kind}"

    def expression(self, x: ir.Expr) -> str:
        arguments = list(map(self.expression, x.arguments))
        match x:
            case ir.Number():
                return str(x.value)
            case ir.Index():
                return self.size(x.size)
            case ir.Load():
                offset = " + ".join([self.size(x.access.offset), *arguments])
                return f"{self._name(x.access.buffer, 'b')}[{offset}]"
        return f"{x.op}({', '.join(arguments)})"

    def _head(self, step: Any) -> str:
        match step:
            case Apply():
                results = ", ".join(map(self.declared, step.outputs))
                return f"{results} = {step.op}({', '.join(map(self.variable, step.inputs))})"
            case program.Bind(symbol, source):
                return f"bind {self.size(symbol.size)} = {self.variable(source)}"
            case program.Check(condition, error):
                return f"check {self.size(condition)} else {error.error.__name__}"
            case program.Append(history, row, value):
                return f"{self.variable(history)}[{self.size(row)}] = {self.variable(value)}"
            case program.ProgramLoop(header, carries):
                carried = "; ".join(" -> ".join(map(self.variable, carry)) for carry in carries)
                return (
                    f"loop {self.size(header.position.size)} < {self.size(header.count)}, carrying {carried}:"
                )
            case program.When(condition):
                return f"when {self.size(condition)}:"
            case ir.Store(target, value, combiner):
                return f"{self.expression(target)} {combiner or ''}= {self.expression(value)}"
            case ir.Stage(extents, store):
                return f"over ({', '.join(map(self.size, extents))}): {self._head(store)}"
            case ir.For(counter, extent, lanes=lanes, vectors=vectors):
                width = f", {vectors} x {lanes} lanes" * (lanes > 1)
                return f"for {self.size(counter.size)} < {self.size(extent)}{width}:"
            case ir.Define(symbol, value):
                return f"bind {self.size(symbol.size)} = {self.expression(value)}"
            case ir.Product(left, right, result):
                a, b, c = (self._name(x.buffer, "b") for x in (left, right, result))
                return f"{c} {'add' * step.adds}= {a} @ {b}"
            case Task(chunks):
                return f"task of {self.size(chunks)} chunks:"
        return type(step).__name__

    def steps(self, steps: Sequence[Any], indent: str = "") -> Iterator[str]:
        for step in steps:
            yield indent + self._head(step)
            inner = step.op.nested_graph if isinstance(step, Apply) else None
            lines = self.lines(inner) if inner else self.steps(getattr(step, "body", ()))
            yield from (f"{indent}  {line}" for line in lines)

    def lines(self, subject: object) -> Iterator[str]:
        if isinstance(subject, Graph | program.Program):
            yield f"takes {', '.join(map(self.declared, subject.inputs))}"
            yield from self.steps(subject.nodes if isinstance(subject, Graph) else subject.steps)
            yield f"returns {', '.join(map(self.variable, subject.outputs))}"
        elif isinstance(subject, ir.KernelProgram | ir.Schedule):
            interface = subject.interface
            for letter, buffers in (("in", interface.inputs), ("out", interface.outputs)):
                self._names.update({buffer: f"{letter}{number}" for number, buffer in enumerate(buffers)})
            yield from self.steps(subject.steps)


def text_of(subject: object) -> str:
    return "\n".join(Printer().lines(subject))


def main(script: str) -> None:
    latest = ""

    def show(name: str, result: object) -> None:
        nonlocal latest
        if (text := text_of(result)) not in ("", latest):
            print(f"After {name}:\n{text}\n")
            latest = text

    OBSERVERS.append(show)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script")
    os.environ["GRAPHC_CACHE_MB"] = "0"  # a function that is found in the cache runs no passes
    main(parser.parse_args().script)

"""The rules that every graph and program must keep. The tests and the fuzzer check them after each pass."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from graphc.ir import sizes
from graphc.ir.fields import need
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import Size, Symbol
from graphc.ir.traversal import Graph, bodies
from graphc.ir.types import Shaped
from graphc.ops.checks import check_node, same_types
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import (
    Append,
    Bind,
    Check,
    Program,
    ProgramLoop,
    Step,
    When,
    all_steps,
    found_lengths,
    read_by,
    size_of,
    tensor_inputs,
)


@contextmanager
def _checking(subject: object) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise AssertionError(f"{subject} is malformed: {error}") from None


def verify_graph(graph: Graph) -> None:
    """For a graph whose own calls have been inlined. Those in the bodies of its loops need not be yet."""
    for each in (graph, *bodies(graph.nodes)):
        inputs = set(each.inputs)
        for node in each.nodes:
            with _checking(node):
                makers = [x.owner for x in node.inputs if x.owner is not None and x not in inputs]
                need(all(maker.number < node.number for maker in makers), "to come after its operands")
                check_node(node.op, node.inputs, node.outputs)
        with _checking("A body"):
            need(
                each is graph or all(x in inputs or isinstance(x, Constant) for x in each.roots),
                "no free variables",
            )


def _verify_steps(steps: Sequence[Step], made: set[Variable], bound: set[Symbol]) -> None:
    def use(variables: Iterable[Variable], *values: Size) -> None:
        need(
            all(x in made or isinstance(x, Constant) for x in variables), "its operands to be computed first"
        )
        need(sizes.symbols(*values) <= bound, "its symbols to be bound first")

    for step in steps:
        with _checking(step):
            match step:
                case Apply():
                    bound.update(n for shape in found_lengths(step) for n in shape if n is not None)
                    use(tensor_inputs(step), *map(size_of, step.inputs[len(tensor_inputs(step)) :]))
                    need(all(isinstance(y.type, Shaped) for y in step.outputs), "a shape for each output")
                    # A condition has become a size.
                    if not step.op.is_lazy:
                        check_node(step.op, step.inputs, step.outputs)
                    made.update(step.outputs)
                case Bind(symbol, source):
                    use([source])
                    bound.add(symbol)
                case Check(condition, _):
                    use((), condition)
                case Append(history, row, value):
                    use([value], row)
                    need(history.dtype == value.dtype, "a value of its history's dtype")
                    made.add(history)
                case When(condition, body):
                    use((), condition)
                    _verify_steps(body, made, bound)
                case ProgramLoop(header, carries, body):
                    use((carry.initial for carry in carries), header.first, header.count)
                    bound.update([header.position, *header.zeroed])
                    made.update(carry.current for carry in carries)
                    _verify_steps(body, made, bound)
                    use((carry.next for carry in carries), header.stop)
                    for carry in carries:
                        same_types(carry, [carry.current] * len(carry), "values of a carry")
                    made.update(carry.final for carry in carries)


def verify_program(program: Program) -> None:
    lengths = sizes.symbols(*(n for x in program.inputs for n in shape_of(x)))
    steps = list(all_steps(program.steps))
    # A history that no step writes has no rows to read.
    unwritten = {x for step in steps for x in read_by(step) if x.owner is None and x.ndim}
    unwritten -= {step.history for step in steps if isinstance(step, Append)}
    _verify_steps(program.steps, {*program.inputs, *unwritten}, set(lengths))

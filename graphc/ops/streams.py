"""What makes a draw new for each step, example and use of an op, with no state to carry.

A draw reads its state through a `ReadStream` node, which no body takes in. So a loop, a batch or an op sees
which draws were made inside it, and gives each a state that is derived from its own position.
"""

from collections.abc import Iterable

from graphc.ir.graph import Apply, TensorLike, Variable
from graphc.ops.call import UnaryIdentity
from graphc.ops.elementwise import cast


class ReadStream(UnaryIdentity):
    """The state of a draw."""

    keeps_label = True
    stored_as = "read_stream", {}

    def is_always_captured(self, node: Apply) -> bool:
        # In a copy of an op's body, the input is a state that has been derived already.
        return node.inputs[0].is_random


def is_stream(x: Variable) -> bool:
    """Whether `x` is the state of a draw, as it was read from its shared variable."""
    return x.owner is not None and isinstance(x.owner.op, ReadStream) and x.owner.inputs[0].is_random


def state_of(stream: Variable) -> Variable:
    assert stream.owner is not None
    return stream.owner.inputs[0]


def streams_since(variables: Iterable[Variable], since: int) -> list[Variable]:
    """Those that belong to draws made when node number `since` was next, or later."""
    return [x for x in variables if x.owner is not None and x.owner.number >= since and is_stream(x)]


def fold_in(stream: Variable, position: TensorLike) -> Variable:
    """A state for each position: that output of SplitMix64 (Steele et al. 2014), seeded with each word."""
    z = stream + (cast(position, "uint64") + 1) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def for_next_use(state: Variable) -> Variable:
    """The state of an op's own draw, for one more use of that op."""
    count = state.use_count or 0
    state.use_count = count + 1
    return fold_in(ReadStream().apply(state), count)


def refuse_draws_in_and_out_of_ops(nodes: Iterable[Apply]) -> None:
    """An op's draws are new for each use, which a draw that is also used on its own cannot be."""
    # A draw picks its state apart, and a use of an op derives another from it.
    readers = {(state_of(x), n.op.is_lookup): n for n in nodes for x in n.inputs[:1] if is_stream(x)}
    for (state, is_direct), node in readers.items():
        if is_direct and state.use_count and (state, False) in readers:
            raise ValueError(
                "A draw is used both on its own and inside an op, where it is new for each use.\n"
                f"{node.origin}\nTo share its numbers, pass it to the op as an input."
            )

"""The base of the ops that users define: what the override checker and the drawings ask of them."""

from collections.abc import Collection, Sequence

from graphc.ir.graph import Apply
from graphc.ir.op import Derivative
from graphc.ops.call import Call


class UserOp(Call):
    @property
    def modes_agree(self) -> bool:  # type: ignore[override]
        return self.is_plain

    @property
    def has_reverse_rule(self) -> bool:
        """Whether the user wrote the gradient for any input."""
        return False

    @property
    def has_forward_rule(self) -> bool:
        """Whether the user wrote a forward derivative."""
        return False

    @property
    def is_reported_by_checker(self) -> bool:
        """Whether `check_overrides` lists it, if only to say that it has no gradient."""
        return True

    def overridden_inputs(self, node: Apply, gradients: Sequence[Derivative]) -> Collection[int]:
        """The positions of the inputs whose gradients come from the user's rule."""
        return range(len(node.inputs))

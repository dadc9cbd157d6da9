"""A program as a back end has scheduled it. A probe may list its steps, or put timers between them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphc.codegen.kernel.ir import Interface


class Schedule(NamedTuple):
    steps: Sequence[Any]
    interface: Interface
    # For a step that scheduling made, the one that it came from. That may have become several.
    unscheduled: Mapping[Any, Any]

"""What `check_overrides` returns, and how it reads."""

from dataclasses import dataclass

from graphc.ir.origin import Origin


@dataclass(frozen=True)
class Entry:
    """An op where the user applied it, or one input of it."""

    op: str
    origin: Origin
    input: int | None
    input_name: str | None

    @property
    def title(self) -> str:
        name = f" ({self.input_name!r})" if self.input_name else ""
        return self.op if self.input is None else f"{self.op}, input {self.input}{name}"

    def __str__(self) -> str:
        return self.title


@dataclass(frozen=True)
class Finding(Entry):
    # The largest miss, relative to the largest slope. It is infinite for a gradient that is not finite.
    error: float
    evidence: str
    cause: str

    def __str__(self) -> str:
        return f"{self.title}\n{self.origin}\n  {self.evidence}.\n  Likely cause: {self.cause}."


@dataclass(frozen=True)
class Omission(Entry):
    reason: str
    # False for an op written in Python that has no derivative.
    has_override: bool = True

    def __str__(self) -> str:
        return f"{self.title}: {self.reason}.\n{self.origin}"


@dataclass(frozen=True, repr=False)
class Report:
    """What `check_overrides` returns. Print it to read it.

    `findings` has the wrong gradients, `checked` the right ones, and `unchecked` those that it cannot judge.
    """

    findings: list[Finding]
    checked: list[Entry]
    unchecked: list[Omission]

    @property
    def ok(self) -> bool:
        """Whether no override is wrong and, if there are any, one is right. Also the truth value."""
        return not self.findings and (bool(self.checked) or not any(x.has_override for x in self.unchecked))

    def __bool__(self) -> bool:
        """So that `assert check_overrides(...)` is a real test."""
        return self.ok

    def __repr__(self) -> str:
        if not (self.findings or self.checked or self.unchecked):
            return "The graph has no custom gradients."
        wrong, right = len(self.findings), len(self.checked)
        parts = [f"Custom gradients: {wrong} wrong, {right} right, {len(self.unchecked)} not checked."]
        parts += [f"Wrong: {finding}" for finding in self.findings]
        parts += [f"Not checked: {omission}" for omission in self.unchecked]
        if not self.ok and not self.findings:
            parts.append("The check fails, because no gradient could be judged.")
        if self.checked:
            parts.append("Right: " + "; ".join(dict.fromkeys(map(str, self.checked))) + ".")
        return "\n\n".join(parts)

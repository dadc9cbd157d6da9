"""One object as Markdown, from its signature and its docstring."""

import inspect
import re

from reference.contents import MEMBERS

_CODE = re.compile(r"(`[^`]*`)")


def prose(thing: object) -> str:
    """The docstring, with what Markdown would take for markup escaped."""
    if thing is None or isinstance(thing, float):
        return f"Python's `{thing}`."
    parts = _CODE.split(inspect.getdoc(thing) or "")
    return "".join(part if i % 2 else re.sub(r"([*<])", r"\\\1", part) for i, part in enumerate(parts))


def call(name: str, thing: object, bound: bool = False) -> str:
    """How it is called, without annotations. What users do not call has only its name."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    parameters = [
        # The repr of a function holds an address.
        each.replace(annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default)
        for each in list(inspect.signature(thing).parameters.values())[bound:]
    ]
    return name + str(inspect.Signature(parameters)).replace("'", '"').replace("=Ellipsis", "=...")


def table(heads: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(heads), "|" + "---|" * len(heads), *map(line, rows)])


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def members(kind: type, inherited: bool = True) -> list[list[str]]:
    """A row for each public method and property."""
    rows = []
    for owner in kind.__mro__ if inherited else [kind]:
        names = MEMBERS.get(owner.__name__, "").split()
        if names == ["*"]:
            found = [(name, getattr(owner, name)) for name in vars(owner) if name[0] != "_"]
            names = [n for n, m in found if callable(m) or isinstance(m, property)]
        for name in names:
            member = getattr(owner, name)
            rows.append([f"`.{call(name, member, bound=True)}`", prose(member)])
    return rows


def description(thing: object, spellings: list[str]) -> str:
    return prose(thing) + (f"\n\nAlso spelled {listed(spellings)}." if spellings else "")


def with_members(text: str, rows: list[list[str]]) -> str:
    return f"{text}\n\n{table(['Member', 'Description'], rows)}" if rows else text

"""The text of each page of the API reference."""

import inspect
import re
from pathlib import Path

from reference.contents import PAGES, PREFIXES, RANKS, Page
from reference.entries import call, description, listed, members, prose, table, with_members

import graphc.tensor as T

MANUAL = Path(__file__).parents[2] / "docs"
FOLDER = MANUAL / "api"
_NOTICE = "<!-- `make docs` writes this page from the docstrings. -->"


def _public(page: Page) -> dict[str, object]:
    things = {name: getattr(page.module, name) for name in page.module.__all__}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


# Where each object is described. The others that export it link there.
_HOMES = {
    id(_public(page)[name]): (page, name)
    for page in PAGES
    for names in page.topics.values()
    for name in names.split()
}


def _anchor(title: str) -> str:
    return "#" + re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


def _makers() -> list[list[list[str]]]:
    """The names for each rank and prefix."""
    return [
        [[prefix + name for name in pair if prefix + name in T.__all__] for prefix in ["", *PREFIXES]]
        for pair in RANKS.items()
    ]


def _grid() -> str:
    heads = ["Any dtype", *(getattr(T, f"{prefix}scalar").dtype for prefix in PREFIXES)]
    note = (
        "These all make inputs, as `scalar` and `scalars` do. One with a prefix has a fixed dtype, and in\n"
        "the singular it is a `TensorType`. A row has length 1 along axis 0, and a column along axis 1."
    )
    return f"{note}\n\n{table(heads, [[listed(names) for names in row] for row in _makers()])}"


def _topic(page: Page, names: list[str]) -> list[str]:
    public, blocks, rows = _public(page), [], []
    for name in names:
        thing = public[name]
        text = description(thing, [other for other in public if public[other] is thing and other != name])
        own = members(thing if inspect.isclass(thing) else type(thing), inherited=name == "Variable")
        if page.tabular and not own:
            rows.append([f"`{call(name, thing)}`", text])
        else:
            usage = "" if call(name, thing) == name else f"`{call(name, thing)}`\n\n"
            blocks.append(with_members(f"### `{name}`\n\n{usage}{text}", own))
    tables = [table(["Name", "Description"], rows)] if rows else []
    return [*tables, *([_grid()] if "scalar" in names else []), *blocks]


def _sections(page: Page) -> dict[str, list[str]]:
    public = _public(page)
    sections = {title: _topic(page, names.split()) for title, names in page.topics.items()}
    gridded = {name for row in _makers() for names in row for name in names} if page.module is T else set()
    if others := [name for name, thing in public.items() if id(thing) not in _HOMES and name not in gridded]:
        sections["Others"] = _topic(page, others)
    for title, thing in page.objects.items():
        sections[title] = [with_members(prose(type(thing)), members(type(thing), inherited=False))]
    return sections


def _borrowed(page: Page) -> str:
    homes = {name: _HOMES.get(id(thing), (page, name)) for name, thing in _public(page).items()}
    return ",\n".join(
        f"[`{name}`]({home.file}.md{_anchor(first)})"
        for name, (home, first) in homes.items()
        if home is not page
    )


def _guides(page: Page) -> str:
    titles = {
        name: (MANUAL / f"{name}.md").read_text("utf-8").partition("\n")[0] for name in page.guides.split()
    }
    return ", ".join(f"[{title.removeprefix('# ')}](../{name}.md)" for name, title in titles.items())


def _page(page: Page) -> list[str]:
    sections = _sections(page)
    blocks = [f"# `{page.module.__name__}`", prose(page.module)]
    blocks.append(f"In the manual: {_guides(page)}. All modules: [API reference](README.md).")
    if len(sections) > 2:
        blocks.append(" ·\n".join(f"[{title}]({_anchor(title)})" for title in sections))
    if borrowed := _borrowed(page):
        blocks.append(f"It also has {borrowed}.")
    for title, entries in sections.items():
        blocks += [f"## {title}", *entries]
    return blocks


def _index() -> list[str]:
    rows = [
        [f"[`{page.module.__name__}`]({page.file}.md)", " · ".join([*page.topics, *page.objects])]
        for page in PAGES
    ]
    return [
        "# API reference",
        "These pages have every public name. Other modules and attributes are internal, and may change.\n"
        "The methods of a variable are under [`Variable`](graphc.md#variable).",
        table(["Module", "Topics"], rows),
    ]


def reference() -> dict[Path, str]:
    pages = {"README": _index()} | {page.file: _page(page) for page in PAGES}
    return {FOLDER / f"{name}.md": "\n\n".join([_NOTICE, *blocks]) + "\n" for name, blocks in pages.items()}

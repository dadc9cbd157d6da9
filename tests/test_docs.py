"""The manual's code runs, and its links and its reference hold. The blocks of a page share a namespace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import graphc

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name_of)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    # Restores whatever settings the page changes.
    with graphc.config.change_flags(**vars(graphc.config)):
        for block in BLOCK.finditer(text):
            # With the padding, a traceback gives the line in the page.
            padding = "\n" * text.count("\n", 0, block.start(1))
            exec(compile(padding + block[1], page, "exec"), namespace)


@pytest.mark.slow
def test_code_passes_a_type_checker(tmp_path):
    pytest.importorskip("mypy")
    for page in PAGES:
        code = "\n".join(BLOCK.findall(page.read_text("utf-8")))
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(code, "utf-8")
    options = ["--check-untyped-defs", "--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={tmp_path / '.cache'}", *options]
    done = subprocess.run([*command, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links_of(page):
    """Pairs of a file and an anchor, which may be empty."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose_of(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page):
    titles = re.findall("^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), file


def test_the_readme_lists_every_page_and_example():
    linked = {file for file, _ in links_of(ROOT / "README.md")}
    assert {*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")} - linked == set()


def test_the_reference_is_up_to_date_and_complete(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from reference.contents import PAGES
    from reference.pages import FOLDER, reference

    written = {path: path.read_text("utf-8") for path in FOLDER.glob("*.md")}
    assert [path.name for path, text in reference().items() if written.get(path) != text] == [], (
        "Run make docs"
    )
    for page in PAGES:
        named = set(re.findall(r"`(\w+)[`(]", written[FOLDER / f"{page.file}.md"]))
        assert set(page.module.__all__) - named <= {"tensor", *(other.file for other in PAGES)}


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    homes = [ROOT, *(ROOT / "graphc" / layer for layer in ("", "codegen", "passes"))]
    assert len(paths) > 40 and [p for p in paths if not any((home / p).exists() for home in homes)] == []


def test_the_architecture_shows_what_the_passes_print(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from dump_passes import OBSERVERS, text_of

    page, printed = (ROOT / "docs/architecture.md").read_text("utf-8"), set()
    OBSERVERS.append(lambda name, result: printed.add(text_of(result) + "\n"))
    try:
        exec(BLOCK.search(page)[1], {})
    finally:
        OBSERVERS.pop()
    shown = re.findall(r"^```text\n(.*?)^```", page.split("## Layers")[0], re.MULTILINE | re.DOTALL)
    assert len(shown) == 4 and printed.issuperset(shown)

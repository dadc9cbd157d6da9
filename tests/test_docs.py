"""Every Python block of the README and the manual runs. The blocks of a page share a namespace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import graphc

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.name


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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

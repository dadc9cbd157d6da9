import pytest

from graphc.runtime.cache import entries
from graphc.runtime.native import compiler
from graphc.runtime.native.library import runtime


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The directory of an empty cache that is turned on."""
    runtime()  # so that its entry is never among those that a test counts
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHC_CACHE_MB")
    assert entries.is_on(), "graphc's sources have changed while the tests ran"
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """Has an item for each time that the compiler runs."""
    runs, compile_graph = [], compiler.compile_graph
    monkeypatch.setattr(compiler, "compile_graph", lambda *a: runs.append(None) or compile_graph(*a))
    return runs

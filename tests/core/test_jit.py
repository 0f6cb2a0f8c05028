"""Kernels run whatever becomes of numba's cache."""

import runpy

import pytest
from numba.core import caching, config

SOURCE = "from steelyard.core.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Define a kernel afresh, as a new process does, and call it. Gives whether it came from the cache."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def run():
        double = runpy.run_path(str(tmp_path / "doubling.py"), run_name=__name__)["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    return run


def test_a_numba_without_the_private_loader_still_loads_from_its_cache(start, monkeypatch):
    assert (start(), start()) == (False, True)
    private = caching.Cache._load_overload
    monkeypatch.setattr(caching.Cache, "_load_overload", lambda self, *, changed: None)
    monkeypatch.setattr(caching.Cache, "load_overload", private)
    assert start()


def test_a_damaged_cache_costs_only_a_compilation(start, tmp_path):
    start()
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:20])
    assert not start()

"""Kernels give the same bits compiled or not, and run whatever becomes of numba's cache."""

import math
import runpy
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numba.core import caching, config

import steelyard as sy
from steelyard.record.exact import total, totals_by
from steelyard.utils import jit
from tests.metrics.test_invariance import CASES

SOURCE = "from steelyard.utils.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Define a kernel afresh, as a new process does, and call it. Gives whether it came from the cache."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def run():
        double = runpy.run_path(str(tmp_path / "doubling.py"), run_name=__name__)["double"]
        assert double(21) == 42
        return bool(double.form(compiled=True).stats.cache_hits)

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


def both_ways(monkeypatch, work):
    results = []
    for seconds in (math.inf, 0):
        monkeypatch.setattr(jit, "_python_seconds", seconds)
        results.append(work())
    return results


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_report_is_the_same_in_python_and_compiled(case, monkeypatch):
    random = np.random.default_rng(0)
    inputs = {"ids": random.integers(-(2**62), 2**62, 150), **case.make(random, 150)}
    in_python, compiled = both_ways(monkeypatch, lambda: sy.evaluate([case.name], **inputs).to_json())
    assert in_python == compiled


def test_sums_are_exact_in_python_and_compiled(monkeypatch):
    random = np.random.default_rng(0)
    factors = np.ldexp(random.uniform(-1, 1, (3, 3000)), random.choice([-1074, -1030, 0, 1, 900], (3, 3000)))
    keys = random.integers(0, 3, 3000)
    expected = [sum(math.prod(map(Fraction, each)) for each in factors[:count].T) for count in (1, 2, 3)]
    expected += [sum(map(Fraction, abs(factors[0][keys == key]))) for key in range(3)]

    def work():
        return [*(total(*factors[:count]) for count in (1, 2, 3)), *totals_by(keys, 3, abs(factors[0]))]

    assert both_ways(monkeypatch, work) == [expected, expected]


@pytest.mark.parametrize(("size", "loads"), [(10, False), (10_000, True)])
def test_only_a_large_job_loads_the_compiler(size, loads):
    code = f"""
import sys, steelyard as sy
from steelyard.utils import jit
jit._python_seconds = 1e9
sy.evaluate(["f1", "auroc"], logits=[[0, 1], [1, 0]] * {size}, target=[1, 0] * {size}, ids=range(2 * {size})).digest
print("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == str(loads)

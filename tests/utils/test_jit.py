"""Kernels give the same bits compiled or not, and run whatever becomes of numba's cache."""

import math
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

import steelyard as sy
from steelyard.record.exact import total, totals_by
from steelyard.utils import jit
from tests.metrics.test_invariance import CASES

RANK = """
import sys
import numpy as np
from steelyard.utils.jit import kernel

@kernel
def doubled(values):
    return 2 * values[0]

print("ready", flush=True)
sys.stdin.readline()
print("results:", *(doubled(np.array([21], dtype)) for dtype in sys.argv[1:]))
"""


@pytest.fixture
def ranks(tmp_path):
    """Start a process for each list of dtypes, let all call a kernel at once, and count their loads from the cache."""
    (tmp_path / "rank.py").write_text(RANK)

    def run(*dtypes_by_rank, **environment):
        cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [
            subprocess.Popen(
                [sys.executable, tmp_path / "rank.py", *dtypes], env=os.environ | cache | environment, **pipes
            )
            for dtypes in dtypes_by_rank
        ]
        for process in processes:
            assert process.stdout.readline() == "ready\n"
        for process in processes:
            print(file=process.stdin, flush=True)
        outputs = [process.communicate(timeout=120)[0] for process in processes]
        for output, dtypes in zip(outputs, dtypes_by_rank, strict=True):
            assert output.split("results:")[1].split() == ["42" if dtype == "i8" else "42.0" for dtype in dtypes]
        return sum(output.count("data loaded") for output in outputs)

    return run


def test_ranks_start_together_on_a_cold_cache(ranks):
    ranks(["i8", "f8"], ["f8", "i8"])
    assert ranks(["i8", "f8"])


def test_ranks_start_together_where_no_cache_can_be_written(ranks, tmp_path):
    for name in ("cache", "__pycache__", "home"):  # a file in each folder's place stops even root
        (tmp_path / name).touch()
    assert not ranks(["i8"], ["f8"], HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home"))
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_crossed_or_damaged_cache_costs_only_a_compilation(ranks, tmp_path):
    ranks(["i8", "f8"])
    first, second = tmp_path.rglob("*.nbc")
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])  # as two ranks can leave it, when each takes the same free file name
    first.write_bytes(contents[1])
    ranks(["i8", "f8"])
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:20])
    assert not ranks(["i8"])


def both_ways(monkeypatch, work):
    results = []
    for steps in (math.inf, 0):
        monkeypatch.setattr(jit, "_python_steps_left", steps)
        results.append(work())
    return results


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_report_is_the_same_in_python_and_compiled(case, monkeypatch):
    random = np.random.default_rng(0)
    inputs = {"ids": random.integers(-(2**62), 2**62, 150), **case.make(random, 150)}
    sy.evaluate([case.name], **inputs)  # a first compilation would end the run in Python
    in_python, compiled = both_ways(monkeypatch, lambda: sy.evaluate([case.name], **inputs).to_json())
    assert in_python == compiled


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_losses_are_the_same_in_python_and_compiled(dtype, monkeypatch):
    random = np.random.default_rng(0)
    logits = (random.normal(size=(600, 4)) * random.choice([1e-3, 1, 30, 800, 1e30], (600, 1))).astype(dtype)
    logits[::7, 3] = -np.inf
    probs, target = np.append(random.random(598), [0, 1]).astype(dtype), random.integers(0, 2, 600)

    def work():
        outputs = [{"logits": logits}, {"logits": logits[:, 0]}, {"probs": probs}]
        return [sy.evaluate(["cross_entropy"], target=target, **own).record.table for own in outputs]

    work()
    in_python, compiled = both_ways(monkeypatch, work)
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
inputs = dict(logits=[[0, 1], [1, 0]] * {size}, target=[1, 0] * {size}, ids=range(2 * {size}))
sy.evaluate(["accuracy", "f1", "auroc", "cross_entropy"], **inputs).digest
print("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == str(loads)


def test_scoring_a_small_file_loads_no_compiler(tmp_path):
    rows = (f"{at},{at % 2},{int(at % 10 > 4)},{(at % 10 + at / 1000) / 10 + 0.001}\n" for at in range(980))
    (tmp_path / "small.csv").write_text("id,label,pred,score\n" + "".join(rows))
    command = [sys.executable, "-X", "importtime", "-m", "steelyard", "score", tmp_path / "small.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "accuracy" in done.stdout
    assert "numpy" in done.stderr
    assert "numba" not in done.stderr

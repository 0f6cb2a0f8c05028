"""`make gpu` on a machine without a GPU: its refusal, and its rehearsal on CPU tensors."""

import json
import os
import subprocess
import sys

import pytest

from tests.ranks import ROOT

pytestmark = pytest.mark.heavy

# What a machine that is set up for torch is likely to lack.
RARE = ["loky", "msgspec", "python_calamine", "webencodings", "pycocotools", "seqeval", "jiwer", "pytrec_eval"]


def make(target, folder, hidden=(), pytest_options=""):
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({list(hidden)}))\n")
    settings = [f"PYTHON={sys.executable}", f"FIGURES={folder / 'gpu.json'}"]
    variables = {"PYTHONPATH": str(folder), "CUDA_VISIBLE_DEVICES": "", "PYTEST_ADDOPTS": pytest_options}
    return subprocess.run(
        ["make", target, *settings], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize(("hidden", "message"), [([], "finds no GPU"), (["numba", "torch"], "lacks torch, numba")])
def test_it_says_why_nothing_can_run_and_fails(tmp_path, hidden, message):
    done = make("gpu", tmp_path, hidden)
    assert done.returncode
    assert message in done.stderr
    assert not (tmp_path / "gpu.json").exists()


def test_a_rehearsal_runs_what_the_packages_allow_and_claims_no_goal(tmp_path):
    # The bulk of the invariance suite is left out here, since `make test-all` runs it by itself.
    done = make("gpu-rehearsal", tmp_path, RARE, "-k 'not keeps_its_bits'")
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads((tmp_path / "gpu.json").read_text())
    assert (figures["gpu"], figures["missing"]) == (False, ["loky", "msgspec", "python-calamine", "webencodings"])
    assert [(row.get("ratio", 0) > 0, row.get("met")) for row in figures["benchmarks"]] == [(True, None)] * 4, (
        done.stdout
    )
    assert figures["tests"]["passed"] > 80
    assert "running a model needs loky" in figures["tests"]["skipped"]

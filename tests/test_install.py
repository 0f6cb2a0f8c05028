"""Steelyard as a stranger installs it: from a wheel or a git URL, in a new environment outside the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]


def run(*command, status=0, **options):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, env=variables, **options)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def published(folder):
    """A git repository of the package as it stands in the working tree."""
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for step in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m Package"):
        run("git", *step.split(), cwd=folder)
    return folder


def use_without_extras(steelyard, folder):
    for name, wrong in {"a": 2, "b": 5}.items():
        rows = (f"{at},{at % 2},{(at + (at < wrong)) % 2}\n" for at in range(20))
        (folder / f"{name}.csv").write_text("id,label,pred\n" + "".join(rows))
        run(steelyard, "score", f"{name}.csv", "--out", name, cwd=folder)
        assert (folder / name / "report.html").exists()
    [compared] = json.loads(run(steelyard, "compare", "a", "b", "--json", cwd=folder).stdout)["sets"].values()
    assert (compared["metrics"]["accuracy"]["a"], compared["metrics"]["accuracy"]["b"]) == (0.9, 0.75)

    golden = np.random.default_rng(0).normal(size=(64, 64))
    for name, values in {"golden": golden, "sound": np.float16(golden), "faulty": np.float16(golden * 1.1)}.items():
        np.save(folder / name, values)
    others = "--baseline", "sound.npy", "--golden", "golden.npy"
    run(steelyard, "parity", "--candidate", "sound.npy", *others, cwd=folder)
    run(steelyard, "parity", "--candidate", "faulty.npy", *others, cwd=folder, status=1)


@pytest.mark.heavy
def test_a_wheel_works_without_torch_and_a_git_url_with_the_text_extra(tmp_path):
    source, environment = published(tmp_path / "source"), tmp_path / "environment"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    venv.create(environment, with_pip=True, symlinks=True)
    pip, steelyard = environment / "bin" / "pip", environment / "bin" / "steelyard"
    run(pip, "install", "--no-compile", *tmp_path.glob("*.whl"))
    assert "torch" not in run(pip, "freeze").stdout
    use_without_extras(steelyard, tmp_path)

    advice = run(steelyard, "demo", cwd=tmp_path, status=2).stderr.partition("run: ")[2]
    run(pip, "install", "--no-compile", "torch==2.13.0")
    assert "transformers-" in run(*shlex.split(advice), "--dry-run").stdout.partition("Would install")[2]

    run(pip, "uninstall", "--yes", "steelyard")
    run(pip, "install", "--no-compile", f"steelyard[text] @ git+file://localhost{source}")  # older pips need a host
    [found] = json.loads(run(steelyard, "demo", "--json", cwd=tmp_path).stdout)["sets"].values()
    assert (found["examples"], found["metrics"]["accuracy"]["value"]) == (64, 49 / 64)

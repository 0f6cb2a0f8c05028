"""Steelyard as a stranger installs it: from a wheel or a git URL, in a new environment outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest

from tests.extras import USES

ROOT = Path(__file__).resolve().parents[1]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
EXTRAS = [extra for extra in DECLARED if not extra.startswith("dev")]
WITHOUT_TORCH = ("text-metrics", "pandas", "paddle")
TORCH = "torch==2.13.0"  # It goes in first: left to the resolver, torch brings gigabytes of CUDA.


def run(*command, status=0, **options):
    """Run a command without the checkout's source. It may keep bytecode, or each one would compile torch again."""
    dropped = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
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


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The URLs of a wheel and of a git repository."""
    folder = tmp_path_factory.mktemp("published")
    repository = published(folder / "source")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    [wheel] = folder.glob("*.whl")
    return {"wheel": wheel.as_uri(), "git": f"git+file://localhost{repository}"}  # older pips need a host


class Environment:
    """A new virtual environment, whose commands run in `folder`. It starts with the packages of `base`, if given."""

    def __init__(self, folder, base=None):
        self.folder, self.home = folder, folder / "environment"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": self.home}))
        venv.create(self.home, with_pip=base is None, symlinks=True)
        if base is not None:  # Hard links are safe, as pip replaces files and never writes into them.
            shutil.copytree(base.packages, self.packages, copy_function=os.link, dirs_exist_ok=True)

    def python(self, *arguments):
        return run(self.home / "bin" / "python", *arguments, cwd=self.folder)

    def pip(self, *arguments):
        return self.python("-m", "pip", *arguments)

    def install(self, requirement):
        self.pip("install", "--no-compile", requirement)

    def steelyard(self, *arguments, status=0):
        return run(self.home / "bin" / "steelyard", *arguments, cwd=self.folder, status=status)


@pytest.fixture(scope="module")
def core(tmp_path_factory, sources):
    """An environment with what Steelyard needs when it has no extra."""
    environment = Environment(tmp_path_factory.mktemp("core"))
    environment.install(sources["wheel"])
    environment.pip("uninstall", "--yes", "steelyard")
    return environment


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory, core):
    environment = Environment(tmp_path_factory.mktemp("torch"), core)
    environment.install(TORCH)
    return environment


@pytest.fixture(scope="module")
def with_text(tmp_path_factory, with_torch, sources):
    """An environment with what the extra `text` needs. The others that include it share its files and bytecode."""
    environment = Environment(tmp_path_factory.mktemp("text"), with_torch)
    environment.install(f"steelyard[text] @ {sources['wheel']}")
    environment.python("-c", "from transformers import AutoTokenizer, BertModel")
    environment.pip("uninstall", "--yes", "steelyard")
    return environment


def base_of(extra):
    """Name the fullest of the three environments above that holds nothing but what the extra itself asks for."""
    if extra == "text" or any(re.match(r"steelyard\[text[],]", each) for each in DECLARED[extra]):
        return "with_text"
    return "core" if extra in WITHOUT_TORCH else "with_torch"


def use_without_extras(environment, folder):
    for name, wrong in {"a": 2, "b": 5}.items():
        rows = (f"{at},{at % 2},{(at + (at < wrong)) % 2}\n" for at in range(20))
        (folder / f"{name}.csv").write_text("id,label,pred\n" + "".join(rows))
        environment.steelyard("score", f"{name}.csv", "--out", name)
        assert (folder / name / "report.html").exists()
    [compared] = json.loads(environment.steelyard("compare", "a", "b", "--json").stdout)["sets"].values()
    assert (compared["metrics"]["accuracy"]["a"], compared["metrics"]["accuracy"]["b"]) == (0.9, 0.75)

    golden = np.random.default_rng(0).normal(size=(64, 64))
    for name, values in {"golden": golden, "sound": np.float16(golden), "faulty": np.float16(golden * 1.1)}.items():
        np.save(folder / name, values)
    others = "--baseline", "sound.npy", "--golden", "golden.npy"
    environment.steelyard("parity", "--candidate", "sound.npy", *others)
    environment.steelyard("parity", "--candidate", "faulty.npy", *others, status=1)


@pytest.mark.heavy
def test_a_wheel_works_without_torch_and_a_git_url_with_the_text_extra(sources, tmp_path):
    environment = Environment(tmp_path)
    environment.install(sources["wheel"])
    assert "torch" not in environment.pip("freeze").stdout
    use_without_extras(environment, tmp_path)

    advice = environment.steelyard("demo", status=2).stderr.partition("run: ")[2]
    environment.install(TORCH)
    assert "transformers-" in run(*shlex.split(advice), "--dry-run").stdout.partition("Would install")[2]

    environment.pip("uninstall", "--yes", "steelyard")
    environment.install(f"steelyard[text] @ {sources['git']}")
    [found] = json.loads(environment.steelyard("demo", "--json").stdout)["sets"].values()
    assert (found["examples"], found["metrics"]["accuracy"]["value"]) == (64, 49 / 64)


@pytest.mark.release
def test_a_git_url_with_no_extra_works_and_brings_no_torch(core, sources, tmp_path):
    environment = Environment(tmp_path, core)
    environment.install(f"steelyard @ {sources['git']}")
    assert not (environment.packages / "torch").exists()
    use_without_extras(environment, tmp_path)


@pytest.mark.release
@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_alone_runs_its_commands_from_a_git_url_and_from_a_wheel(extra, sources, tmp_path, request):
    environment = Environment(tmp_path, request.getfixturevalue(base_of(extra)))
    for source in ("git", "wheel"):
        environment.folder = tmp_path / source
        environment.folder.mkdir()
        environment.install(f"steelyard[{extra}] @ {sources[source]}")
        installed = environment.pip("list", "--format=freeze").stdout
        torches = re.findall(r"^torch(?:vision)?==[\d.]+", installed, re.MULTILINE)
        assert torches == ([] if extra in WITHOUT_TORCH else [TORCH])
        USES[extra](environment, environment.folder)
        environment.pip("uninstall", "--yes", "steelyard")


def test_every_extra_has_a_use_and_errors_advise_only_extras_that_exist():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    advised = re.findall(r'(?:\brequire\([^,()]+, |\bextra=|\bEXTRA = )"([\w-]+)"', source)
    assert {"text", "vision"} <= set(advised) <= set(EXTRAS)
    assert set(USES) == set(EXTRAS)

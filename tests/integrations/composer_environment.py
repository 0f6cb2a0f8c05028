"""Builds the environment that Composer's tests run in: `python -m tests.integrations.composer_environment`.

Composer pins torch below 2.7.1, so pip cannot resolve it beside Steelyard's other extras. It does run on a current
torch once its other dependencies are installed by name.
"""

import fcntl
import json
import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / ".venv-composer"
INSTALLS = [
    ["torch==2.13.0"],
    [
        *("numpy<2.3", "pyyaml<7", "tqdm<5", "torchmetrics<1.7.5", "torch_optimizer<0.4", "requests", "psutil<8"),
        *("coolname<3", "tabulate==0.9.0", "py-cpuinfo<10", "packaging<25.1", "importlib-metadata<9"),
        *("mosaicml-cli<0.8", "pillow<12", "transformers<4.54"),
        # What Steelyard's evaluator and stopper import. The package itself comes from the checkout.
        *("lazy-loader", "ml_dtypes", "numba", "pyarrow", "scipy"),
    ],
    ["--no-deps", "mosaicml==0.32.1", "torchvision==0.28.0"],
]


def build():
    """The environment's interpreter. It is built once, and again whenever `INSTALLS` changes."""
    python, stamp, recipe = FOLDER / "bin" / "python", FOLDER / "recipe.json", json.dumps(INSTALLS)
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two test workers may ask at once
        if not (python.exists() and stamp.exists() and stamp.read_text() == recipe):
            venv.create(FOLDER, with_pip=True, symlinks=True)
            for arguments in INSTALLS:
                subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments], check=True)
            stamp.write_text(recipe)
    return python


if __name__ == "__main__":
    print(build())

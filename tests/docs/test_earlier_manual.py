"""The Python examples in the manual of 0.1.0 still run, unchanged."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMMIT = "e4e1e2b"  # version 0.1.0
# Its pages that have Python examples.
PAGES = [
    "README.md",
    "docs/collecting.md",
    "docs/comparing.md",
    "docs/files.md",
    "docs/metrics-ranking-text.md",
    "docs/metrics.md",
    "docs/own-metrics.md",
    "docs/parity.md",
    "docs/ranks.md",
    "docs/record.md",
    "docs/scale.md",
    "docs/stopping.md",
    "docs/text.md",
    "docs/trainers.md",
    "docs/training-loop.md",
]


@pytest.mark.release
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_in_order(page, tmp_path):
    shown = subprocess.run(["git", "show", f"{COMMIT}:{page}"], cwd=ROOT, capture_output=True, text=True)
    assert shown.returncode == 0, f"this test needs a clone with its whole history: {shown.stderr}"
    examples = re.findall(r"^```python\n(.*?)^```", shown.stdout, re.DOTALL | re.MULTILINE)
    assert examples
    (tmp_path / "page.py").write_text("\n".join(examples))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]

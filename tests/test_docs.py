"""The manual's examples run, its links lead somewhere, and its table of metrics is current."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import metric_table
from tests.ranks import run_script

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = [path for path in sorted((ROOT / "src").rglob("*.py")) if ">>> " in path.read_text()]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.heavy
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples(page)))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.heavy
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: str(path.relative_to(ROOT / "src")))
def test_the_examples_in_docstrings_run(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = source.relative_to(ROOT / "src").with_suffix("").parts
    result = doctest.testmod(importlib.import_module(".".join(parts).removesuffix(".__init__")))
    assert (result.failed, result.attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_metrics_is_that_of_the_registry():
    assert metric_table.PAGE.read_text() == metric_table.page(), "run: python docs/metric_table.py"


@pytest.mark.heavy
def test_the_usual_tools_change_with_the_rank_count_and_steelyard_does_not():
    first, *_ = run_script([ROOT / "examples" / "rank_counts.py"], 3)
    assert first.returncode == 0, first.stderr
    columns = zip(*(line.split() for line in first.stdout.splitlines()[-3:]), strict=True)
    assert [len(set(column)) > 1 for column in columns] == [True, True, True, False, False]

"""The examples of the manual and of the docstrings run, and print what they show."""

import doctest
import importlib

import pytest

from tests.docs import data, examples
from tests.docs.pages import PAGES, ROOT, name_of
from tests.ranks import run_script

SOURCES = [path for path in sorted((ROOT / "src").rglob("*.py")) if ">>> " in path.read_text()]


@pytest.mark.heavy
@pytest.mark.parametrize("page", [page for page in PAGES if examples.steps(page.read_text())], ids=name_of)
def test_a_pages_examples_run_in_order(page, tmp_path, request):
    code = "\n".join(step.code + step.source for step in examples.steps(page.read_text()))
    for name, place in data.named_in(code).items():
        (tmp_path / name).symlink_to(request.getfixturevalue("shared_data") / place)
    if data.GGUF in code:
        data.convert_gguf(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if found := examples.faults(page.read_text(), tmp_path):
        pytest.fail("\n\n".join(found), pytrace=False)


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        ("```python\nprint('mean  0.501 of 1,000')\n```\n\n```text\nmean 0.50 ... 1,000\n```\n", None),
        ('```text title="a.txt"\nhi\n```\n```console\n$ cat \\\n  a.txt; exit 3\nhi\n```\n', None),
        ("```python\nprint('mean 0.55')\n```\n\nIt prints:\n\n```text\nmean 0.50\n```\n", "did not print"),
        ("```console\n$ echo a; echo b\nb\na\n```\n", "did not print"),
        ("```sh\nfalse\ntrue\n```\n", "status 1"),
        ("```python\n1 / 0\n```\n", "ZeroDivisionError"),
    ],
)
def test_an_example_that_fails_or_prints_something_else_is_noticed(page, fault, tmp_path):
    found = examples.faults(page, tmp_path)
    assert [fault in message for message in found] == ([True] if fault else [])


@pytest.mark.heavy
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: str(path.relative_to(ROOT / "src")))
def test_the_examples_in_docstrings_run(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = source.relative_to(ROOT / "src").with_suffix("").parts
    result = doctest.testmod(importlib.import_module(".".join(parts).removesuffix(".__init__")))
    assert (result.failed, result.attempted > 0) == (0, True)


@pytest.mark.heavy
def test_the_usual_tools_change_with_the_rank_count_and_steelyard_does_not():
    first, *_ = run_script([ROOT / "examples" / "rank_counts.py"], 3)
    assert first.returncode == 0, first.stderr
    columns = zip(*(line.split() for line in first.stdout.splitlines()[-3:]), strict=True)
    assert [len(set(column)) > 1 for column in columns] == [True, True, True, False, False]

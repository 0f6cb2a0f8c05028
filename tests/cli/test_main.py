import errno
import os
import pkgutil
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from steelyard import RankError
from steelyard.cli import commands
from steelyard.cli.main import build_app, main
from steelyard.predictions import scoring

NAMES = [module.name for module in pkgutil.iter_modules(commands.__path__)]


def examples_in(help_text):
    """The words after `steelyard` in each example."""
    _, _, examples = help_text.partition("Examples:")
    lines = [shlex.split(line, comments=True) for line in examples.split("\n\n")[0].replace("\\\n", "").splitlines()]
    return [words[words.index("steelyard") + 1 :] for words in lines if "steelyard" in words]


@pytest.mark.parametrize("name", ["", *NAMES])
def test_every_help_has_an_example_and_each_example_parses(name):
    app = build_app()
    examples = examples_in(CliRunner().invoke(app, [*name.split(), "--help"]).output)
    assert any(name in ("", words[0]) for words in examples)
    for command, *arguments in examples:
        typer.main.get_command(app).commands[command].make_context(command, arguments)  # raises what it cannot parse


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (KeyboardInterrupt(), "interrupted; to finish, run the same command again"),
        (MemoryError(), "out of memory; free some"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left on device; free some disk space"),
        (RankError("rank 1 died"), "rank 1 died\nOnce the cause is mended"),
        (EOFError("cut"), "please report it"),
        (KeyError("slip"), "KeyError: 'slip'\nUnless"),
    ],
)
def test_a_run_that_breaks_off_has_status_4_and_says_what_to_do(error, advice, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr(scoring, "score_files", fail)
    monkeypatch.setattr(sys, "argv", ["steelyard", "score", "a.csv"])
    with pytest.raises(SystemExit) as ended:
        main()
    assert (ended.value.code, advice in capsys.readouterr().err) == (4, True)


def test_a_closed_pipe_is_not_a_failed_verdict_and_loses_no_file(tmp_path):
    (tmp_path / "a.csv").write_text("value\n1\n2\n")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "steelyard", "score", "a.csv", "--out", "out"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=tmp_path, timeout=300)
    os.close(writer)
    assert done.returncode == 4
    assert done.stderr.endswith("send it to a file with > FILE\n")
    assert (tmp_path / "out" / "report.html").exists()


def test_an_output_in_ascii_still_gets_the_result(steelyard, tmp_path):
    (tmp_path / "a.csv").write_text("value,city\n1,東京\n", encoding="utf-8")
    done = steelyard("score", "a.csv", "--by", "city", cwd=tmp_path, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "\\u6771" in done.stdout) == (0, True)

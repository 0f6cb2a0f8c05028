import io
import queue

from rich.console import Console

import steelyard as sy
from steelyard.render import counting
from steelyard.render import progress as module
from steelyard.render.progress import showing_progress


def test_a_log_gets_the_first_and_the_last_count(capsys, monkeypatch):
    monkeypatch.setattr(module, "_LINE_SECONDS", 1000)
    with showing_progress("model") as progress:
        for done in range(5):
            progress(done, 4)
    assert capsys.readouterr() == ("", "model: 0/4 batches (0%)\nmodel: 4/4 batches (100%)\n")


def test_quick_work_shows_nothing_if_only_slow_work_is_to(capsys, monkeypatch):
    monkeypatch.setattr(module, "_LINE_SECONDS", 1000)
    with showing_progress("score", if_slow=True) as progress:
        progress.step("reading")
        progress(1, 1)
    assert capsys.readouterr() == ("", "")


def test_one_long_step_is_told_while_it_runs(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(module, "_LINE_SECONDS", 0.01)
    monkeypatch.setattr(module, "tell", lines.put)
    with showing_progress("score", if_slow=True) as progress:
        progress.step("reading a.csv")
        line = next(line for line in iter(lambda: lines.get(timeout=60), None) if "reading" in line)
    assert line.startswith("score: reading a.csv, ")
    assert line.endswith(" s so far")


def test_a_terminal_gets_a_bar_in_which_names_stay_text(monkeypatch):
    screen = io.StringIO()
    terminal = Console(file=screen, force_terminal=True, force_interactive=True, width=120, _environ={"TERM": "xterm"})
    monkeypatch.setattr(module, "console", lambda stderr: terminal)
    with showing_progress("parity", "tensors") as progress:
        progress.step("[bold]\x1b[2J")
        progress(1, 2)
    assert "[bold]\\x1b[2J: 1/2 tensors" in screen.getvalue()


def test_long_scoring_counts_its_resamples_and_then_its_slices(capsys, monkeypatch):
    monkeypatch.setattr(module, "_LINE_SECONDS", 1000)
    inputs = {"values": range(60), "groups": {"two": [0, 1] * 30, "three": [0, 1, 2] * 20}, "interval": 0.95}
    monkeypatch.setattr(counting, "_LONG_SECONDS", 0)
    with showing_progress("eval") as progress:
        progress.step("scoring")
        sy.evaluate(["mean"], **inputs)
    assert capsys.readouterr().err.splitlines()[-2:] == [
        "eval: scoring, 1000/1000 resamples (100%)",
        "eval: scoring, 5/5 slices (100%)",
    ]
    sy.evaluate(["mean"], **inputs)
    monkeypatch.setattr(counting, "_LONG_SECONDS", 1000)
    with showing_progress("eval"):
        sy.evaluate(["mean"], **inputs)
    assert capsys.readouterr() == ("", "")

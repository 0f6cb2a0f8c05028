"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from rich.console import Console

from steelyard.render.console import console, tell
from steelyard.render.counting import counts_shown_by
from steelyard.utils.escaping import escape_controls

_BAR_SECONDS = 1.0
_LINE_SECONDS = 5.0
_QUIET_SECONDS = 60.0
_REFRESH_SECONDS = 0.25

# A worker that was forked while the display's thread wrote would inherit standard error locked for good.
_WRITING = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_WRITING.acquire, after_in_parent=_WRITING.release, after_in_child=_WRITING.release)


class Progress(ABC):
    """A display of progress. Name each step with `step`, and call it with the counts where a step has any."""

    def __init__(self, label: str, unit: str) -> None:
        self._label, self._unit = label, unit
        self._over = threading.Event()

    @abstractmethod
    def step(self, what: str) -> None:
        """Begin the next piece of work, such as 'reading dev.csv'. Any count starts afresh."""

    @abstractmethod
    def __call__(self, done: int, total: int, unit: str | None = None) -> None:
        """Show how much of the current step is done, in the display's own unit unless another is given."""

    @abstractmethod
    def _watch(self) -> None:
        """Keep the display alive until the work ends. This runs on a thread, since a step may be one long call."""


class _Bar(Progress):
    def __init__(self, label: str, unit: str, terminal: Console, *, if_slow: bool) -> None:
        from rich import progress

        super().__init__(label, unit)
        self._delay = _BAR_SECONDS if if_slow else 0
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[left]}", markup=False),
            console=terminal,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._step = escape_controls(label)
        self._bar.add_task(self._step, total=None, left="")

    def step(self, what: str) -> None:
        self._step = escape_controls(what)
        self._bar.remove_task(self._bar.task_ids[0])  # a task that had a total cannot go back to having none
        self._bar.add_task(self._step, total=None, left="")

    def __call__(self, done: int, total: int, unit: str | None = None) -> None:
        [task] = self._bar.tasks
        left = f"about {_duration(task.time_remaining)} left" if task.time_remaining else ""
        description = f"{self._step[-40:]}: {done}/{total} {unit or self._unit}"
        self._bar.update(task.id, completed=done, total=total, description=description, left=left)

    def _watch(self) -> None:
        if not (self._delay and self._over.wait(self._delay)):
            with self._bar:
                while not self._over.wait(_REFRESH_SECONDS):
                    with _WRITING:
                        self._bar.refresh()


class _Lines(Progress):
    def __init__(self, label: str, unit: str, *, if_slow: bool) -> None:
        super().__init__(label, unit)
        self._step = self._count = ""
        self._started = time.monotonic()
        self._shown = not if_slow
        self._last = self._started if if_slow else -float("inf")

    def step(self, what: str) -> None:
        self._step, self._count = what, ""

    def __call__(self, done: int, total: int, unit: str | None = None) -> None:
        self._count = f"{done}/{total} {unit or self._unit} ({100 * done // total if total else 100}%)"
        if (done == total and self._shown) or time.monotonic() - self._last >= _LINE_SECONDS:
            self._show()

    def _show(self, end: str = "") -> None:
        self._shown, self._last = True, time.monotonic()
        tell(f"{self._label}: {', '.join(filter(None, [self._step, self._count])) or 'working'}{end}")

    def _watch(self) -> None:
        pause = _LINE_SECONDS
        with contextlib.suppress(OSError):  # a closed pipe, which the main thread will report
            while not self._over.wait(pause):
                if time.monotonic() - self._last >= pause:
                    with _WRITING:
                        self._show(f", {_duration(time.monotonic() - self._started)} so far")
                pause = min(2 * pause, _QUIET_SECONDS)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


@contextlib.contextmanager
def showing_progress(label: str, unit: str = "batches", *, if_slow: bool = False) -> Iterator[Progress]:
    """Show the progress of the block's work. With `if_slow`, work that is over in a moment shows nothing.

    Print results after the block: in a terminal, the bar has the last line until then.
    """
    terminal = console(stderr=True)
    progress = (
        _Bar(label, unit, terminal, if_slow=if_slow)
        if terminal.is_interactive
        else _Lines(label, unit, if_slow=if_slow)
    )
    watcher = threading.Thread(target=progress._watch, daemon=True)
    watcher.start()
    try:
        with counts_shown_by(progress):
            yield progress
    finally:
        progress._over.set()
        watcher.join()

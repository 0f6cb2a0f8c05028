"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from rich import progress

from steelyard.core.plain import plain
from steelyard.render.console import console, tell

_LINE_SECONDS = 5.0


@contextlib.contextmanager
def showing_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function to call with the number of batches done, and of all."""
    terminal = console(stderr=True)
    if not terminal.is_interactive:
        yield _lines(label)
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=terminal, transient=True, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        task = bar.add_task(f"loading {plain(label)}", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, description=f"{done}/{total} batches")


def _lines(label: str) -> Callable[[int, int], None]:
    last = -float("inf")

    def show(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= _LINE_SECONDS:
            last = time.monotonic()
            tell(f"{label}: {done}/{total} batches ({100 * done // total if total else 100}%)")

    return show

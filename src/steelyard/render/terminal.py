"""Results in a terminal."""

from __future__ import annotations

from steelyard.analysis.run import Run
from steelyard.render import reports, text_runs


def show_run(run: Run, *, as_json: bool) -> None:
    """Print a run's warnings on standard error, and then its sets, with their details, on standard output."""
    if "model_seconds" in run.timing:
        text_runs.show_text_run(run, as_json=as_json)
    else:
        reports.show_run(run, as_json=as_json)

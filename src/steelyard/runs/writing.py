"""The one writer of results: a run's report, records, predictions and page, into its `--out` folder."""

from __future__ import annotations

from collections.abc import Mapping

from steelyard.analysis.run import Run
from steelyard.runs.folder import PAGE, RunWriter, SetOutput


def write_run(run: Run, folder: RunWriter, files: Mapping[str, str | bytes] | None = None) -> None:
    """Finish a claimed folder. `files` has any further files, by name. A shard has no sets, and so gets no page."""
    from steelyard.render.page import check_path  # The page is slow to load, and most commands write no folder.
    from steelyard.runs.pages import render_page

    records = {name: report.record for name, report in run.sets.items() if report.record is not None}
    sets = {name: SetOutput(record, run.predictions.get(name)) for name, record in records.items()}
    if sets:
        check_path(folder.path / PAGE)
        files = {PAGE: render_page(run).html, **(files or {})}
    folder.write(run.to_json(), sets, files)

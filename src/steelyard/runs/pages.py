"""The page of a result: it is loaded if it is stored, its evidence is gathered, and then it is rendered."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.runs import ComparedRun, Side
from steelyard.analysis.page_evidence import comparison_evidence, set_evidence, with_intervals
from steelyard.analysis.report import Report
from steelyard.analysis.run import FORMAT, Run
from steelyard.analysis.scoring import report_of
from steelyard.errors import InputError
from steelyard.files.logs import is_log
from steelyard.metrics.registry import Metrics
from steelyard.record.record import Record
from steelyard.render.blocks import Document, Json
from steelyard.render.layouts.comparisons import lay_out_comparison
from steelyard.render.layouts.leaderboards import lay_out_leaderboard
from steelyard.render.layouts.parity import PARITY_FORMAT, lay_out_parity
from steelyard.render.layouts.runs import lay_out_run
from steelyard.render.page import Page, to_page
from steelyard.runs.loading import SCORE_FIRST, is_record, load_folder, load_json, load_record
from steelyard.runs.logs import score_logs
from steelyard.utils.home import without_home


def page(result: Any, *, metrics: Metrics | None = None) -> Page:
    """Return the page of a result, with intervals for scores that have none.

    Args:
        result: a report, a record, a run, a comparison or a parity result; or the path of an `--out` folder, a record,
            a saved `--json` output or another tool's log.
        metrics: your own metrics, for their plots and worst examples. A record holds no code, so it cannot give them.
    """
    if isinstance(result, str | os.PathLike) and is_log(Path(result)):
        result = score_logs([Path(result)])
    if isinstance(result, str | os.PathLike):
        path = Path(result)
        if not path.is_file():
            return to_page(_stored_document(*load_folder(path), path, metrics))
        if not is_record(path):
            return to_page(_stored_document(load_json(path), {}, path, metrics))
        result = load_record(path)
    if isinstance(result, Record):
        result = report_of(result)
    if isinstance(result, Report):
        result = Run({"": result}, result.signature, warnings=result.warnings)
    if isinstance(result, Comparison):
        result = ComparedRun.of(result)
    if isinstance(result, Run | ComparedRun):
        return render_page(result, metrics, resample=True)
    stored = result.to_json() if hasattr(result, "to_json") else result
    return to_page(_stored_document(stored, {}, f"this {type(result).__name__}", metrics))


def render_page(run: Run | ComparedRun, metrics: Metrics | None = None, *, resample: bool = False) -> Page:
    """Return the page of a command's result. Without `resample`, only intervals of closed form are added."""
    if isinstance(run, Run):
        return to_page(_run_document(run, metrics, resample=resample))
    stored = run.to_json()
    return to_page(_comparison_document(stored, dict(zip(stored["sets"], run.sides.values(), strict=True)), metrics))


def _run_document(run: Run, metrics: Metrics | None, *, resample: bool) -> Document:
    reports = {name: with_intervals(report, resample=resample) for name, report in run.sets.items()}
    evidence = {
        name: set_evidence(Side(report.record, run.predictions.get(name)), metrics)
        for name, report in reports.items()
        if report.record is not None
    }
    return lay_out_run(dataclasses.replace(run, sets=reports), evidence, full=True)


def _comparison_document(stored: Json, sides: Mapping[str, tuple[Side, Side]], metrics: Metrics | None) -> Document:
    evidence = {name: comparison_evidence(stored["sets"][name], *pair, metrics) for name, pair in sides.items()}
    return lay_out_comparison(stored, evidence, full=True)


def _stored_document(stored: Any, sides: dict[str, Side], where: object, metrics: Metrics | None) -> Document:
    """Lay out a command's JSON output, with the records and predictions of its folder if it came from one."""
    if isinstance(stored, Mapping) and stored.get("kind") == "threshold":
        raise InputError(f"{where} is a threshold, which has no page; for its curves, give the run it was chosen on")
    if not (isinstance(stored, Mapping) and ("sets" in stored or stored.get("kind") in ("parity", "leaderboard"))):
        raise InputError(f"{where} is not the --json output of a Steelyard command, nor a result; {SCORE_FIRST}")
    newest = PARITY_FORMAT if stored.get("kind") == "parity" else FORMAT
    if stored.get("format") not in range(1, newest + 1):
        raise InputError(f"{where} has format {stored.get('format')!r}, and this Steelyard reads {newest}; upgrade it")
    stored, sides = without_home(stored), without_home(sides)  # so that both spell a set's name alike
    try:
        if stored.get("kind") == "parity":
            return lay_out_parity(stored, full=True)
        if stored.get("kind") == "leaderboard":
            return lay_out_leaderboard(stored, full=True)
        if stored.get("kind") == "comparison":
            pairs = {name: (sides[f"{name}.a"], sides[f"{name}.b"]) for name in stored["sets"] if sides}
            return _comparison_document(stored, pairs, metrics)
        records = {name: side.record for name, side in sides.items()}
        run = Run.from_json(stored, records, {name: side.predictions for name, side in sides.items()})
        return _run_document(run, metrics, resample=True)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        if sides:  # with records at hand, the fault is likelier ours than the file's
            raise
        raise InputError(f"{where} is damaged ({type(error).__name__}: {error}); run its command again") from error

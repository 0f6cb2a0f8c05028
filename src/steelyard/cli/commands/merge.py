"""`steelyard merge`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steelyard.cli.options import Json, several
from steelyard.errors import InputError
from steelyard.render.console import print_json, tell

if TYPE_CHECKING:
    from steelyard.core.record import Record


def command(
    parts: Annotated[list[Path], typer.Argument(metavar="PART", help="--out folders, or files of records.")],
    metrics: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help="Default: the parts' own.")] = None,
    interval: Annotated[float | None, typer.Option(help="The level of the confidence intervals; 0 for none.")] = None,
    expect: Annotated[int | None, typer.Option(help="For records: how many examples there must be in all.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the joined run.")] = None,
    as_json: Json = False,
) -> None:
    """Join the shards of an evaluation, or records made apart, and score them as one."""
    from steelyard.files.run_folder import RunFolder

    folders = [RunFolder(part) for part in parts if not part.is_file()]
    changes: dict[str, Any] = {"metrics": several(metrics)} if metrics else {}
    changes |= {} if interval is None else {"interval": interval or None}
    if not any("shard" in folder.identity for folder in folders):
        files = [part for part in parts if part.is_file()]
        _merge_records(files, folders, {"interval": 0.95, **changes, "expect": expect}, out, as_json)
    elif len(folders) < len(parts) or expect is not None:
        raise InputError("shards merge only with each other, and know their own size; leave out files and --expect")
    else:
        _merge_shards(folders, changes, out, as_json)
    if out is not None:
        from steelyard.render.page import add_page

        add_page(out)


def _merge_shards(folders: list[Any], changes: dict[str, Any], out: Path | None, as_json: bool) -> None:
    from steelyard.files.run_folder import claim
    from steelyard.render.text_runs import show_text_run
    from steelyard.text.results import write_run
    from steelyard.text.shards import merge_shards

    scorer, run = merge_shards(folders, **changes)
    if out is not None:
        with claim(out, scorer.identity) as folder:
            write_run(run, folder)
    show_text_run(run, as_json=as_json)


def _merge_records(
    files: list[Path], folders: list[Any], options: dict[str, Any], out: Path | None, as_json: bool
) -> None:
    import steelyard as sy
    from steelyard.analysis.run import Run
    from steelyard.files.run_folder import SetOutput, claim
    from steelyard.render.reports import show_run

    sets: dict[str, list[Record]] = {}
    if files or all(len(folder.sets) == 1 for folder in folders):
        held = [folder.record(name) for folder in folders for name in folder.sets]
        sets["merged"] = [*map(sy.Record.load, files), *held]
    for folder in () if sets else folders:
        for name in folder.sets:
            sets.setdefault(name, []).append(folder.record(name))
    records = {name: sy.merge(*parts) for name, parts in sets.items()}
    reports = {name: sy.score(record, **options) for name, record in records.items()}
    warnings = [warning for report in reports.values() for warning in report.warnings]
    run = Run(reports, next(iter(records.values())).signature, {}, warnings)
    identity = {"merged": {name: report.digest for name, report in reports.items()}, **options}
    with contextlib.nullcontext() if out is None else claim(out, identity) as writer:
        if writer is not None:
            writer.write(run.to_json(), {name: SetOutput(record) for name, record in records.items()})
    for warning in warnings:
        tell(f"warning: {warning}")
    if as_json:
        print_json(run.to_json())
    else:
        show_run(run)

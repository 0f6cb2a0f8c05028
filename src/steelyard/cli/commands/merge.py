"""`steelyard merge`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from steelyard.cli.options import Json, confidence_level, several
from steelyard.errors import InputError
from steelyard.render.console import tell
from steelyard.render.progress import showing_progress

EXAMPLES = """
steelyard merge shards/1 shards/2 shards/3 --out runs/a  # written by eval --shard 1/3, 2/3 and 3/3
steelyard merge part-0.parquet part-1.parquet --expect 872  # written by Record.save
"""


def command(
    parts: Annotated[
        list[Path], typer.Argument(metavar="PART", help="The parts to join: --out folders, or saved records.")
    ],
    metrics: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="The metrics to report. Default: those of the parts.")
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="LEVEL", help="The level of the confidence intervals, or 0 for no intervals. Default: 0.95."
        ),
    ] = None,
    expect: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The number of examples that the records must hold in all.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="A folder for the joined run.")] = None,
    as_json: Json = False,
) -> None:
    """Join the shards of an evaluation, or records that were saved separately, and score them as one."""
    from steelyard.render.terminal import show_run
    from steelyard.runs.folder import RunFolder, claim
    from steelyard.runs.merging import merge_records
    from steelyard.runs.writing import write_run

    folders = [RunFolder(part) for part in parts if not part.is_file()]
    changes: dict[str, Any] = {"metrics": several(metrics)} if metrics else {}
    changes |= {} if interval is None else {"interval": confidence_level(interval)}
    of_shards = any("shard" in folder.identity for folder in folders)
    if of_shards and (len(folders) < len(parts) or expect is not None):
        raise InputError("shards merge only with each other, and know their own size; leave out files and --expect")
    with showing_progress("merge", if_slow=True) as progress:
        if of_shards:
            from steelyard.runner.merging import merge_shards

            progress.step(f"joining {len(folders)} shards")
            run, identity, files = merge_shards(folders, **changes)
        else:
            run, identity = merge_records(parts, progress.step, **{"interval": 0.95, "expect": expect, **changes})
            files = {}
        if out is not None:
            progress.step(f"writing {out}")
            with claim(out, identity) as folder:
                write_run(run, folder, files)
    show_run(run, as_json=as_json)
    if out is not None:
        tell(f"wrote the folder {out}; open {out / 'report.html'}")

"""What `compare`, `verify` and `report` share: the margin, and how a comparison is read, kept and shown."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from steelyard.cli.options import VERDICT_STATUS, several
from steelyard.errors import InputError
from steelyard.render.console import print_json, tell, warn

if TYPE_CHECKING:
    from steelyard.analysis.comparing.margins import Margin
    from steelyard.analysis.comparing.runs import ComparedRun, Side
    from steelyard.runs.folder import RunWriter

MarginOption = Annotated[
    list[str] | None,
    typer.Option(
        "--margin",
        metavar="LOSS",
        help="The loss that is too large, in the metric's units: 0.01, or accuracy=0.01,f1=0.02. It gives the verdict.",
    ),
]
MetricsOption = Annotated[
    list[str] | None,
    typer.Option("--metrics", metavar="NAME,...", help="Default: all are compared, and the task's own are judged."),
]
SetsOption = Annotated[list[str] | None, typer.Option("--sets", metavar="NAME,...", help="Default: all.")]
OutOption = Annotated[
    Path | None,
    typer.Option("--out", help="A folder for the page, the JSON and the changed examples; or a .html file."),
]


def read_margin(given: list[str] | None) -> Margin:
    """The margin that `--margin` spells."""
    from steelyard.analysis.comparing.margins import check_margin

    if not given:
        return None
    parts = [part.rpartition("=") for part in several(given)]
    try:
        values = {name.strip(): float(value) for name, _, value in parts}
    except ValueError:
        values = {}
    if not values or len(values) < len(parts) or ("" in values and len(values) > 1):
        raise InputError(
            f"--margin {','.join(given)}: give one number, such as 0.01, or one for each metric, "
            "such as accuracy=0.01,f1=0.02"
        )
    margin = values.get("", values)
    check_margin(margin)
    return margin


def read_run(path: Path, sets: list[str] | None) -> dict[str, Side]:
    """The sets of an `--out` folder that `--sets` asks for, or the one of a record's file."""
    from steelyard.analysis.comparing.runs import Side
    from steelyard.runs.loading import load_folder, load_record

    if path.is_file():
        return {path.stem: Side(load_record(path))}
    report, sides = load_folder(path, several(sets))
    if report.get("kind") == "comparison":
        raise InputError(f"{path} holds a comparison, not an evaluation; `steelyard report` shows it")
    return sides


def _is_page(out: Path) -> bool:
    """Whether `--out` names one HTML file, and not a folder."""
    return out.suffix.lower() in (".html", ".htm") and not out.is_dir()


def claiming(out: Path | None, identity: dict[str, Any]) -> contextlib.AbstractContextManager[RunWriter | None]:
    """Hold the folder that `--out` names, if it names one."""
    from steelyard.runs.folder import claim

    if out is not None and _is_page(out):
        from steelyard.render.page import check_path

        check_path(out)
    return contextlib.nullcontext() if out is None or _is_page(out) else claim(out, identity)


def keep(run: ComparedRun, out: Path | None, folder: RunWriter | None) -> None:
    """Write what `--out` asks for. A folder has both sides of each set, as `NAME.a` and `NAME.b`."""
    if out is None:
        return
    import pyarrow as pa

    from steelyard.render.page import page
    from steelyard.runs.export import write_csv
    from steelyard.runs.folder import SetOutput

    if folder is None:
        page(run).save(out)
        return
    sets, extras = {}, {"report.html": page(run).html.encode()}
    for name, comparison in run.sets.items():
        for letter, side in zip("ab", run.sides[name], strict=True):
            sets[f"{name}.{letter}"] = SetOutput(side.record, side.predictions)
        if comparison.changes:
            scratch = folder.parts / "changed.csv"
            examples = run._with_text(name, comparison.changes.examples())
            keys = dict.fromkeys(key for example in examples for key in example)  # the first may lack its text
            write_csv(pa.table({key: [example.get(key) for example in examples] for key in keys}), scratch)
            extras[f"changed-{name}.csv"] = scratch.read_bytes()
    folder.write(run.to_json(), sets, extras)


def finish(run: ComparedRun, out: Path | None, *, as_json: bool) -> NoReturn:
    """Show the result, and exit with the status of its verdict."""
    from steelyard.render.comparisons import show_comparison

    warn(run.warnings)
    (print_json if as_json else show_comparison)(run.to_json())
    if out is not None:
        tell(f"wrote {out}")
    raise typer.Exit(VERDICT_STATUS[run.verdict])

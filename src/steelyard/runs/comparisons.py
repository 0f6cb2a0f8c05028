"""Comparing two stored evaluations, and writing a comparison to a folder or a page."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from steelyard.analysis.comparing.runs import ComparedRun, compare_runs_or_recipes
from steelyard.analysis.many_runs.standings import Leaderboard
from steelyard.runs.export import write_csv
from steelyard.runs.folder import PAGE, RunWriter, SetOutput, claim
from steelyard.runs.loading import StoredRuns, load_recipe


def compare_paths(
    a: Sequence[Path],
    b: Sequence[Path],
    sets: Sequence[str],
    out: Path | None,
    step: Callable[[str], None],
    labels: tuple[str | None, str | None] = (None, None),
    **options: Any,
) -> ComparedRun:
    """Compare two stored runs, or two recipes of several, and write `out`.

    The `options` are those of `compare_runs`, and `step` shows progress. A side without a label goes by its paths.
    """
    names = labels[0] or ",".join(map(str, a)), labels[1] or ",".join(map(str, b))
    step(f"reading {names[0]} and {names[1]}")
    old, new = load_recipe(a, sets), load_recipe(b, sets)
    digests = [] if out is None else digests_of([*old, *new])
    with comparison_writer(out, {"command": "compare", "records": digests}) as writer:
        step("pairing and resampling")
        run = compare_runs_or_recipes(old, new, names, **options)
        step(f"writing {out}" if out else "summing up")
        writer.write(run)
    return run


def digests_of(runs: StoredRuns) -> list[dict[str, str]]:
    """Return each run's digests by set, by which a folder knows what it holds a result of."""
    return [{name: side.record.digest for name, side in sides.items()} for _, sides in runs]


class ComparisonWriter(NamedTuple):
    """The function that writes a result, and the folder for finished pieces of work if the result goes into one."""

    write: Callable[[ComparedRun | Leaderboard], None]
    parts: Path | None = None


@contextlib.contextmanager
def comparison_writer(out: Path | None, identity: Mapping[str, Any]) -> Iterator[ComparisonWriter]:
    """Claim `out` before the work starts, and yield what writes the result there.

    `out` is a folder, a `.html` file for the page alone, or None to write nothing.
    """
    if out is None:
        yield ComparisonWriter(lambda run: None)
        return
    from steelyard.render.page import check_path  # Plots are slow to load, and only `out` needs them.
    from steelyard.runs.pages import page

    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        check_path(out)
        yield ComparisonWriter(lambda run: page(run).save(out))
    else:
        with claim(out, identity) as folder:
            yield ComparisonWriter(lambda run: _write_folder(run, folder, page(run).html), folder.parts)


def _write_folder(run: ComparedRun | Leaderboard, folder: RunWriter, page: str) -> None:
    """Write the page, and for a comparison each set's changed examples and two sides, as `NAME.a` and `NAME.b`."""
    sets, files = {}, {PAGE: page.encode()}
    if isinstance(run, Leaderboard):
        folder.write(run.to_json(), {}, files)
        return
    for name, comparison in run.sets.items():
        for letter, side in zip("ab", run.sides[name], strict=True):
            sets[f"{name}.{letter}"] = SetOutput(side.record, side.predictions)
        if comparison.changes:
            examples = run.with_text(name, comparison.changes.examples())
            keys = dict.fromkeys(key for example in examples for key in example)  # the first may lack its text
            scratch = folder.parts / "changed.csv"
            write_csv(pa.table({key: [example.get(key) for example in examples] for key in keys}), scratch)
            files[f"changed-{name}.csv"] = scratch.read_bytes()
    folder.write(run.to_json(), sets, files)

"""The work of `steelyard merge` on records made apart: as files, or in `--out` folders."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from steelyard.analysis.coverage import NO_IDS
from steelyard.analysis.run import Run
from steelyard.analysis.scoring import report_of
from steelyard.errors import InputError
from steelyard.files.flags import with_flags
from steelyard.record.merging import merge
from steelyard.record.record import Record
from steelyard.runs.folder import RunFolder, SetOutput, claim

_MERGED = "merged"
_UNCHECKED = "the parts have no ids, so an example that two of them hold counts twice; give ids when making them"


def _load(path: Path) -> Record:
    try:
        return Record.load(path)
    except InputError as error:
        advice = "give `steelyard score` all the files at once"
        raise InputError(f"{error}. If it holds predictions, {advice}") from None


def _records(part: Path) -> dict[str, Record]:
    """A part's records, by set."""
    if part.is_file():
        return {_MERGED: _load(part)}
    folder = RunFolder(part)
    if folder.report().get("kind") == "comparison":
        raise InputError(f"{part} holds a comparison; merge the evaluations, and then compare them")
    return {name: folder.record(name) for name in folder.sets}


def _as_part(record: Record) -> Record:
    """Without the hashes of the files that `score` read, which are bound to differ from part to part."""
    if record.signature.get("command") != "score":
        return record
    signature = {key: value for key, value in record.signature.items() if key not in ("files", "gold")}
    return dataclasses.replace(record, signature=signature)


def _refuse_copy(part: Path, records: dict[str, Record], earlier: Sequence[tuple[Path, dict[str, Record]]]) -> None:
    """Refuse a part without ids that has the very rows of an earlier one, as the same file or a copy of it has."""
    tables = [record.table for record in records.values() if not record.has_ids and record.table.num_rows]
    for other, theirs in earlier if tables else ():
        if len(theirs) == len(tables) and all(map(operator.eq, tables, (record.table for record in theirs.values()))):
            how = "is given twice" if other.resolve() == part.resolve() else f"holds the same rows as {other}"
            raise InputError(
                f"{part} {how}, and has no ids, so its examples would count twice; "
                "give each part once, or give ids when making them"
            )


def _by_set(parts: Sequence[Path], step: Callable[[str], None]) -> dict[str, list[Record]]:
    """Parts of one set each are one set, whatever its names. Otherwise sets go by name, and must have one."""
    held: list[tuple[Path, dict[str, Record]]] = []
    for part in parts:
        step(f"reading {part}")
        held.append((part, _records(part)))
        _refuse_copy(*held[-1], held[:-1])
    several = next((part for part, found in held if len(found) > 1), None)
    sets: dict[str, list[Record]] = {}
    for part, found in held:
        if several and part.is_file():
            raise InputError(
                f"{several} has several sets, and nothing says which one {part} belongs to; "
                f"give that set's own record, {several / 'sets' / 'NAME' / 'record.parquet'}"
            )
        for name, record in found.items():
            sets.setdefault(name if several else _MERGED, []).append(_as_part(record))
    return sets


def merge_records(parts: Sequence[Path], out: Path | None, step: Callable[[str], None], **options: Any) -> Run:
    """Score the parts as one, with the `options` of `score`, and fill the folder `out`. `step` is told of progress."""
    sets = _by_set(parts, step)
    records, reports, warnings = {}, {}, []
    for name, pieces in sets.items():
        step(f"scoring {sum(map(len, pieces)):,} examples")
        try:
            records[name] = merge(*pieces)
            reports[name] = report_of(records[name], **options)
        except InputError as error:
            advice = ", so make every part with the same --classes" * ("classes=" in str(error))
            raise InputError(f"{name}: " * (len(sets) > 1) + with_flags(error) + advice) from None
        warnings += [_UNCHECKED if note == NO_IDS else note for note in reports[name].warnings]
    run = Run(reports, next(iter(records.values())).signature, {}, list(dict.fromkeys(warnings)))
    if out is not None:
        step(f"writing {out}")
        with claim(out, {"merged": {name: report.digest for name, report in reports.items()}}) as folder:
            folder.write(run.to_json(), {name: SetOutput(record) for name, record in records.items()})
    return run

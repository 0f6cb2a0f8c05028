"""The work of `steelyard merge` on records made apart: as files, or in `--out` folders."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from steelyard.analysis.coverage import NO_IDS
from steelyard.analysis.run import Run
from steelyard.analysis.scoring import report_of
from steelyard.analysis.values import blaming
from steelyard.errors import InputError
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.record.merging import merge
from steelyard.record.record import Record
from steelyard.runs.folder import RunFolder

_MERGED = "merged"
_UNCHECKED = "the parts have no ids, so an example that two of them hold counts twice; give ids when making them"


def _load(path: Path) -> Record:
    try:
        return Record.load(path)
    except InputError as error:
        advice = "give `steelyard score` all the files at once"
        raise InputError(f"{error}. If it holds predictions, {advice}") from None


def _records(part: Path) -> dict[str, Record]:
    """Return a part's records, by set."""
    if part.is_file():
        return {_MERGED: _load(part)}
    folder = RunFolder(part)
    if kind := folder.report().get("kind"):
        raise InputError(f"{part} holds a {kind}; merge the evaluations, and then compare them")
    return {name: folder.record(name) for name in folder.sets}


def _as_part(record: Record) -> Record:
    """Return the record without the hashes of the files that `score` read, which differ from part to part."""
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
    """Return the records by set. If no part has several sets, all are one set, whatever their names."""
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


def _check_classes(records: Sequence[Record]) -> None:
    """Refuse parts that number their classes differently, as `score` does if each lacks another class."""
    if len({str(record.facts[CLASS_NAMES]) for record in records if CLASS_NAMES in record.facts}) > 1:
        raise InputError("the parts list their classes differently; make every part with the same --classes")


def merge_records(parts: Sequence[Path], step: Callable[[str], None], **options: Any) -> tuple[Run, dict[str, Any]]:
    """Score the parts as one, with the `options` of `score`. Return the run, and its identity for a run folder."""
    sets = _by_set(parts, step)
    reports, warnings = {}, []
    for name, pieces in sets.items():
        step(f"scoring {sum(map(len, pieces)):,} examples")
        with blaming(name) if len(sets) > 1 else nullcontext():
            _check_classes(pieces)
            reports[name] = report_of(merge(*pieces), **options)
        warnings += [_UNCHECKED if note == NO_IDS else note for note in reports[name].warnings]
    run = Run(reports, next(iter(reports.values())).signature, {}, list(dict.fromkeys(warnings)))
    return run, {"merged": {name: report.digest for name, report in reports.items()}}

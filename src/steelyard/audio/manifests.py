"""Reading a set of clips: a table that names or holds them, with their transcripts, or a folder of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from steelyard.audio import clips
from steelyard.audio.corpora import corpus_table
from steelyard.errors import InputError, option
from steelyard.files import Column, Table
from steelyard.files.finder import NO_COLUMN, find_column, holds_ids, missing_column, only_one
from steelyard.files.media import MediaFiles, MediaKind, files_in, hash_of_set
from steelyard.files.names import name_key
from steelyard.files.sets import File
from steelyard.runner.task import Examples, Selection, group_cells, with_columns

CLIPS = MediaKind(
    "clip",
    "audio",
    ("audio", "audio_filepath", "audio_path", "audio_file", "wav", "wav_filename", "wav_path"),
    {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".sph", ".caf", ".m4a", ".webm"},
)
_TRANSCRIPT_NAMES = ("text", "sentence", "transcript", "transcription")
_START_NAMES = ("start", "start_time", "begin", "begin_time")
# What a manifest without transcripts holds beside its clips. Any other spare column may be one under an odd name.
_NOT_TRANSCRIPTS = {"", "duration", "seconds", "offset", "speaker", "lang", "language", "samplingrate", "samplerate"}

Clip = tuple[Path | bytes, str]


def read_clips(
    files: Sequence[File], selection: Selection, audio: str | int | None, target: str | int | None
) -> Examples:
    """Return a set with each clip's name, hash and `seconds`. A clip whose header shows a fault is refused here."""
    files = [corpus_table(CLIPS.table_for(file), selection.reading.get("encoding")) for file in files]
    if isinstance(files[0], Path) and files[0].is_dir():
        if audio or selection.by or target not in (None, NO_COLUMN):
            raise CLIPS.folder_has_no_columns(files[0])
        examples = _read_folders(files, selection.limit)
    else:
        examples = _read_table(files, selection, audio, target)
    return replace(examples, sha256=hash_of_set(examples.table))


def _index(found: Iterable[Clip], limit: int | None) -> Examples:
    media = MediaFiles(CLIPS)
    table = media.index(itertools.islice(found, limit))
    seconds = [clips.duration(media.bytes_of(row), name) for row, name in enumerate(media.names)]
    table = with_columns(table, seconds=pa.array(seconds, pa.float64()))
    return Examples(table, "", {}, media.names.__getitem__, source=media)


def _read_folders(folders: Sequence[Any], limit: int | None) -> Examples:
    found = ((folder / path, path.as_posix()) for folder in folders for path in sorted(files_in(folder)))
    return _index(found, limit)


def _read_table(
    files: Sequence[File], selection: Selection, audio: str | int | None, target: str | int | None
) -> Examples:
    expected = [name for name in (audio, target, *selection.by) if name is not None]
    table = CLIPS.read_table(files, names=expected, **selection.reading).head(selection.limit)
    column = CLIPS.find_column(table, audio)
    groups = selection.find_groups(table)
    transcripts = _transcript_column(table, target, column, groups)
    cells = group_cells(groups)
    columns = {"audio": column.name.removesuffix(".bytes")}
    # A test set on the hub has the column, and nothing in it.
    if transcripts is not None and not transcripts.empty_cells(numbers=False).all():
        cells["target"], columns["target"] = transcripts.strings(), transcripts.name
    examples = _index(_clips_in(table, column), selection.limit)
    return replace(examples, table=with_columns(examples.table, **cells), columns=columns, warnings=table.warnings)


def _transcript_column(table: Table, asked: str | int | None, audio: Column, groups: Sequence[Column]) -> Column | None:
    """Return the column of transcripts, or None for a set without any."""
    if asked is None and (named := [found for name in _TRANSCRIPT_NAMES if (found := table.find(name))]):
        return only_one(named, "target")
    if (found := find_column(table, "target", asked, taken=[audio])) or asked is not None:
        return found
    if not table.has_header and len(table.columns) == 2:
        return table.columns[1 - audio.index]
    used = {audio, *groups, table.find(f"{audio.name.removesuffix('.bytes')}.path")}
    spare = {name_key(each.header) for each in table.columns if each not in used and not holds_ids(each)}
    if spare - _NOT_TRANSCRIPTS or (spare and not table.has_header):
        raise missing_column(table, "target", "the transcripts", option("target", NO_COLUMN))
    return None


def _clips_in(table: Table, column: Column) -> Iterator[Clip]:
    """Yield each row's clip. With the column `offset`, as NeMo has it, that is a stretch of the file that it names."""
    offset, length, start = table.find("offset"), table.find("duration"), table.find(*_START_NAMES)
    offsets = _seconds_in(offset, len(table))
    lengths = _seconds_in(None if offset is None else length, len(table))
    seen: set[Path] = set()
    for row, (clip, name) in enumerate(itertools.islice(CLIPS.in_column(column), len(table))):
        if isinstance(clip, bytes):
            yield clip, name
            continue
        path = _in_clips_folder(clip)
        CLIPS.check_exists(path)
        if (begin := offsets[row]) is not None:
            yield clips.excerpt(path, begin, lengths[row]), f"{name} from {begin:g} s"
            continue
        if start is not None and path in seen:
            raise InputError(
                f"{column.where(row)}: several rows name {name}, and {start.name!r} suggests that each is a stretch of "
                "it; give the stretches in seconds, in columns named offset and duration"
            )
        seen.add(path)
        yield path, name


def _seconds_in(column: Column | None, count: int) -> list[float | None]:
    """Return each row's seconds, or None where it has none. NeMo's manifests leave them out for a whole file."""
    if column is None:
        return [None] * count
    if not (empty := column.empty_cells(numbers=True)).any():
        return list(column.numbers().tolist())
    seconds: list[float | None] = []
    for row, cell in enumerate(column.strings(missing="").to_pylist()):
        try:
            seconds.append(None if empty[row] else float(cell))
        except ValueError:
            raise column.error(row, "is not a number of seconds; correct it") from None
    return seconds


def _in_clips_folder(path: Path) -> Path:
    """Return the file in the folder `clips`, if it is only there. Common Voice's tables leave that folder out."""
    moved = path.parent / "clips" / path.name
    return moved if moved.parent.is_dir() and moved.is_file() and not path.exists() else path

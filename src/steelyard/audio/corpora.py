"""Folders that keep their transcripts by utterance id, as LibriSpeech and Kaldi do, read as tables of paths."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.files.lines import lines_by_id, read_lines
from steelyard.files.sets import File
from steelyard.files.source import open_source, table_source

KALDI_RECORDINGS = "wav.scp"


def corpus_table(file: File, encoding: str | None) -> File:
    """Return the table of a folder in one of these layouts. Anything else stands for itself."""
    if not isinstance(file, str | os.PathLike):
        return file
    folder = Path(file).parent if Path(file).name == KALDI_RECORDINGS else Path(file)
    if not folder.is_dir():
        return file
    rows = _kaldi(folder, encoding) if (folder / KALDI_RECORDINGS).is_file() else _librispeech(folder, encoding)
    return table_source(str(folder), rows) if rows else file


def _librispeech(folder: Path, encoding: str | None) -> list[dict[str, Any]]:
    """Read each chapter's `.trans.txt`, whose ids name the clips beside it and begin with the speaker."""
    rows = []
    for path in sorted(folder.rglob("[!.]*.trans.txt")):
        clips = {clip.stem: str(clip) for suffix in ("wav", "flac") for clip in path.parent.glob(f"[!.]*.{suffix}")}
        texts = _by_id(path, encoding)
        _check_ids(texts, path, clips, path.parent)
        rows += [{"audio": clips[name], "text": text, "speaker": name.split("-")[0]} for name, text in texts.items()]
    return rows


def _kaldi(folder: Path, encoding: str | None) -> list[dict[str, Any]]:
    """Read `wav.scp`, and those of `segments`, `text` and `utt2spk` that the folder has."""
    listing = folder / KALDI_RECORDINGS
    recordings = _by_id(listing, encoding)
    if command := next((name for name, place in recordings.items() if place.endswith("|")), None):
        raise InputError(f"{listing} gives a command for {command!r}, and none is run; give the sound file's path")
    rows: dict[str, dict[str, Any]] = {name: {"audio": place} for name, place in recordings.items()}
    if (folder / "segments").is_file():
        listing = folder / "segments"
        rows = {name: _segment(name, rest, listing, recordings) for name, rest in _by_id(listing, encoding).items()}
    for column, path in (("text", folder / "text"), ("speaker", folder / "utt2spk")):
        if path.is_file():
            values = _by_id(path, encoding)
            _check_ids(values, path, rows, listing)
            for name, row in rows.items():
                row[column] = values[name]
    return list(rows.values())


def _segment(name: str, fields: str, path: Path, recordings: dict[str, str]) -> dict[str, Any]:
    """Return the stretch of a recording that a line of `segments` names. An end of -1 is the recording's own."""
    try:
        recording, start, end = fields.split()
        duration = None if float(end) == -1 else float(end) - float(start)
        return {"audio": recordings[recording], "offset": float(start), "duration": duration}
    except (ValueError, KeyError):
        raise InputError(
            f"{path}: {name!r} needs a recording of {KALDI_RECORDINGS}, a start and an end, and has {fields!r:.80}; "
            "correct it"
        ) from None


def _by_id(path: Path, encoding: str | None) -> dict[str, str]:
    """Return the rest of each line by its first word."""
    lines = read_lines(open_source(path, encoding))
    return {name: rest for name, (_, rest) in lines_by_id(str(path), lines).items()}


def _check_ids(first: dict[str, Any], first_place: Path, second: dict[str, Any], second_place: Path) -> None:
    if alone := min(first.keys() ^ second.keys(), default=None):
        has, lacks = (first_place, second_place) if alone in first else (second_place, first_place)
        raise InputError(f"the utterance {alone!r:.80} is in {has} and not in {lacks}; add it there, or take it out")

"""Which files of a folder hold examples, as the programs that write such folders lay them out."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path

from steelyard.errors import InputError
from steelyard.files.shards import check_complete, shard_of
from steelyard.files.source import PathLike, unpacked_name

_VALIDATION = re.compile(r"(dev|val|valid|validation)([\W_].*)?", re.IGNORECASE)
_SUFFIXES = (".tsv", ".csv", ".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".feather", ".conll", ".txt")
_PART = re.compile(r"part[-_.](?:[mr]-)?\d+.*")


def stem_of(path: PathLike) -> str:
    """Return the name of a set that was given none."""
    return "stdin" if path == "-" else unpacked_name(Path(path).absolute()).stem


def is_part(path: PathLike) -> bool:
    """Return whether a file is named as Spark, Hadoop and Dask name the parts of one table."""
    return _PART.fullmatch(Path(path).name) is not None


def sets_in(folder: Path) -> dict[str, list[Path]]:
    """Return the files of each set in a folder: the one table that the folder is, or else its validation sets."""
    try:
        if files := _files_of_table(folder):
            sets = {stem_of(folder): files}
        elif (folder / "dataset_dict.json").is_file():
            sets = _splits(folder)
        else:
            sets = _validation_sets(folder)
    except OSError as error:
        raise InputError(f"the folder {folder} cannot be read ({error}); check it and its permissions") from None
    for files in sets.values():
        check_complete(files)
    return sets


def _entries(folder: Path) -> list[Path]:
    """Return a folder's entries, with numbers in their order, and without those that writers keep for themselves."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "_")))
    return sorted(entries, key=lambda entry: (re.sub(r"\d+", lambda run: run[0].zfill(20), entry.name), entry))


def _files_of_table(folder: Path) -> list[Path]:
    """Return the files of a folder that is one table, as `save_to_disk` or Spark writes it; for any other, none."""
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        return [folder / name for name in _listed_in(folder / "state.json", "_data_files")]
    parts = _parts(folder)
    if parts and (folder / "_temporary").exists():
        raise InputError(f"the job that writes the folder {folder} has not finished; wait for it, or run it again")
    if parts and (folder / "_delta_log").exists():
        raise InputError(f"{folder} is a Delta table, whose parts include deleted rows; export it as Parquet")
    return parts


def _parts(folder: Path) -> list[Path]:
    parts = []
    for entry in _entries(folder):
        if entry.is_dir() and "=" in entry.name:  # a partition, such as lang=en
            parts += _parts(entry)
        elif entry.is_file() and is_part(entry) and entry.suffix != ".crc":
            parts.append(entry)
    return parts


def _listed_in(index: Path, key: str) -> list[str]:
    """Return the names of the files or the splits that an index of `save_to_disk` lists."""
    try:
        listed = json.loads(index.read_bytes())[key]
        return [Path(entry["filename"] if isinstance(entry, dict) else entry).name for entry in listed]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{index} is not as save_to_disk writes it; save the data set again") from None


def _splits(folder: Path) -> dict[str, list[Path]]:
    """Return the validation splits of a DatasetDict, or its only split."""
    splits = _listed_in(folder / "dataset_dict.json", "splits")
    chosen = splits if len(splits) == 1 else list(filter(_VALIDATION.fullmatch, splits))
    if not chosen:
        raise InputError(
            f"{folder} has no split named dev or validation; name the one to use, as in {folder / 'SPLIT'}, where "
            f"SPLIT is one of {splits}"
        )
    return {split: _files_of_table(folder / split) for split in chosen}


def _validation_sets(folder: Path) -> dict[str, list[Path]]:
    """Return the sets named dev or validation, or else the shards of a folder that holds one series and no more."""
    found: dict[str, list[Path]] = defaultdict(list)
    for entry in _entries(folder):
        if unpacked_name(entry).suffix.lower() in _SUFFIXES or (entry.is_dir() and _VALIDATION.fullmatch(entry.name)):
            shard = shard_of(entry)
            found[shard.series if shard else stem_of(entry)].append(entry)
    sets = {}
    for name, entries in found.items():
        are_shards = all(map(shard_of, entries))
        if not _VALIDATION.fullmatch(name) and not (len(found) == 1 and are_shards and name != "train"):
            continue
        if len(entries) > 1 and not are_shards:
            entries = [entry for entry in entries if entry.is_file() or _files_of_table(entry)]
            if len(entries) > 1:
                raise InputError(
                    f"the folder {folder} has both {entries[0].name} and {entries[1].name}; name the one to use"
                )
        if files := _files_of_table(entries[0]) if entries[0].is_dir() else entries:
            sets[name] = files
    if not sets:
        raise InputError(f"the folder {folder} has no file named dev or validation; name the files to use")
    return sets

"""From the paths that the user gave to named sets, and from a set's paths to its files' content."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from steelyard.errors import InputError
from steelyard.files.folders import is_part, sets_in, stem_of
from steelyard.files.shards import check_complete, shard_of
from steelyard.files.source import PathLike, Source, open_source

File = PathLike | Source
Paths = File | Sequence[File]


def split_name(entry: str) -> tuple[str | None, str]:
    """Return the name in `NAME=PATH`, if there is one, and the path. A file that exists is a path, even with `=`."""
    if "=" not in entry or entry.startswith("hf://") or os.path.lexists(entry):
        return None, entry
    name, _, place = entry.partition("=")
    if not name or not place:
        raise InputError(f"{entry!r}: give a set as PATH or NAME=PATH")
    return name, os.path.expanduser(place)  # noqa: PTH111  (a Path would fold the slashes of hf://)


def find_sets(
    entries: Iterable[tuple[str | None, Paths]],
    *,
    join_unnamed: bool = False,
    keeps_whole: Callable[[Path], bool] = lambda folder: False,
) -> dict[str, list[File]]:
    """Return the files of each set, by name.

    An entry is a name or None, and a file, a folder or a list of files. An entry without a name is a set of its own,
    unless it is a further shard of an earlier one. With `join_unnamed`, it belongs to the set before it. A folder
    for which `keeps_whole` is true is one set, whose only file is the folder itself.
    """
    sets: dict[str, list[File]] = {}
    previous = None
    for given, paths in entries:
        found = _sets_at(paths, keeps_whole)
        for name, files in found.items():
            if len(found) > 1:
                name = name if given is None else f"{given}_{name}"
            else:
                name = given or (previous if join_unnamed else None) or name
            clash = next((other for other in sets if other.upper() == name.upper()), None)
            continues = clash == name and (join_unnamed or (given is None and _is_further_shard(files[0], sets[name])))
            if clash is not None and not continues:
                raise InputError(f"two sets are named {name!r}; tell them apart as NAME=PATH")
            sets.setdefault(name, []).extend(files)
            previous = name
    return {_shown_name(name, files): files for name, files in sets.items()}


def _shown_name(name: str, files: Sequence[File]) -> str:
    """Return a set's name. One shard of several keeps its number, so that it is not taken for the whole set."""
    shard = shard_of(files[0]) if len(files) == 1 and not isinstance(files[0], Source) else None
    return stem_of(shard.path) if shard and shard.total > 1 and shard.series == name else name


def _listed(paths: Paths) -> list[File]:
    """Return the paths as a list, without the marker of a finished job that a shell's `*` picks up."""
    listed = [paths] if isinstance(paths, str | os.PathLike | Source) else paths
    return [path for path in listed if isinstance(path, Source) or Path(path).name != "_SUCCESS"]


def _is_folder(path: PathLike) -> bool:
    return path != "-" and os.path.isdir(path)  # noqa: PTH112  (it takes any text without raising)


def _sets_at(paths: Paths, keeps_whole: Callable[[Path], bool]) -> dict[str, Sequence[File]]:
    files = _listed(paths)
    if not files:
        return {}
    if isinstance(files[0], Source):
        return {"data": files}
    if len(files) == 1 and _is_folder(files[0]):
        folder = Path(files[0])
        return {stem_of(folder): [folder]} if keeps_whole(folder) else dict(sets_in(folder))
    shard = shard_of(files[0])
    return {shard.series if shard else stem_of(files[0]): files}


def _is_further_shard(file: File, earlier: Sequence[File]) -> bool:
    shards = [None if isinstance(each, Source) else shard_of(each) for each in (file, *earlier)]
    return len({shard.number for shard in shards if shard}) == len(shards)


def _files_at(path: File) -> Sequence[File]:
    if isinstance(path, Source) or not _is_folder(path):
        return [path]
    sets = sets_in(Path(path))
    if len(sets) > 1:
        raise InputError(f"the folder {path} holds the sets {list(sets)}, where one is needed; name its files")
    return next(iter(sets.values()))


def open_sources(paths: Paths, encoding: str | None = None) -> list[Source]:
    """Read the files of one set. A file that is named twice is an error, and so is a shard that is missing."""
    files = [file for path in _listed(paths) for file in _files_at(path)]
    on_disk = [file for file in files if not isinstance(file, Source)]
    if not files:
        raise InputError("no file was given; name at least one")
    seen = set()
    for path in on_disk:
        if (real := Path(path).resolve()) in seen:
            raise InputError(f"{path} is given twice, so its rows would count twice; give it once")
        seen.add(real)
    if len(on_disk) > 1:
        check_complete(on_disk)
    sources = [open_source(file, encoding) for file in files]
    # A job writes an empty part where a partition has no rows.
    sources = [source for source in sources if not source.is_empty or not is_part(source.name)] or sources
    for source in sources:
        if source.is_empty:
            raise InputError(f"{source.name} is empty; check what wrote it")
    if len(on_disk) == 1 and (shard := shard_of(on_disk[0])) and shard.total > 1:
        sources[0].warnings.append(f"{shard.path} is one of {shard.total} shards; the result is of this shard alone")
    return sources

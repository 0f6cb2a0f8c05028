"""Files that are numbered as shards, such as `validation-00000-of-00003.parquet`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from steelyard.errors import InputError
from steelyard.files.source import PathLike, unpacked_name

_SHARD = re.compile(r"(?P<series>.+)[-_.](?P<number>\d+)[-_]of[-_](?P<total>\d+)(?:-\w+)?(?:\.[A-Za-z]\w*)?")


class ShardName(NamedTuple):
    """What a file's name says: that it is one of `total` files whose names start with `series`."""

    path: Path
    series: str
    number: int
    total: int


def shard_of(path: PathLike) -> ShardName | None:
    """Return what a file's name says of it as a shard, or None if it is not named as one."""
    found = _SHARD.fullmatch(unpacked_name(path).name)
    if found is None or int(found["number"]) > int(found["total"]):
        return None
    return ShardName(Path(path), found["series"], int(found["number"]), int(found["total"]))


def check_complete(paths: Iterable[PathLike]) -> None:
    """Refuse files among which a series of shards lacks a number, or has one twice."""
    by_series: dict[str, list[ShardName]] = defaultdict(list)
    for shard in filter(None, map(shard_of, paths)):
        by_series[shard.series].append(shard)
    for shards in by_series.values():
        # A series may be spread over the folders of the jobs that wrote it, or each folder may hold a whole one.
        if (problem := _problem(shards)) is not None:
            by_folder: dict[Path, list[ShardName]] = defaultdict(list)
            for shard in shards:
                by_folder[shard.path.parent].append(shard)
            if any(map(_problem, by_folder.values())):
                raise InputError(problem)


def _problem(shards: Sequence[ShardName]) -> str | None:
    """Return why these shards are not each shard of one series once, or None if they are."""
    first, counts = shards[0], Counter(shard.number for shard in shards)
    for other in shards:
        if other.total != first.total:
            return f"{first.path} and {other.path} are shards of two different exports; keep those of one"
    for other in shards:
        if counts[other.number] > 1:
            twice = " and ".join(str(shard.path) for shard in shards if shard.number == other.number)
            return f"{twice} are the same shard, so its rows would count twice; keep one"
    start = 1 if first.total in counts else 0
    missing = list(islice((number for number in range(start, start + first.total) if number not in counts), 6))
    if not missing:
        return None
    listed = ", ".join(map(str, missing if len(missing) <= 5 else [*missing[:5], "..."]))
    return (
        f"{first.path} is one of {first.total} shards, and some are missing (number {listed}); add them, or give "
        "a shard by itself to score only that one"
    )

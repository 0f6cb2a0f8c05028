"""From what the user named to the files of each set: paths, a task's folder, the hub, or a table in memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from steelyard.errors import InputError, require
from steelyard.files.reader import open_sources
from steelyard.files.set_names import split_name, stem_of
from steelyard.files.source import Source

POOLED = "pooled"
_HUB = re.compile(r"hf://datasets/(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*?))?/?")
_SHARD = re.compile(r"-\d+-of-\d+(-\w+)?$")
_VALIDATION = re.compile(
    r"(dev|val|valid|validation)([\W_].*)?\.(tsv|csv|jsonl|json|parquet|conll|txt)(\.gz)?", re.IGNORECASE
)


def open_sets(data: Any, encoding: str | None = None) -> dict[str, list[Source]]:
    """The files of each set, by name.

    `data` is one set, a list of them, or a dict by name. A set is `PATH`, `NAME=PATH`, `hf://datasets/OWNER/NAME/PATH`,
    or a table: Arrow, pandas or a list of dicts. A folder stands for the validation files in it.
    """
    is_list = isinstance(data, list | tuple) and not (data and isinstance(data[0], Mapping))
    listed = (split_name(each) if isinstance(each, str) else (None, each) for each in (data if is_list else [data]))
    files: dict[str, list[Any]] = {}
    for given, place in data.items() if isinstance(data, Mapping) else listed:
        for name, found in _expand(None if given is None else str(given), place):
            clash = next((other for other in files if other.upper() == name.upper()), None)
            if clash is not None and not (given is None and _SHARD.search(stem_of(found[0])) and clash == name):
                raise InputError(f"two sets are named {name!r}; tell them apart as NAME=PATH")
            files.setdefault(name, []).extend(found)
    if not files:
        raise InputError("no data was given; give a path or a table")
    if len(files) > 1 and POOLED in map(str.lower, files):
        raise InputError(f"{POOLED!r} is the name of all sets together; give that set another as NAME=PATH")
    return {name: open_sources(found, encoding) for name, found in files.items()}


def _expand(name: str | None, place: Any) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(place, list | tuple) and place and all(isinstance(each, str | os.PathLike) for each in place):
        if not os.path.exists(place[0]):  # noqa: PTH110 (it takes any text without raising)
            raise InputError(
                f"the set {name!r} is a list of files, and there is no file {place[0]!r:.80}; check the path, or give "
                'a dict of columns as one set: {"dev": columns}'
            )
        yield name or stem_of(place[0]), list(place)
        return
    if not isinstance(place, str | os.PathLike):
        yield name or "data", [_in_memory(name or "data", place)]
        return
    path = _download(place) if isinstance(place, str) and place.startswith("hf://") else os.fspath(place)
    if not Path(path).is_dir():
        yield name or _SHARD.sub("", stem_of(path)), [path]
        return
    sets: dict[str, list[Any]] = {}
    for file in sorted(Path(path).iterdir()):
        if _VALIDATION.fullmatch(file.name):
            sets.setdefault(_SHARD.sub("", stem_of(file)), []).append(file)
    if not sets:
        raise InputError(f"the folder {place} has no file named dev or validation; name the files to evaluate")
    for stem, shards in sets.items():
        if len(shards) > 1 and not all(_SHARD.search(stem_of(shard)) for shard in shards):
            raise InputError(f"the folder {place} has both {shards[0].name} and {shards[1].name}; name the one to use")
        yield stem if name is None else name if len(sets) == 1 else f"{name}_{stem}", shards


def _in_memory(name: str, rows: Any) -> Source:
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    try:
        pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list | tuple) else pa.table(rows), sink)
    except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"the set {name!r} is neither a path nor a table ({error}); give an Arrow or pandas table, a list of dicts "
            "or a dict of columns"
        ) from error
    return Source(f"the set {name!r}", ".parquet", sink.getvalue().to_pybytes())


def _download(address: str) -> str:
    """The local copy of a file on the hub, or of the validation files in a folder there."""
    match = _HUB.fullmatch(address)
    if match is None:
        raise InputError(f"{address}: a set on the hub reads hf://datasets/OWNER/NAME/PATH")
    hub = require("huggingface_hub", "text")
    path = match["path"] or ""
    where = {"repo_id": match["repository"], "repo_type": "dataset", "revision": match["revision"]}
    try:
        if Path(path).suffix:
            return str(hub.hf_hub_download(filename=path, **where))
        wanted = [f"{path}/{start}*".lstrip("/") for start in ("dev", "val")]
        folder = Path(hub.snapshot_download(allow_patterns=wanted, **where), path)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{address} cannot be fetched: {cause}; check the address, the network and your access"
        ) from error
    if not folder.is_dir():
        raise InputError(f"{address} has no file named dev or validation; name the file to evaluate")
    return str(folder)

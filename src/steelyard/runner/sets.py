"""The sets that a model runs on, which besides paths may be on the hub or be tables in memory."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from steelyard.errors import InputError, require
from steelyard.files.sets import Paths, find_sets, open_sources, split_name
from steelyard.files.source import Source

POOLED = "pooled"
_HUB = re.compile(r"hf://datasets/(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*?))?/?")


def open_sets(data: Any, encoding: str | None = None) -> dict[str, list[Source]]:
    """The files of each set, by name.

    `data` is one set, a list of them, or a dict by name. A set is `PATH`, `NAME=PATH`, `hf://datasets/OWNER/NAME/PATH`,
    or a table: Arrow, pandas or a list of dicts. A folder stands for its table, or for its validation files.
    """
    is_list = isinstance(data, list | tuple) and not (data and isinstance(data[0], Mapping))
    listed = (split_name(each) if isinstance(each, str) else (None, each) for each in (data if is_list else [data]))
    entries = ((str(name), place) for name, place in data.items()) if isinstance(data, Mapping) else listed
    files = find_sets((name, _as_paths(name, place)) for name, place in entries)
    if not files:
        raise InputError("no data was given; give a path or a table")
    if len(files) > 1 and POOLED in map(str.lower, files):
        raise InputError(f"{POOLED!r} is the name of all sets together; give that set another as NAME=PATH")
    return {name: open_sources(found, encoding) for name, found in files.items()}


def _as_paths(name: str | None, place: Any) -> Paths:
    """Return a set as local paths, or a table in memory as a file's content."""
    if isinstance(place, list | tuple) and place and all(isinstance(each, str | os.PathLike) for each in place):
        if not os.path.exists(place[0]):  # noqa: PTH110 (it takes any text without raising)
            raise InputError(
                f"the set {name!r} is a list of files, and there is no file {place[0]!r:.80}; check the path, or give "
                'a dict of columns as one set: {"dev": columns}'
            )
        return place
    if not isinstance(place, str | os.PathLike):
        return _in_memory(name or "data", place)
    return _download(place) if isinstance(place, str) and place.startswith("hf://") else place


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

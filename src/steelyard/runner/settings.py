"""Every choice that a text evaluation offers, checked once."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from steelyard.distributed.exchange import check_timeout
from steelyard.errors import InputError, suggest
from steelyard.models import variants
from steelyard.text.tasks import find_task

NO_COLUMN = "none"
_COUNTS = ("stride", "limit", "workers", "threads", "batch_tokens")
_READING = ("header", "quoting", "separator", "decimal", "encoding", "sheet")


@dataclass(frozen=True)
class Settings:
    """The options of `steelyard eval`, under the same names. None leaves a choice to the task, model or machine."""

    task: str = "classification"
    text: str | int | None = None
    text_pair: str | int | None = None
    target: str | int | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    max_length: int | None = None
    stride: int | None = None
    start_token: bool = False
    limit: int | None = None
    metrics: Any = None
    by: Sequence[str | int] = ()
    interval: float | None = 0.95
    workers: int | None = None
    threads: int = 1
    batch_tokens: int | None = None
    device: str | None = None
    dtype: str | None = None
    revision: str | None = None
    tokenizer: str | None = None
    trust_remote_code: bool = False
    timeout: float = 600
    header: bool | None = None
    quoting: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        kind = find_task(self.task).kind
        check_timeout(self.timeout)
        for name in _COUNTS:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) > 0):
                raise InputError(f"--{name.replace('_', '-')} must be a whole number above 0, not {value!r}")
        if not isinstance(self.max_length, numbers.Integral | None):
            raise InputError(f"--max-length must be a whole number, or 0 for no limit, not {self.max_length!r}")
        if self.interval is not None and not (isinstance(self.interval, numbers.Real) and 0 < self.interval < 1):
            raise InputError(f"--interval is a level between 0 and 1, such as 0.95, not {self.interval!r}")
        has_meaning = {
            "stride": kind in ("ner", "lm"),
            "start_token": kind == "lm",
            "text_pair": kind not in ("ner", "lm"),
            "target": kind != "lm",
            "label_map": kind in ("classification", "ner"),
        }
        for name, allowed in has_meaning.items():
            if getattr(self, name) and not allowed:
                raise InputError(f"--{name.replace('_', '-')} has no meaning for --task {self.task}; leave it out")

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords for `files.read_table`."""
        return {name: getattr(self, name) for name in _READING}

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Settings from keywords as people write them: None for the default, one name for a list of one."""
        known = [each.name for each in fields(cls)]
        for name in options.keys() - known:
            raise InputError(f"there is no option {name}=; {suggest(name, known)}")
        given = {name: value for name, value in options.items() if value is not None or name == "interval"}
        for name in ("metrics", "by", "label_map"):
            if isinstance(given.get(name), str | int):
                given[name] = [part.strip() for part in str(given[name]).split(",")]
        if "metrics" in given and not isinstance(given["metrics"], Mapping | list):
            given["metrics"] = list(given["metrics"]) if isinstance(given["metrics"], Iterable) else [given["metrics"]]
        pairs = given.get("label_map", {})
        given["label_map"] = (
            {str(key): str(value) for key, value in pairs.items()}
            if isinstance(pairs, Mapping)
            else parse_label_map(pairs)
        )
        if "dtype" in given:
            given["dtype"] = variants.find(given["dtype"]).name
        if "interval" in given:
            given["interval"] = given["interval"] or None
        given |= {name: str(given[name]) for name in given.keys() & {"task", "device"}}
        given |= {name: int(value) for name, value in given.items() if isinstance(value, np.integer)}
        if isinstance(given.get("tokenizer"), os.PathLike):
            given["tokenizer"] = os.fspath(given["tokenizer"])
        return cls(**given)


def parse_label_map(entries: Iterable[str]) -> dict[str, str]:
    """The pairs in entries such as `pos=POSITIVE`."""
    pairs: dict[str, str] = {}
    for entry in entries:
        key, _, value = (part.strip() for part in entry.rpartition("=" if "=" in entry else ":"))
        if not key or not value:
            raise InputError(f"--label-map takes pairs such as DATA_LABEL=MODEL_LABEL, not {entry!r}")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"--label-map sends {key!r} to both {pairs[key]!r} and {value!r}; keep one")
    return pairs

"""Every choice that a text evaluation offers, checked once."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from steelyard.distributed.exchange import check_timeout
from steelyard.errors import InputError, suggest
from steelyard.text.labels import parse_label_map
from steelyard.text.models import variants
from steelyard.text.tasks import find_task

NO_COLUMN = "none"
_COUNTS = ("stride", "limit", "workers", "threads", "batch_tokens")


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
    reading: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for `files.read_table`, such as `separator`."""

    def __post_init__(self) -> None:
        kind = find_task(self.task).kind
        check_timeout(self.timeout)
        for name in _COUNTS:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) > 0):
                raise InputError(f"--{name.replace('_', '-')} must be a whole number above 0, not {value!r}")
        if self.interval is not None and not 0 < self.interval < 1:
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
        if "device" in given:
            given["device"] = str(given["device"])
        return cls(**given)

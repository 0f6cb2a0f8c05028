"""A task of a log, in a form that is the same for every tool, and what the readers of the formats share."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.files import limits
from steelyard.files.source import open_source, unpacked_name

_OPENING_BYTES = 4 << 20


@dataclass(frozen=True)
class Document:
    """One question of a task. Two logs have the same question if its `content` is the same."""

    content: str
    text: str
    target: str


@dataclass
class LoggedMetric:
    """One metric of a task.

    Attributes:
        aggregation: the harness's name for how the values make a score, such as `mean` or `perplexity`.
        reported: the score that the log states, if it states one.
        certain: whether the score is known to be the plain mean. Any other must be reproduced from the values.
        values: what the log holds for each document, by id.
        answers: what the model answered, by id.
    """

    aggregation: str
    higher_is_better: bool | None
    reported: float | None
    certain: bool
    values: dict[Any, Any] = field(default_factory=dict)
    answers: dict[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.reported, int | float):  # such as "N/A"
            self.reported = None


@dataclass
class LoggedTask:
    """One task of a log.

    Attributes:
        source: the file that stands for its run.
        signature: the tool, the `model`, and the settings that the scores depend on.
        samples: how many samples the log holds, with each epoch counted.
        expected: how many the run had, if the log says.
        clusters: by id, the group of related documents that each belongs to, if the task declares such groups.
    """

    name: str
    source: Path
    signature: Mapping[str, Any]
    expected: int | None
    samples: int = 0
    documents: dict[Any, Document] = field(default_factory=dict)
    metrics: dict[str, LoggedMetric] = field(default_factory=dict)
    clusters: dict[Any, str] = field(default_factory=dict)


def json_opening(path: Path) -> bytes:
    """Return the start of a JSON file, by which a log is recognised; nothing for any other path."""
    if unpacked_name(path).suffix.lower() != ".json" or not path.is_file():
        return b""
    return open_source(path).opening(_OPENING_BYTES)


def load_json(path: Path) -> Any:
    """Return the content of a JSON file."""
    source = open_source(path)
    limits.check_unpacked(len(source.data), source.name)
    return json.loads(bytes(source.text))


@contextmanager
def reading_log(where: object, tool: str) -> Iterator[None]:
    """Report text that is not JSON, and JSON of another shape than the tool writes, as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise limits.too_deep(str(where)) from None
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{where}: cannot be read as a log of {tool} ({fault:.200}); it is damaged or cut short, so copy it again"
        ) from None

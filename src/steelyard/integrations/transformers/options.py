"""The options of `attach` that say how a batch is read, and the columns that they name."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from steelyard.errors import InputError, suggest
from steelyard.integrations.reader import InferredFields
from steelyard.integrations.transformers.columns import Columns


@dataclasses.dataclass(frozen=True)
class BatchOptions:
    """The options for one kind of batch. `attach` says what each means."""

    fields: Callable[..., Any] | None
    tokenizer: Any
    ignore_index: Any
    ids: str | None = None
    by: tuple[str, ...] = ()
    cluster: str | None = None
    references: str | None = None

    def __post_init__(self) -> None:
        if not (self.fields is None or callable(self.fields)):
            raise InputError(
                f"fields= takes a function of (logits, labels) that returns a dict, not {self.fields!r:.60}"
            )
        for option, name in self.columns:
            if not isinstance(name, str):
                raise InputError(f"{option}= takes the name of a column of the dataset, not {name!r:.60}")
        if self.fields is not None and self.references is not None:
            raise InputError(
                f'references= has no effect beside fields=; return batch["{self.references}"] as the target'
            )

    @functools.cached_property
    def columns(self) -> list[tuple[str, str]]:
        """Each column that is named, after the option that names it."""
        named = [("ids", self.ids), ("cluster", self.cluster), ("references", self.references)]
        return [(option, name) for option, name in named if name is not None] + [("by", name) for name in self.by]

    @functools.cached_property
    def batch_parameter(self) -> str | None:
        """The parameter of `fields` that takes the batch: one named `batch`, or a third that has no default."""
        later = [] if self.fields is None else list(inspect.signature(self.fields).parameters.values())[2:]
        named = [one for one in later if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        return next((one.name for one in named if one.name == "batch" or one.default is one.empty), None)

    def add_columns(self, fields: Any, batch: Mapping[str, Any], columns: Columns) -> Any:
        """Return the fields with the ids, groups and clusters from the columns that are named."""
        if not (self.columns and isinstance(fields, Mapping)):
            return fields
        found = {name: column_of(option, name, columns, batch) for option, name in self.columns}
        added = {key: found[name] for key, name in (("ids", self.ids), ("cluster", self.cluster)) if name}
        if twice := [key for key in added if fields.get(key) is not None]:
            raise InputError(f"{twice[0]} is given both by fields= and as a column; give it in one place")
        if self.by:
            added["groups"] = {**(fields.get("groups") or {}), **{name: found[name] for name in self.by}}
        if isinstance(fields, InferredFields):
            fields.update(added)
            return fields
        return {**fields, **added}


def column_of(option: str, name: str, columns: Columns, batch: Mapping[str, Any]) -> Any:
    """Return the column that an option names: the dataset's, or else one that the collator made."""
    with contextlib.suppress(KeyError):
        return columns[name]
    if name in batch:
        return batch[name]
    if not columns.count:
        raise InputError(
            f"{option}={name!r}: this loader does not show which examples are in a batch; leave dataloader_in_order on,"
            " or let the collator put that column in the batch"
        )
    hint = suggest(name, list(columns)) if len(columns) else "its examples are no dicts"
    raise InputError(f"{option}={name!r}: the dataset has no such column; {hint}")

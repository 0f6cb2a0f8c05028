"""The dataset's own columns for each batch, which the Trainer strips before the model sees it.

A table of the `datasets` library loses them before its loader is built, so they are looked up by the indices that the
sampler draws. Any other dataset loses them in the collator, so a wrapper around that sends them along with the batch.
"""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from accelerate.utils import broadcast_object_list, find_batch_size

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.integrations.loaders import IndexRecorder, LoaderInfo, recording_indices
from steelyard.integrations.patching import overriding

_KEY = "steelyard_columns"


class Columns(Mapping[str, list[Any]]):
    """The columns of some examples, each a list with one value an example. `count` is 0 if they are not known."""

    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._rows, self.count = rows, len(rows)

    def __getitem__(self, name: str) -> list[Any]:
        if not self.count:
            raise KeyError(name)
        return [row[name] for row in self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows[0] if self.count else ())

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _ColumnsAt(Columns):
    """The columns at some indices of a dataset. Each is read only when it is asked for."""

    def __init__(self, source: IndexedDataset, indices: Array) -> None:
        self._source, self._indices, self.count = source, indices, len(indices)

    @cached_property
    def _rows(self) -> list[Mapping[str, Any]]:  # type: ignore[override]
        return [_as_row(self._source.dataset[index]) for index in self._indices.tolist()]

    def __getitem__(self, name: str) -> list[Any]:
        if name in self._source.stored_names:
            return list(self._source.stored_column(name)[self._indices.tolist()][name])
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._source.stored_names, *super().__iter__()]))


class IndexedDataset:
    """A dataset with indices. A table's stored columns are read without its transform, which may decode images."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.is_table = isinstance(dataset, getattr(sys.modules.get("datasets"), "Dataset", ()))
        self.stored_names: list[str] = dataset.column_names if self.is_table else []
        self._stored: dict[str, Any] = {}

    def at(self, indices: Array) -> Columns:
        return _ColumnsAt(self, indices)

    def stored_column(self, name: str) -> Any:
        if name not in self._stored:
            self._stored[name] = self.dataset.with_format(None).select_columns(name)
        return self._stored[name]


class ColumnSource:
    """Gives the columns of each batch of one pass. Enter it before the loader is iterated.

    Args:
        dataset: the loader's dataset as it was before the Trainer removed any columns.
        names: the columns that will be asked for.
        others: whether any other column that the model does not get may be asked for too.
    """

    def __init__(self, loader: Any, dataset: Any, names: Collection[str], *, others: bool) -> None:
        self._info, self._dataset = LoaderInfo(loader), IndexedDataset(dataset)
        self._names, self._others = frozenset(names), others
        self._undo = contextlib.ExitStack()
        self._recorder: IndexRecorder | None = None
        self._dispatched: _Unloading | None = None
        self._filler: list[Mapping[str, Any]] = []

    def __enter__(self) -> ColumnSource:
        info, wanted = self._info, bool(self._names or self._others)
        if info.is_dispatched and self._dataset.is_table:
            for name in self._names & {*self._dataset.stored_names} - {*info.base.dataset.column_names}:
                raise InputError(
                    f"the column {name!r} cannot be matched to batches that Accelerate dispatches; leave"
                    " dispatch_batches unset, or pass remove_unused_columns=False to TrainingArguments"
                )
        if getattr(info.base, "in_order", True) or info.workers <= 1:  # or the indices are not those of the batch
            self._recorder = self._undo.enter_context(recording_indices(info.loader))
        if info.has_indices:
            carries = wanted and not self._dataset.is_table
        else:  # even without names, since packed batches need the number of examples; but not at the cost of a message
            carries = wanted or not (info.is_dispatched and info.loader.state.num_processes > 1)
        if carries and getattr(info.base, "batch_sampler", None) is not None:
            collator = _Carrying(info.base.collate_fn, self._names, self._others)
            self._undo.enter_context(overriding(info.base, "collate_fn", collator))
            if info.is_dispatched:
                self._dispatched = _Unloading(info.base)
                self._undo.enter_context(overriding(info.loader, "base_dataloader", self._dispatched))
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def take(self, batch: Any) -> Columns:
        """Return the columns of the batch that the loader has just given, and leave it as the collator made it."""
        if self._dispatched is not None:
            return Columns(self._own_share(self._dispatched.waiting, batch))
        if _KEY in batch:
            return Columns(batch.pop(_KEY).rows)
        if self._recorder is not None and self._recorder.drawn and self._recorder.drawn[0].ndim:
            return self._dataset.at(self._recorder.drawn[0])
        return Columns([])

    def _own_share(self, waiting: collections.deque[_Parcel], batch: Any) -> list[Mapping[str, Any]]:
        """Return this rank's rows, where Accelerate joins batches on the first rank and sends each rank a part."""
        rank, ranks = self._info.position
        joined = min(len(waiting), 1 if self._info.loader.split_batches else ranks)
        (rows,) = broadcast_object_list([[row for _ in range(joined) for row in waiting.popleft().rows]])
        if ranks == 1:
            return list(rows)
        count = find_batch_size(batch)
        if len(rows) > count * ranks:
            raise InputError(
                f"Accelerate made {count * ranks} rows of {len(rows)} examples, so their columns cannot be matched to"
                ' them; pass accelerator_config={"dispatch_batches": False} to TrainingArguments'
            )
        self._filler = self._filler or rows[:ranks]  # with which it fills the last round
        return [*rows, *self._filler][rank * count : (rank + 1) * count]


@dataclass
class _Parcel:
    """Rows that travel within a batch. It is no list or dict, so that torch and Accelerate leave it alone."""

    rows: list[Mapping[str, Any]]


@dataclass
class _Carrying:
    """A collator that adds a parcel of columns to the batches of another, which sees the examples as it always does."""

    collate: Any
    names: frozenset[str]
    others: bool

    def __call__(self, examples: list[Any]) -> Any:
        rows = [dict(_as_row(example)) for example in examples]  # a collator may pop keys
        batch = self.collate(examples)
        if isinstance(batch, MutableMapping):
            is_packed = len(batch.get("input_ids", rows)) < len(rows)
            names = self.names | {"input_ids"} if is_packed else self.names
            kept = [key for key in rows[0] if key in names or (self.others and key not in batch)]
            # The names of the others stay, for a message to list them.
            batch[_KEY] = _Parcel([{key: row.get(key) if key in kept else None for key in rows[0]} for row in rows])
        return batch


class _Unloading:
    """A proxy for a loader that takes the parcels out of its batches, since Accelerate dispatches only tensors."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self.waiting: collections.deque[_Parcel] = collections.deque()

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            self.waiting.append(batch.pop(_KEY) if _KEY in batch else _Parcel([]))
            yield batch

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _as_row(example: Any) -> Mapping[str, Any]:
    return example if isinstance(example, Mapping) else getattr(example, "__dict__", {})

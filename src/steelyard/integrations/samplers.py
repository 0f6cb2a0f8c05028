"""Example ids, overheard from a loader's sampler.

Reading the sampler a second time would be simpler, but a shuffling one would give another order. So a stand-in takes
its place while an evaluation runs, and notes each batch of indices as the loader draws it.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array, has_rows, to_numpy
from steelyard.errors import InputError

# The samplers that give a rank only its share, by name so that no framework is imported. The last two are
# Accelerate's and Lightning's.
_SHARDING = {"DistributedSampler", "ShardSampler", "BatchSamplerShard", "DistributedSamplerWrapper"}
_IN_FULL = {"SequentialSampler", "SequenceSampler", "RandomSampler"}


class _Tap:
    """Passes for the sampler that it wraps."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        self.drawn: collections.deque[Any] = collections.deque()

    def __iter__(self) -> Iterator[Any]:
        self.drawn = collections.deque()  # an abandoned iterator keeps writing to the old one
        return _noted(iter(self.wrapped), self.drawn)

    def __len__(self) -> int:
        return len(self.wrapped)

    def __getattr__(self, name: str) -> Any:
        if name == "wrapped":  # a copy in the making
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.wrapped)


def _noted(batches: Iterator[Any], drawn: collections.deque[Any]) -> Iterator[Any]:
    for indices in batches:
        drawn.append(np.array(indices))  # a copy: some samplers reuse their list
        yield indices


class Feed:
    """Follows a torch, Accelerate or Paddle loader. Make it before the loader is iterated, and `close` it after."""

    def __init__(self, loader: Any) -> None:
        if type(loader).__module__.startswith("tqdm"):
            loader = loader.iterable
        self._loader = loader
        self._base = getattr(loader, "base_dataloader", loader)  # Accelerate wraps torch's
        self._slot = "sampler" if getattr(self._base, "batch_sampler", None) is None else "batch_sampler"
        sampler = getattr(self._base, self._slot, None)
        dataset = getattr(self._base, "dataset", None)
        self._chain = list(_chain(sampler))
        self._dispatched = type(loader).__name__ == "DataLoaderDispatcher"
        self._dealt = self._dispatched or type(dataset).__name__ == "IterableDatasetShard"
        self.is_stream = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
        self.workers: int = getattr(self._base, "num_workers", 0)
        self.batch: Any = None
        self._owns_tap = False
        self._tap: _Tap | None = None
        self._indices: Array | None = None
        self._taken = self._before = self._offset = 0
        if sampler is not None and not self.is_stream and not self._dealt:
            self._owns_tap = type(sampler) is not _Tap  # one loader may serve two sets
            self._tap = _Tap(sampler) if self._owns_tap else sampler
            self._install(self._tap)

    @property
    def gives_ids(self) -> bool:
        return self._tap is not None or self._dealt

    @property
    def may_repeat_unseen(self) -> bool:
        """Whether an example could come twice without its id coming twice."""
        by_workers = self.is_stream and self._dispatched and self.workers > 1 and not self._is_broadcast
        return not self.gives_ids or by_workers

    @property
    def shards_twice(self) -> bool:
        return sum(type(link).__name__ in _SHARDING for link in self._chain) > 1

    @property
    def draws_everything(self) -> bool:
        """Whether this rank draws the whole of its dataset, and not a share of it."""
        names = [type(link).__name__ for link in self._chain]
        return self._tap is not None and names[-1] in _IN_FULL and _SHARDING.isdisjoint(names)

    @property
    def length(self) -> int | None:
        """The number of items in this rank's dataset, if its indices are the ids."""
        return _length(getattr(self._base, "dataset", None)) if self._tap is not None else None

    @property
    def subset(self) -> list[Any] | None:
        """The distinct indices to which the caller has limited the sampler, or None."""
        if self.is_stream or not self._chain:
            return None
        indices = getattr(self._chain[-1], "indices", self._chain[-1])
        if type(indices) not in (list, tuple, range) and not has_rows(indices):
            return None
        indices = to_numpy(indices) if has_rows(indices) else indices
        if len(indices) and np.ndim(indices[0]):  # a list of batches
            indices = np.concatenate(indices)
        return list(np.unique(indices).tolist())

    @property
    def size(self) -> int | None:
        """The number of examples in the dataset, if that is known."""
        dataset = getattr(self._base, "dataset", None)
        if self._dealt and not self._dispatched:
            return _length(self._base.dataset.dataset)
        if self._items_are_batches or not self._chain:
            return None
        # A stream's length is often an estimate, so it is relied on only where nothing else would show a loss.
        if self.is_stream and not (self._drops_last or (self._dispatched and self.workers > 1)):
            return None
        return _length(dataset)

    @property
    def omission(self) -> str | None:
        """Why this loader leaves examples out and how to mend it, if its settings show that before it is read."""
        if any(getattr(link, "replacement", False) is True for link in self._chain):
            return "the sampler draws with replacement, so it leaves examples out; build the loader without it"
        drops_unseen = self.is_stream and self._drops_last and self.size is None
        drops = drops_unseen or any(map(_drops_a_batch, self._chain))
        return "drop_last=True leaves examples out; build the loader without it" if drops else None

    def next_batch(self, batch: Any) -> None:
        """Move on to the batch that the loader has just given."""
        self.batch, self._taken = batch, 0
        if self._tap is not None:
            self._indices = self._tap.drawn.popleft() if self._tap.drawn else None
            if self._offset and self._indices is not None:
                self._indices = np.asarray(self._indices + self._offset)

    def identify(self, count: int, partly: bool = False) -> Array | None:
        """The ids of the current batch's `count` examples, or `partly` of its next ones.

        There are fewer if the batch ends in filler, and None for a stream that nobody pads.
        """
        if self._dealt:
            return self._by_position(count)
        if self._tap is None:
            return None
        if self._indices is None or (not getattr(self._base, "in_order", True) and self.workers > 1):
            raise InputError("this loader's batches do not follow its sampler (is in_order=False?); pass ids= yourself")
        start, self._taken = self._taken, self._taken + count
        if self._indices.ndim == 0:  # the dataset's items are whole batches
            return (int(self._indices) << 32) + np.arange(start, self._taken)
        if self._taken > len(self._indices) or (count < len(self._indices) and not partly):
            raise InputError(
                f"the sampler drew {len(self._indices)} examples for this batch, but the outputs have {count} rows;"
                " keep one example a row on the first axis, or pass ids= yourself"
            )
        return self._indices[start : self._taken]

    def rewind(self) -> None:
        """The current batch is being run again."""
        self._taken = 0

    def restart(self, offset: int = 0) -> None:
        """Begin a new pass, in which `offset` is added to each index to make it an id."""
        self._before, self._offset = 0, offset

    def close(self) -> None:
        self.batch = None
        if self._tap is not None and self._owns_tap:
            self._install(self._tap.wrapped)

    @property
    def _drops_last(self) -> bool:
        return any(getattr(link, "drop_last", False) for link in (self._base, *self._chain))

    @property
    def _items_are_batches(self) -> bool:
        return self._slot == "sampler" and len(self._chain) == 1

    @property
    def _is_broadcast(self) -> bool:
        """Whether Accelerate sends every rank the same batch, as it does under tensor parallelism."""
        return bool(getattr(self._loader, "submesh_tp", None)) and not self._loader.split_batches

    def _install(self, sampler: Any) -> None:
        object.__setattr__(self._base, self._slot, sampler)  # torch's own __setattr__ refuses
        lasting = getattr(self._base, "_iterator", None)  # persistent workers hold on to their sampler
        for name in {"_index_sampler", "_batch_sampler"} & set(getattr(lasting, "__dict__", ())):
            setattr(lasting, name, sampler)

    def _by_position(self, count: int) -> Array:
        """Return the ids of examples that Accelerate deals in order, less the filler at the end of the last round."""
        dealer = self._loader.state if self._dispatched else self._loader.dataset
        rank, ranks = (0, 1) if self._is_broadcast else (dealer.process_index, dealer.num_processes)
        places: Array = rank * count + np.arange(count)
        real = self._dispatched_in_round(count, ranks) if self._dispatched else self._sharded_in_round(count, ranks)
        start, self._before = self._before, self._before + real
        return np.asarray(start + places[places < real])

    def _dispatched_in_round(self, count: int, ranks: int) -> int:
        if self._loader.end_of_dataloader:
            return int(min(self._loader.remainder, count * ranks))
        full = (self._base.batch_size or 0) // (ranks if self._loader.split_batches else 1)
        if ranks > 1 and count < full and self.workers > 1 and self.size is None:
            raise InputError(
                "a loader worker gave a short batch in mid-stream, of which Accelerate may drop examples; use at most"
                " one worker, or give the dataset a __len__"
            )
        return count * ranks

    def _sharded_in_round(self, count: int, ranks: int) -> int:
        size, remedy = self.size, "leave dispatch_batches on, or pass ids= yourself"
        if self._loader.dataset.drop_last:
            return count * ranks
        if self.workers > 1:
            raise InputError(f"Accelerate pads each worker's part of a stream apart; use at most one worker, {remedy}")
        if size is None:
            raise InputError(
                f"Accelerate pads a stream of unknown length without saying where; give the dataset a __len__, {remedy}"
            )
        if self._before >= size:
            raise InputError(f"this stream is longer than its __len__ of {size:,}; correct that, {remedy}")
        return min(count * ranks, size - self._before)


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError, RuntimeError):  # Paddle's streams raise the last
        return None


def _drops_a_batch(sampler: Any) -> bool:
    source, size = getattr(sampler, "sampler", None), getattr(sampler, "batch_size", None)
    return bool(getattr(sampler, "drop_last", False) and size and (_length(source) or 0) % size)


def _chain(sampler: Any) -> Iterator[Any]:
    """A sampler, the one that it wraps, and so on."""
    while sampler is not None:
        sampler = sampler.wrapped if type(sampler) is _Tap else sampler
        yield sampler
        inner = getattr(sampler, "batch_sampler", None)
        if type(sampler).__name__ == "DistributedSamplerWrapper":  # Lightning's, around a sampler of the user's
            inner = getattr(sampler.dataset, "_sampler", None)
        sampler = getattr(sampler, "sampler", None) if inner is None else inner

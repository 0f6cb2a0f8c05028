"""Example ids, overheard from a loader's sampler.

Reading the sampler a second time would be simpler, but a shuffling one would give another order. So a stand-in takes
its place while an evaluation runs, and notes each batch of indices as the loader draws it.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError

# Samplers that, over all ranks, visit every example. By name, so that no framework is imported.
_WHOLE = {"DistributedBatchSampler", "DistributedSampler", "SequenceSampler", "SequentialSampler", "ShardSampler"}
# Those that give a rank only its share. The last two are Accelerate's and Lightning's.
_SHARDING = {"DistributedSampler", "ShardSampler", "BatchSamplerShard", "DistributedSamplerWrapper"}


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
        self._loader = loader
        self._base = getattr(loader, "base_dataloader", loader)  # Accelerate wraps torch's
        self._slot = "sampler" if getattr(self._base, "batch_sampler", None) is None else "batch_sampler"
        sampler = getattr(self._base, self._slot, None)
        dataset = getattr(self._base, "dataset", None)
        self._chain = list(_chain(sampler))
        self._dispatched = type(loader).__name__ == "DataLoaderDispatcher"
        self._dealt = self._dispatched or type(dataset).__name__ == "IterableDatasetShard"
        streams = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
        self._owns_tap = False
        self._tap: _Tap | None = None
        self._indices: Array | None = None
        self._taken = self._before = 0
        if sampler is not None and not streams and not self._dealt:
            self._owns_tap = type(sampler) is not _Tap  # one loader may serve two sets
            self._tap = _Tap(sampler) if self._owns_tap else sampler
            self._install(self._tap)

    @property
    def drops_last(self) -> bool:
        return any(getattr(link, "drop_last", False) for link in self._chain)

    @property
    def shards_twice(self) -> bool:
        return sum(type(link).__name__ in _SHARDING for link in self._chain) > 1

    @property
    def size(self) -> int | None:
        """The number of examples in the dataset, if the sampler is known to visit them all."""
        whole = self._tap is not None and any(type(link).__name__ in _WHOLE for link in self._chain)
        items_are_batches = self._slot == "sampler" and len(self._chain) == 1
        return len(self._base.dataset) if whole and not items_are_batches else None

    def next_batch(self) -> None:
        """Move on to the batch that the loader has just given."""
        self._taken = 0
        if self._tap is not None:
            self._indices = self._tap.drawn.popleft() if self._tap.drawn else None

    def identify(self, count: int, partly: bool = False) -> Array | None:
        """The ids of the current batch's `count` examples, or `partly` of its next ones.

        There are fewer if the batch ends in filler, and None for a stream that nobody pads.
        """
        if self._dealt:
            return self._by_position(count)
        if self._tap is None:
            return None
        if self._indices is None or (not getattr(self._base, "in_order", True) and self._base.num_workers > 1):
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

    def restart(self) -> None:
        """A new pass begins."""
        self._before = 0

    def close(self) -> None:
        if self._tap is not None and self._owns_tap:
            self._install(self._tap.wrapped)

    def _install(self, sampler: Any) -> None:
        object.__setattr__(self._base, self._slot, sampler)  # torch's own __setattr__ refuses
        lasting = getattr(self._base, "_iterator", None)  # persistent workers hold on to their sampler
        for name in {"_index_sampler", "_batch_sampler"} & set(getattr(lasting, "__dict__", ())):
            setattr(lasting, name, sampler)

    def _by_position(self, count: int) -> Array:
        """Accelerate deals a stream in order, and fills the last round up with examples from its start."""
        loader = self._loader
        dealer = loader.state if self._dispatched else loader.dataset
        places: Array = dealer.process_index * count + np.arange(count)
        start, real = self._before, dealer.num_processes * count
        if self._dispatched and loader.end_of_dataloader:
            real = loader.remainder
        elif not self._dispatched and not dealer.drop_last:
            if not hasattr(dealer.dataset, "__len__"):
                raise InputError(
                    "Accelerate pads a stream of unknown length without saying where; give the dataset a __len__,"
                    " leave dispatch_batches on, or pass ids= yourself"
                )
            real = min(real, len(dealer.dataset) - start)
        self._before += real
        return np.asarray(start + places[places < real])


def _chain(sampler: Any) -> Iterator[Any]:
    """A sampler, the one that it wraps, and so on."""
    while sampler is not None:
        sampler = sampler.wrapped if type(sampler) is _Tap else sampler
        yield sampler
        inner = getattr(sampler, "batch_sampler", None)
        if type(sampler).__name__ == "DistributedSamplerWrapper":  # Lightning's, around a sampler of the user's
            inner = getattr(sampler.dataset, "_sampler", None)
        sampler = getattr(sampler, "sampler", None) if inner is None else inner

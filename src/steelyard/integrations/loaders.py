"""Inspecting a torch, Accelerate or Paddle loader, and recording the indices that its sampler draws.

Iterating the sampler a second time would be simpler, but a shuffling sampler would then give another order. So a proxy
takes the sampler's place during an evaluation, and records each batch of indices as the loader draws it.
"""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array, has_rows, to_numpy

# Samplers are known by name, so that no framework is imported. These give a rank only its share; the last two are
# Accelerate's and Lightning's.
_SHARDING = {"DistributedSampler", "ShardSampler", "BatchSamplerShard", "DistributedSamplerWrapper"}
_DRAWING_ALL = {"SequentialSampler", "SequenceSampler", "RandomSampler"}


class IndexRecorder:
    """A proxy for a sampler. `drawn` queues the batches of indices of its latest iteration."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        self.drawn: collections.deque[Array] = collections.deque()

    def __iter__(self) -> Iterator[Any]:
        self.drawn = collections.deque()  # an abandoned iterator keeps writing to the old queue
        return _recorded(iter(self.wrapped), self.drawn)

    def __len__(self) -> int:
        return len(self.wrapped)

    def __getattr__(self, name: str) -> Any:
        if name == "wrapped":  # `copy` and `pickle` look up attributes before this one is set
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.wrapped)


def _recorded(batches: Iterator[Any], drawn: collections.deque[Array]) -> Iterator[Any]:
    for indices in batches:
        drawn.append(np.array(indices))  # a copy, since some samplers reuse their list
        yield indices


@contextlib.contextmanager
def recording_indices(loader: Any) -> Iterator[IndexRecorder | None]:
    """Record the indices that a loader draws within this block. Yields None if the loader has no such indices.

    `Validation.begin` does this itself. An adapter needs it only if its trainer starts iterating a loader before that.
    """
    info = LoaderInfo(loader)
    sampler = getattr(info.base, info.sampler_attribute, None)
    if not info.has_indices:
        yield None
    elif type(sampler) is IndexRecorder:
        yield sampler
    else:
        recorder = IndexRecorder(sampler)
        _start_afresh(info.base)
        _set_sampler(info, recorder)
        try:
            yield recorder
        finally:
            _set_sampler(info, sampler)


def _start_afresh(loader: Any) -> None:
    """Have torchdata's `StatefulDataLoader` begin with its first batch, and draw it only when it is iterated.

    It starts to draw as soon as its state is read, which Accelerate does at once, and it goes on from a loaded state.
    """
    if getattr(loader, "_initial_iter_for_state_dict", False) or getattr(loader, "next_iter_state", None):
        loader.load_state_dict({})
        loader.next_iter_state = None


def _set_sampler(info: LoaderInfo, sampler: Any) -> None:
    """Replace a loader's sampler, for which neither torch nor Paddle has a public way."""
    object.__setattr__(info.base, info.sampler_attribute, sampler)  # torch's own __setattr__ refuses
    iterator = getattr(info.base, "_iterator", None)  # with persistent workers, it keeps the sampler that it began with
    for name in {"_index_sampler", "_batch_sampler"} & set(getattr(iterator, "__dict__", ())):
        setattr(iterator, name, sampler)


class LoaderInfo:
    """What a loader's settings say about the examples that it gives. Any iterable of batches counts as a loader.

    Attributes:
        loader: the loader, without a progress bar around it.
        base: the framework's own loader, where Accelerate has wrapped one.
        is_dispatched: whether Accelerate reads the batches on one rank and sends each rank a part.
        is_split_in_order: whether Accelerate gives the ranks consecutive parts, by dispatching or by cutting a stream.
        samplers: the loader's sampler, the one that it wraps, and so on.
        has_indices: whether this rank's sampler draws the index of each of its examples.
    """

    def __init__(self, loader: Any) -> None:
        self.loader = loader.iterable if type(loader).__module__.startswith("tqdm") else loader
        self.base = getattr(self.loader, "base_dataloader", self.loader)
        self.sampler_attribute = "sampler" if getattr(self.base, "batch_sampler", None) is None else "batch_sampler"
        self.workers: int = getattr(self.base, "num_workers", 0)
        self._dataset: Any = getattr(self.base, "dataset", None)
        self.samplers = list(_nested_samplers(getattr(self.base, self.sampler_attribute, None)))
        self.is_stream = any(kind.__name__ == "IterableDataset" for kind in type(self._dataset).__mro__)
        self.is_dispatched = type(self.loader).__name__ == "DataLoaderDispatcher"
        self.is_split_in_order = self.is_dispatched or type(self._dataset).__name__ == "IterableDatasetShard"
        self.has_indices = bool(self.samplers) and not self.is_stream and not self.is_split_in_order

    @property
    def gives_ids(self) -> bool:
        return self.has_indices or self.is_split_in_order

    @property
    def is_broadcast(self) -> bool:
        """Whether Accelerate sends every rank the same batch, as it does under tensor parallelism."""
        return bool(getattr(self.loader, "submesh_tp", None)) and not self.loader.split_batches

    @property
    def position(self) -> tuple[int, int]:
        """This rank, and the number of ranks among which Accelerate splits the batches in order."""
        state = self.loader.state if self.is_dispatched else self.loader.dataset
        return (0, 1) if self.is_broadcast else (state.process_index, state.num_processes)

    @property
    def may_repeat_unseen(self) -> bool:
        """Whether an example could come twice without its id coming twice."""
        by_workers = self.is_stream and self.is_dispatched and self.workers > 1 and not self.is_broadcast
        return not self.gives_ids or by_workers

    @property
    def shards_twice(self) -> bool:
        return sum(type(sampler).__name__ in _SHARDING for sampler in self.samplers) > 1

    @property
    def shards(self) -> int:
        """The number of ranks among which torch's, Accelerate's or Paddle's sampler shares the dataset out."""
        names = ("num_replicas", "num_processes", "nranks")
        return next((getattr(one, name) for one in self.samplers for name in names if hasattr(one, name)), 1)

    @property
    def pads_shards(self) -> bool:
        """Whether a `DistributedSampler`, or one like it, will repeat examples to make the ranks' shards equal."""
        padding = [sampler for sampler in self.samplers if hasattr(sampler, "total_size")]
        return any(sampler.total_size > (_length(getattr(sampler, "dataset", None)) or math.inf) for sampler in padding)

    @property
    def draws_everything(self) -> bool:
        """Whether this rank draws the whole of its dataset, and not a share of it."""
        names = [type(sampler).__name__ for sampler in self.samplers]
        return self.has_indices and names[-1] in _DRAWING_ALL and _SHARDING.isdisjoint(names)

    @property
    def length(self) -> int | None:
        """The number of items in this rank's dataset, if its indices are the ids."""
        return _length(self._dataset) if self.has_indices else None

    @property
    def subset(self) -> list[Any] | None:
        """The distinct indices to which the caller has limited the sampler, or None."""
        if self.is_stream or not self.samplers:
            return None
        indices = getattr(self.samplers[-1], "indices", self.samplers[-1])
        if type(indices) not in (list, tuple, range) and not has_rows(indices):
            return None
        indices = to_numpy(indices) if has_rows(indices) else indices
        if len(indices) and np.ndim(indices[0]):  # a list of batches
            indices = np.concatenate(indices)
        return list(np.unique(indices).tolist())

    @property
    def size(self) -> int | None:
        """The number of examples in the dataset, if that is known."""
        if self.is_split_in_order and not self.is_dispatched:
            return _length(self._dataset.dataset)
        items_are_batches = self.sampler_attribute == "sampler" and len(self.samplers) == 1
        if items_are_batches or not self.samplers:
            return None
        # A stream's length is often an estimate, so it is relied on only where nothing else would show a loss.
        if self.is_stream and not (self._drops_last or (self.is_dispatched and self.workers > 1)):
            return None
        return _length(self._dataset)

    @property
    def omission(self) -> str | None:
        """Why this loader leaves examples out and how to mend it, if its settings show that before it is read."""
        if any(getattr(sampler, "replacement", False) is True for sampler in self.samplers):
            return "the sampler draws with replacement, so it leaves examples out; build the loader without it"
        drops_unseen = self.is_stream and self._drops_last and self.size is None
        drops = drops_unseen or any(map(_drops_a_batch, self.samplers))
        return "drop_last=True leaves examples out; build the loader without it" if drops else None

    @property
    def _drops_last(self) -> bool:
        return any(getattr(part, "drop_last", False) for part in (self.base, *self.samplers))


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError, RuntimeError):  # Paddle's streams raise the last
        return None


def _drops_a_batch(sampler: Any) -> bool:
    source, size = getattr(sampler, "sampler", None), getattr(sampler, "batch_size", None)
    return bool(getattr(sampler, "drop_last", False) and size and (_length(source) or 0) % size)


def _nested_samplers(sampler: Any) -> Iterator[Any]:
    """Yield a sampler, the one that it wraps, and so on."""
    while sampler is not None:
        sampler = sampler.wrapped if type(sampler) is IndexRecorder else sampler
        yield sampler
        inner = getattr(sampler, "batch_sampler", None)
        if type(sampler).__name__ == "DistributedSamplerWrapper":  # Lightning's, which has no public name for it
            inner = getattr(sampler.dataset, "_sampler", None)
        sampler = getattr(sampler, "sampler", None) if inner is None else inner

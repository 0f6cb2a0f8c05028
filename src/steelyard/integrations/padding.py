"""The repeats with which a sampler makes the ranks' shares of an epoch equally long."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.integrations.loaders import LoaderInfo

# Samplers are known by package and name, so that no framework is imported.
_BATCHING = {"torch.BatchSampler", "torchdata.BatchSampler"}
_DISTRIBUTED = {
    "torch.DistributedSampler",
    "torchdata.StatefulDistributedSampler",
    "lightning.DistributedSamplerWrapper",
    "lightning_fabric.DistributedSamplerWrapper",
}


@dataclass(frozen=True)
class Padding:
    """The positions of the `repeats` among the `examples` that this rank gets in an epoch, `batch_size` at a time.

    `on_any_rank` says whether this rank or another has repeats, so that all ranks can refuse alike.
    """

    repeats: Sequence[int] = ()
    examples: int = 0
    batch_size: int = 0
    on_any_rank: bool = False

    def in_batch(self, before: int, count: int) -> list[int]:
        """Return which of a batch's `count` rows are repeats, given the number of rows `before` it in the epoch.

        If there are more rows than the loader has examples, they are something else, such as tokens, and all count.
        """
        if count > self.batch_size or before + count > self.examples:
            return []
        return [position - before for position in self.repeats if before <= position < before + count]


class DispatchedPadding:
    """The repeats at the end of the last batch that Accelerate dispatches, which is known only once it has been read.

    A loop that accumulates gradients may read ahead, so a batch that seems to be the last can be followed by another.
    """

    def __init__(self, loader: Any) -> None:
        active = loader.gradient_state.active_dataloader  # after a restart, this is a copy that skips batches
        is_copy = LoaderInfo(active).is_dispatched and active.dataset is loader.dataset
        self._loader = active if is_copy else loader

    @property
    def on_any_rank(self) -> bool:
        """Whether the last batch has been read, and has repeats on this rank or another."""
        return bool(self._loader.end_of_dataloader and self._loader.remainder % self._loader.state.num_processes)

    def in_batch(self, before: int, count: int) -> list[int]:
        """Return which of a batch's `count` rows are repeats, if it is the last."""
        real, state = self._loader.remainder, self._loader.state  # the real examples in all ranks' last batches
        if not self._loader.end_of_dataloader or count != math.ceil(real / state.num_processes):
            return []
        return [row for row in range(count) if state.process_index * count + row >= real]


def padding_of(loader: Any) -> Padding | DispatchedPadding:
    """Return the padding of the epoch that has begun, if the loader's samplers draw in a way that is known.

    A sampler with an `__iter__` of the user's own has none, since it may put its repeats anywhere or mean them.
    """
    info = LoaderInfo(loader)
    if info.is_dispatched:
        return DispatchedPadding(info.loader)
    outer: Any = info.samplers[0] if info.samplers else None
    inner: Any = info.samplers[1] if len(info.samplers) > 1 else None
    batching, drawing, size = _iterates_as(outer), _iterates_as(inner), getattr(outer, "batch_size", None)
    if not size:
        return Padding()
    if batching == "paddle.DistributedBatchSampler":
        return _of_paddle(outer)
    if batching in _BATCHING and drawing in _DISTRIBUTED:
        return _at_the_end(len(inner.dataset), _batched(outer), 1, inner.rank, inner.num_replicas, size)
    if batching in _BATCHING and drawing == "steelyard.ShardSampler":
        is_padded = inner.has_filler and _batched(outer) == len(inner)
        return Padding(np.flatnonzero(~inner.mask).tolist(), len(inner), size, is_padded)
    is_shard = batching == "accelerate.BatchSamplerShard" and drawing in _BATCHING
    if is_shard and outer.even_batches and isinstance(inner.sampler, Sized):
        ranks = outer.num_processes
        size = size // ranks if outer.split_batches else size
        return _at_the_end(len(inner.sampler), len(outer) * size, size, outer.process_index, ranks, size)
    return Padding()


def _iterates_as(sampler: Any) -> str:
    """Return the package and the name of the class from which a sampler has its `__iter__`."""
    owner = next((kind for kind in type(sampler).__mro__ if "__iter__" in vars(kind)), object)
    return f"{owner.__module__.partition('.')[0]}.{owner.__name__}"


def _batched(batch_sampler: Any) -> int:
    """Return how many of its sampler's indices a batch sampler passes on, which is fewer with `drop_last`."""
    return int(min(len(batch_sampler) * batch_sampler.batch_size, len(batch_sampler.sampler)))


def _at_the_end(drawn: int, examples: int, turn: int, rank: int, ranks: int, batch_size: int) -> Padding:
    """Return the padding that follows `drawn` indices, of which the ranks take `turn` at a time in rank order."""
    rounds, rest = divmod(drawn, turn * ranks)
    real = rounds * turn + min(max(rest - rank * turn, 0), turn)
    return Padding(range(real, examples), examples, batch_size, examples * ranks > drawn)


def _of_paddle(sampler: Any) -> Padding:
    """Return the padding of Paddle's sampler, which shuffles its repeats among the other indices.

    A copy draws the same epoch from a dataset that is just long enough to need no padding. The indices that the real
    dataset lacks then stand where the repeats do.
    """
    length = len(sampler.dataset)
    if sampler.total_size == length:
        return Padding()
    unpadded = copy.copy(sampler)
    unpadded.dataset = range(sampler.total_size)
    unpadded.epoch = max(sampler.epoch - 1, 0)  # the seed, which the sampler advanced when this epoch began
    drawn = itertools.chain.from_iterable(unpadded)
    repeats = [position for position, index in enumerate(drawn) if index >= length]
    return Padding(repeats, sampler.num_samples, sampler.batch_size, on_any_rank=True)


def spans_without(repeats: list[int], count: int) -> list[tuple[int, int]]:
    """Return the start and stop of each stretch of `count` rows that lies between these rows.

    >>> spans_without([0, 3], 6)
    [(1, 3), (4, 6)]
    """
    return [(after + 1, stop) for after, stop in itertools.pairwise([-1, *repeats, count]) if after + 1 < stop]

"""The repeats with which a sampler makes the ranks' shares of an epoch equally long."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

from steelyard.integrations.loaders import LoaderInfo


@dataclass(frozen=True)
class Padding:
    """The last `repeats` of the `examples` that a loader gives this rank in an epoch, in batches of `batch_size`."""

    repeats: int = 0
    examples: int = 0
    batch_size: int = 0

    @classmethod
    def of(cls, loader: Any) -> Padding:
        """Return the padding of torch's, Lightning's, Accelerate's or Paddle's own sampler, and none for any other.

        A subclass is another sampler, since it may put its repeats anywhere.
        """
        samplers = LoaderInfo(loader).samplers
        outer: Any = samplers[0] if samplers else None
        inner: Any = samplers[1] if len(samplers) > 1 else None
        kinds, size = (type(outer).__name__, type(inner).__name__), getattr(outer, "batch_size", None)
        if not size:
            return cls()
        if kinds[0] == "DistributedBatchSampler" and not outer.shuffle:  # Paddle's shuffles its repeats among the rest
            last = outer.num_samples % size or size
            return cls._in_turns(len(outer.dataset), outer.num_samples, last, outer.local_rank, outer.nranks, size)
        if kinds[0] == "BatchSampler" and kinds[1] in ("DistributedSampler", "DistributedSamplerWrapper"):
            return cls._in_turns(len(inner.dataset), inner.num_samples, 1, inner.rank, inner.num_replicas, size)
        if kinds == ("BatchSamplerShard", "BatchSampler") and outer.even_batches and isinstance(inner.sampler, Sized):
            ranks = outer.num_processes
            size = size // ranks if outer.split_batches else size
            return cls._in_turns(len(inner.sampler), len(outer) * size, size, outer.process_index, ranks, size)
        return cls()

    @classmethod
    def _in_turns(cls, drawn: int, examples: int, last: int, rank: int, ranks: int, batch_size: int) -> Padding:
        """Return the padding after `drawn` indices, if the ranks take their `last` examples each in rank order."""
        of_later_ranks = (ranks - 1 - rank) * last
        return cls(min(max(examples * ranks - drawn - of_later_ranks, 0), last), examples, batch_size)

    def in_batch(self, before: int, count: int) -> int:
        """Return how many of a batch's `count` rows are repeats, given the number of rows `before` it in the epoch.

        If there are more rows than the loader has examples, they are something else, such as tokens, and all count.
        """
        after = self.examples - before - count  # a packed batch comes one example at a time
        return min(max(self.repeats - after, 0), count) if after >= 0 and count <= self.batch_size else 0

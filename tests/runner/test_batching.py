import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steelyard.distributed.pool import assign
from steelyard.runner.batching import make_batches

LENGTHS = st.lists(st.integers(1, 90), min_size=1, max_size=200).map(np.array)


@given(LENGTHS, st.integers(1, 300), st.booleans())
def test_every_sequence_is_in_one_batch_within_the_budget(lengths, budget, padding):
    batches = make_batches(lengths, 0 * lengths if padding else lengths, budget)
    members = [batches[number] for number in range(len(batches))]
    assert sorted(np.concatenate(members)) == list(range(len(lengths)))
    for rows, cost in zip(members, batches.costs, strict=True):
        width = lengths[rows].max()
        assert cost == len(rows) * width
        assert len(rows) == 1 or len(rows) * width <= budget
        assert lengths[rows].min() >= (0.75 * width if padding else width)


@given(LENGTHS, st.integers(1, 9))
def test_batches_are_assigned_whole_and_evenly_by_cost(lengths, workers):
    costs = make_batches(lengths, 0 * lengths, 64).costs
    shares = assign(dict(enumerate(costs)), workers)
    assert sorted(number for share in shares for number in share) == list(range(len(costs)))
    loads = [costs[share].sum() for share in shares]
    assert max(loads) - min(loads) <= costs.max()


@given(LENGTHS)
def test_no_batch_mixes_buckets(lengths):
    buckets = np.arange(len(lengths)) % 3
    batches = make_batches(lengths, buckets, 200)
    assert all(len(set(buckets[batches[number]])) == 1 for number in range(len(batches)))

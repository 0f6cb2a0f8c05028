import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steelyard.runner.batching import deal, make_batches

LENGTHS = st.lists(st.integers(1, 90), min_size=1, max_size=200).map(np.array)


@given(LENGTHS, st.integers(1, 300), st.booleans())
def test_every_sequence_is_in_one_batch_within_the_budget(lengths, budget, padding):
    batches = make_batches(lengths, budget, padding=padding)
    members = [batches[number] for number in range(len(batches))]
    assert sorted(np.concatenate(members)) == list(range(len(lengths)))
    for rows, width in zip(members, batches.widths, strict=True):
        assert width == lengths[rows].max()
        assert len(rows) == 1 or len(rows) * width <= budget
        assert lengths[rows].min() >= (0.75 * width if padding else width)


@given(LENGTHS, st.integers(1, 9))
def test_batches_are_dealt_whole_and_evenly_by_cost(lengths, hands):
    costs = make_batches(lengths, 64).costs
    shares = deal(costs, range(len(costs)), hands)
    assert sorted(number for share in shares for number in share) == list(range(len(costs)))
    loads = [costs[share].sum() for share in shares]
    assert max(loads) - min(loads) <= costs.max()

import pytest
from torch.utils.data import DataLoader

import steelyard as sy


@pytest.mark.parametrize("even", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3, 8])
@pytest.mark.parametrize("total", [0, 1, 5, 12, 13])
def test_every_example_comes_once_with_its_id(total, size, even):
    dataset = [10 * index for index in range(total)]
    seen, shapes = [], set()
    for rank in range(size):
        sampler = sy.ShardSampler(dataset, even=even, rank=rank, size=size)
        batches = list(sampler.batches(DataLoader(dataset, batch_size=2, sampler=sampler)))
        for batch, ids, mask in batches:
            assert batch.tolist() == (10 * ids).tolist()
            seen += ids[mask].tolist()
        assert list(sampler) == sampler.ids.tolist()
        assert even or sampler.mask.all()
        shapes.add(tuple(len(batch) for batch, _, _ in batches))
    assert sorted(seen) == list(range(total))
    assert not even or len(shapes) == 1


def test_ids_keep_step_with_workers_that_read_ahead():
    dataset = list(range(100, 141))
    sampler = sy.ShardSampler(dataset, rank=1, size=2)
    loader = DataLoader(dataset, batch_size=3, sampler=sampler, num_workers=2, persistent_workers=True)
    for _ in range(2):
        assert [(batch - 100).tolist() == ids.tolist() for batch, ids, _ in sampler.batches(loader)] == [True] * 7


def test_a_loader_whose_batches_would_not_match_the_ids_is_refused():
    dataset = list(range(5))
    sampler = sy.ShardSampler(dataset)
    for loader, words in [
        (DataLoader(dataset, shuffle=True), "another sampler"),
        (DataLoader(dataset, sampler=sampler, batch_size=2, drop_last=True), "drop_last"),
        (DataLoader(dataset, sampler=sampler, in_order=False), "in_order"),
        ([[0, 1], [2, 3], [4]], "batch size"),
    ]:
        with pytest.raises(sy.InputError, match=words):
            list(sampler.batches(loader))
    for loader in ([[0, 1]], [[0, 1]] * 4):
        with pytest.raises(sy.InputError, match="the 3 batches of 2"):
            list(sampler.batches(loader, batch_size=2))


@pytest.mark.parametrize(
    ("dataset", "options"), [(iter([]), {}), (-1, {}), (5, {"rank": 1}), (5, {"rank": 2, "size": 2})]
)
def test_bad_arguments_are_refused(dataset, options):
    with pytest.raises(sy.InputError, match="ShardSampler"):
        sy.ShardSampler(dataset, **options)

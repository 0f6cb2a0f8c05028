import torch
from torch.utils.data import DataLoader, DistributedSampler

import steelyard as sy
from steelyard.integrations import Validation
from tests.integrations import course
from tests.ranks import attempt


def fit(folder, stopper, epochs, resume):
    table, train, sets = course.torch_parts()
    train, *loaders = (DataLoader(d, course.BATCH, sampler=DistributedSampler(d)) for d in (train, *sets.values()))
    logged = {}
    validation = Validation(course.METRICS, stopper=stopper, log=lambda values, step: logged.update(values))
    epoch = steps = 0
    if resume:
        weights, state, epoch, steps = torch.load(folder.with_suffix(".pt"))
        table.load_state_dict(weights)
        validation.load_state_dict(state)
    model = torch.nn.parallel.DistributedDataParallel(table)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    while epoch < epochs and not validation.stopped:
        for x, y in train:
            loss = torch.nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
            if validation.after_batch(loss, epoch=epoch, batch=steps).stop:
                break
        epoch += 1
        validation.after_epoch(epoch=epoch, batch=steps)
        with torch.no_grad():
            named = dict(zip(sets, loaders, strict=True))
            validation.run(named, lambda b: {"logits": table(b[0]), "target": b[1]}, epoch=epoch, batch=steps)
        if torch.distributed.get_rank() == 0:
            torch.save([table.state_dict(), validation.state_dict(), epoch, steps], folder.with_suffix(".pt"))
        torch.distributed.barrier()
    return validation, steps, table.weight, logged


def extras(folder):
    """One rank's error reaches the other; then uneven shards are scored."""
    table, _, sets = course.torch_parts()
    loaders = {name: DataLoader(data, course.BATCH, sampler=sy.ShardSampler(data)) for name, data in sets.items()}
    validation, rank = Validation(course.METRICS, timeout=60), torch.distributed.get_rank()
    failed = attempt(validation.run, loaders, lambda b: {"logits": table(b[0]), "target": b[1 + rank]})
    assert failed["error"] == ["RankError", "IndexError"][rank]
    assert "IndexError" in failed["trace"]
    torch.distributed.barrier()
    return [validation.score(loaders, lambda b: {"logits": table(b[0]), "target": b[1]})]

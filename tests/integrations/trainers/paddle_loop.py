import paddle

from steelyard.integrations import Validation
from tests.integrations import course
from tests.integrations.trainers.paddle_model import parts


def loader(data):
    return paddle.io.DataLoader(data, batch_sampler=paddle.io.DistributedBatchSampler(data, course.BATCH))


def fit(folder, stopper, epochs, resume):
    table, optimizer, train, sets = parts()
    loaders, logged = {name: loader(data) for name, data in sets.items()}, {}
    validation = Validation(course.METRICS, stopper=stopper, log=lambda values, step: logged.update(values))
    epoch = steps = 0
    if resume:
        saved = paddle.load(f"{folder}.pd")
        table.set_state_dict(saved["weights"])
        validation.load_state_dict(saved["validation"])
        epoch, steps = saved["progress"]
    model = paddle.DataParallel(table)
    while epoch < epochs and not validation.stopped:
        for x, y in loader(train):
            loss = paddle.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            steps += 1
            if validation.after_batch(loss, epoch=epoch, batch=steps).stop:
                break
        epoch += 1
        validation.after_epoch(epoch=epoch, batch=steps)
        with paddle.no_grad():
            validation.run(loaders, lambda b: {"logits": table(b[0]), "target": b[1][:, 0]}, epoch=epoch, batch=steps)
        if paddle.distributed.get_rank() == 0:
            saved = {"weights": table.state_dict(), "validation": validation.state_dict(), "progress": [epoch, steps]}
            paddle.save(saved, f"{folder}.pd")
        paddle.distributed.barrier()
    return validation, steps, table.weight.numpy(), logged

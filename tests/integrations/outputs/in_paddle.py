import numpy as np
import paddle

from steelyard.integrations import Validation
from steelyard.integrations.paddle import attach
from tests.integrations.outputs.jobs import BATCH


class Data(paddle.io.Dataset):
    def __init__(self, examples):
        self.examples = examples

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        return self.examples[index]


class Network(paddle.nn.Layer):
    """It looks up each example's outputs by its index."""

    def __init__(self, outputs):
        super().__init__()
        self.weight, self.outputs = self.create_parameter([1]), outputs

    def forward(self, rows):
        return rows * self.weight if self.training else {key: table[rows] for key, table in self.outputs.items()}


def loader(examples, collate=None):
    data = Data(examples)
    return paddle.io.DataLoader(data, batch_sampler=paddle.io.DistributedBatchSampler(data, BATCH), collate_fn=collate)


def score(job):
    if job.listed:  # `paddle.Model` flattens a batch's lists, so these need a loop of one's own
        validation = Validation(job.metrics, timeout=60)
        return validation.score(loader(job.examples, job.collate), lambda batch: job.fields(*batch))["val"]
    outputs, targets = job.collate(job.examples, paddle.to_tensor)
    model = paddle.Model(Network(outputs))
    model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), paddle.nn.MSELoss())

    def fields(outputs, labels):
        return job.fields(outputs, dict(zip(targets, labels, strict=True)))

    validation = attach(model, job.metrics, fields=fields, timeout=60)
    rows = [(np.int64(at), *own.values()) for at, (_, own) in enumerate(job.examples)]
    model.fit(paddle.io.TensorDataset([paddle.ones([2, 1])] * 2), loader(rows), verbose=0)
    return validation.reports["val"]

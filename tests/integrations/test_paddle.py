"""paddle.Model's own callbacks and losses, in one process."""

import numpy as np
import pytest

import steelyard as sy
from tests.integrations import course

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("kind", ["EarlyStopping", "ReduceLROnPlateau"])
def test_a_callback_that_seeks_the_worst_is_refused_before_training(kind):
    import paddle

    from steelyard.integrations.paddle import attach
    from tests.integrations.trainers.paddle_model import parts

    table, optimizer, train, sets = parts()
    model = paddle.Model(table)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss())
    validation, callback = attach(model, course.METRICS), getattr(paddle.callbacks, kind)
    with pytest.raises(sy.InputError, match="pass mode='max'"):
        model.fit(train, sets, 41, callbacks=callback("dev/f1_macro"), verbose=0)
    with pytest.raises(sy.InputError, match="'loss', which no evaluation gives"):
        model.fit(train, sets, 41, callbacks=callback(), verbose=0)
    assert (table.weight.numpy() == course.START).all()
    callbacks = [callback("dev/f1_macro", mode="max"), callback("dev/accuracy"), callback("dev/cross_entropy")]
    model.fit(train, sets, 41, callbacks=callbacks, verbose=0)
    assert validation.reports["dev"].examples == 41


def test_a_softmax_head_is_read_as_probabilities():
    import paddle

    from steelyard.integrations.paddle import attach
    from tests.integrations.trainers.paddle_model import parts

    table, optimizer, train, _ = parts()
    model = paddle.Model(paddle.nn.Sequential(table, paddle.nn.Softmax()))
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(use_softmax=False))
    validation = attach(model, ["cross_entropy"])
    model.fit(train, train, 8, verbose=0)
    expected = paddle.nn.functional.cross_entropy(table.weight, paddle.to_tensor(course.TRAIN)).item()
    assert validation.reports["val"]["cross_entropy"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("head", "loss", "metric"),
    [
        ("Sigmoid", "BCELoss", "cross_entropy"),
        ("Identity", "BCEWithLogitsLoss", "cross_entropy"),
        ("Identity", "MSELoss", "mse"),
    ],
)
def test_outputs_are_read_as_the_loss_reads_them(head, loss, metric):
    import paddle

    from steelyard.integrations.paddle import attach
    from tests.integrations.trainers.paddle_model import Data, parts

    class Rows(Data):
        def __getitem__(self, index):
            return np.int64(index), self.labels[index]

    table, optimizer, _, _ = parts()
    network, loss = paddle.nn.Sequential(table, getattr(paddle.nn, head)()), getattr(paddle.nn, loss)()
    data = Rows(np.eye(3, dtype=np.float32)[course.TRAIN])
    model = paddle.Model(network)
    model.prepare(optimizer, loss)
    validation = attach(model, [metric])
    model.fit(data, data, 8, verbose=0)
    expected = loss(network(paddle.arange(41)), paddle.to_tensor(data.labels)).item()
    assert validation.reports["val"][metric] == pytest.approx(expected, rel=1e-5)


def test_several_outputs_are_refused_with_their_shapes_and_the_function_to_write():
    import paddle

    from steelyard.integrations.paddle import attach
    from tests.integrations.trainers.paddle_model import parts

    table, optimizer, train, _ = parts()
    table.register_forward_post_hook(lambda layer, inputs, logits: [logits.sum(), logits])
    model = paddle.Model(table)
    model.prepare(optimizer, lambda total, logits, labels: paddle.nn.functional.cross_entropy(logits, labels))
    attach(model, ["accuracy"])
    function = r'fields=lambda outputs, labels: {"logits": outputs\[1\], "target": labels\[0\]}'
    with pytest.raises(sy.InputError, match=rf"outputs\[1\] \(8, \d\).*{function}"):
        model.fit(train, train, 8, verbose=0)


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_ranks_shares_without_padding_are_the_dataset_in_every_epoch(shuffle):
    import types

    import paddle

    from steelyard.integrations import Validation

    validation = Validation(["accuracy"], train_metrics=["sum"])
    for examples, ranks, size in [(41, 2, 4), (40, 2, 4), (10, 3, 2), (2, 5, 3), (17, 8, 3)]:
        samplers = [paddle.io.DistributedBatchSampler(range(examples), size, ranks, at, shuffle) for at in range(ranks)]
        for _ in range(3):
            reports = []
            for sampler in samplers:
                loader = types.SimpleNamespace(batch_sampler=sampler)
                for indices in sampler:
                    validation.add_train_batch({"values": 2.0 ** np.array(indices)}, loader)
                validation.after_epoch()
                reports += filter(None, [validation.pop_train_report()])
            assert sum(report["sum"] for report in reports) == 2**examples - 1


def test_fit_leaves_out_the_padding_of_its_own_shuffled_sampler(monkeypatch):
    import functools

    import paddle

    from steelyard.integrations.paddle import attach
    from tests.integrations.trainers.paddle_model import parts

    sampler, sums = paddle.io.DistributedBatchSampler, []
    for rank in range(3):
        monkeypatch.setattr(paddle.io, "DistributedBatchSampler", functools.partial(sampler, num_replicas=3, rank=rank))
        table, _, train, _ = parts()
        model = paddle.Model(table)
        model.prepare(paddle.optimizer.SGD(0.0, table.parameters()), paddle.nn.CrossEntropyLoss())
        attach(
            model,
            ["accuracy"],
            train_metrics=["sum"],
            fields=lambda outputs, labels: {"values": outputs[:, 0]},
            log=lambda values, step: sums.append(values["train/sum"]),
        )
        model.fit(train, batch_size=4, epochs=3, verbose=0)
    assert np.reshape(sums, (3, 3)).sum(axis=0) == pytest.approx([course.START[:, 0].sum(dtype=float)] * 3)

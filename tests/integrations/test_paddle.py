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

import torch

# torchvision's compiled operators do not load beside this torch, and importing it needs their schemas.
LIBRARY = torch.library.Library("torchvision", "FRAGMENT")
for name in ("nms", "qnms"):
    LIBRARY.define(f"{name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

from composer import Callback, Evaluator, Time, Trainer  # noqa: E402
from composer.callbacks import EarlyStopper  # noqa: E402
from composer.loggers import InMemoryLogger  # noqa: E402
from composer.models import ComposerClassifier  # noqa: E402
from torch.utils.data import DataLoader, DistributedSampler, Subset  # noqa: E402

import steelyard as sy  # noqa: E402
from steelyard.integrations import Heads  # noqa: E402
from steelyard.integrations.composer import Steelyard  # noqa: E402
from tests.integrations import course  # noqa: E402
from tests.integrations.training_course import SAVED_STEP, at_the_start  # noqa: E402
from tests.ranks import attempt  # noqa: E402


def build(*callbacks, batch_size=course.BATCH, examples=41, optimizer=torch.optim.SGD, **options):
    table, data, sets = course.torch_parts()

    def loader(own, size=course.BATCH):
        return DataLoader(own, size, sampler=DistributedSampler(own))

    trainer = Trainer(
        model=ComposerClassifier(table, num_classes=3),
        train_dataloader=loader(Subset(data, range(examples)), batch_size),
        eval_dataloader=[
            Evaluator(label=name, dataloader=loader(own), device_eval_microbatch_size=3) for name, own in sets.items()
        ],
        optimizers=optimizer(table.parameters(), 1.0),
        callbacks=list(callbacks),
        progress_bar=False,
        run_name="course",
        **options,
    )
    return trainer, table


def fit(folder, stopper, epochs, resume):
    callback, logger = Steelyard(course.METRICS, stopper=stopper), InMemoryLogger()
    saving = {
        "save_folder": str(folder),
        "save_overwrite": True,
        "load_path": (resume and f"{folder}/latest-rank0.pt") or None,
    }
    trainer, table = build(callback, max_duration=f"{epochs}ep", loggers=[logger], **saving)
    trainer.fit()
    trainer.close()
    logged = {key.removeprefix("metrics/"): v for key, v in logger.most_recent_values.items() if isinstance(v, float)}
    return callback.validation, trainer.state.timestamp.batch, table.weight, logged


class StateOfOneRank(Callback):
    """Asks only the first rank for its state in mid-epoch, which must not wait for the others."""

    def batch_checkpoint(self, state, logger):
        if torch.distributed.get_rank() == 0:
            assert "Steelyard" in state.state_dict()["callbacks"]


class OutOfMemory(Callback):
    """Fails in the second microbatch of one batch, so that Composer halves the microbatches."""

    def __init__(self, batch):
        self.batch, self.microbatches = batch, 0

    def fit_start(self, state, logger):
        state.auto_microbatching = True  # the Trainer's constructor allows it only on a GPU

    def before_forward(self, state, logger):
        if state.timestamp.batch == self.batch:
            self.microbatches += 1
            if self.microbatches == 2:
                raise torch.OutOfMemoryError("CUDA out of memory.")


def train(folder, options, resume):
    """The fifth batch of the resumed leg starts over in smaller microbatches, as it does when memory runs out."""
    callback, logger = Steelyard(course.METRICS, **options), InMemoryLogger()
    saving = {"save_folder": str(folder), "save_interval": f"{SAVED_STEP}ba", "save_overwrite": True}
    saved = f"{folder}/ep0-ba{SAVED_STEP}-rank0.pt" if resume else None
    trainer, _ = build(
        callback,
        StateOfOneRank(),
        *([OutOfMemory(batch=4)] if resume else []),
        max_duration="1ep",
        loggers=[logger],
        device_train_microbatch_size=3,
        load_path=saved,
        **saving,
    )
    trainer.fit()
    assert trainer.state.device_train_microbatch_size == (1 if resume else 3)
    trainer.close()
    logged = {key.removeprefix("metrics/"): v for key, v in logger.most_recent_values.items() if isinstance(v, float)}
    return callback.validation, logged


class TwoPasses(torch.optim.SGD):
    """Runs each batch again after its step, as sharpness-aware minimisation does before it."""

    _step_supports_amp_closure = True

    def step(self, closure):
        super().step(closure)
        closure()


def a_batch_that_is_run_again_counts_once():
    """Microbatches of five become two, so the third of the new ones straddles the end of what had been scored."""

    def fields(outputs, batch):
        return {"first": outputs[:, 0], "mean": {"mean": outputs[:, 0].mean(), "count": len(outputs)}}

    for optimizer, failing, size in ((torch.optim.SGD, [OutOfMemory(batch=1)], 2), (TwoPasses, [], 5)):
        callback = Steelyard(course.METRICS, train_metrics=Heads(losses=["first", "mean"]), train_fields=fields)
        options = {"max_duration": "1ep", "device_train_microbatch_size": 5, "optimizer": optimizer}
        trainer, _ = build(callback, *failing, batch_size=10, examples=40, **options)
        trainer.fit()
        assert trainer.state.device_train_microbatch_size == size
        trainer.close()
        report, expected = callback.validation.reports["train"], course.START[:40, 0].mean()
        assert report.examples == 40
        assert all(abs(value - expected) < 1e-7 for value in report.values()), (dict(report), expected)


def a_checkpoint_that_a_callback_saves_holds_all_ranks_batches(folder):
    """No event announces it, and the first rank's state is the only one that is saved."""

    class Save(Callback):
        def after_dataloader(self, state, logger):
            if state.timestamp.batch == SAVED_STEP:
                trainer.save_checkpoint(f"{folder}/by-callback.pt")

    trainer, _ = build(Steelyard(course.METRICS, train_metrics=course.METRICS), Save(), max_duration="1ep")
    trainer.fit()
    trainer.close()
    callback = Steelyard(course.METRICS, train_metrics=course.METRICS)
    trainer, _ = build(callback, max_duration="1ep", load_path=f"{folder}/by-callback.pt")
    trainer.fit()
    trainer.close()
    assert callback.validation.reports["train"] == at_the_start()


def refuses_a_stopper_that_seeks_the_worst():
    trainer, _ = build(Steelyard(course.METRICS), EarlyStopper("CrossEntropy", "dev"), max_duration="1ep")
    assert "pass comp='less'" in attempt(trainer.fit)["message"]
    assert trainer.state.timestamp.batch == 0
    trainer.close()
    trainer, _ = build(Steelyard(course.METRICS), EarlyStopper("CrossEntropy", "dev", "less"), max_duration="1ep")
    trainer.fit()
    assert trainer.state.timestamp.epoch == 1


def extras(folder):
    """A standalone evaluation; and a stop on one of the model's own metrics, with Composer's `Time` as the patience."""
    stopper = sy.EarlyStopper("MulticlassAccuracy", "dev", min_delta=1, patience=Time.from_epoch(1))
    callback = Steelyard(course.METRICS, stopper=stopper)
    trainer, _ = build(callback, max_duration="9ep")
    trainer.eval()
    found = [dict(callback.validation.reports)]
    trainer.fit()
    assert trainer.state.timestamp.epoch == 3
    trainer.close()
    refuses_a_stopper_that_seeks_the_worst()
    a_checkpoint_that_a_callback_saves_holds_all_ranks_batches(folder)
    a_batch_that_is_run_again_counts_once()
    return found

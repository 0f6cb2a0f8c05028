import torch

# torchvision's compiled operators do not load beside this torch, and importing it needs their schemas.
LIBRARY = torch.library.Library("torchvision", "FRAGMENT")
for name in ("nms", "qnms"):
    LIBRARY.define(f"{name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

from composer import Callback, Evaluator, Time, Trainer  # noqa: E402
from composer.callbacks import EarlyStopper  # noqa: E402
from composer.loggers import InMemoryLogger  # noqa: E402
from composer.models import ComposerClassifier  # noqa: E402
from torch.utils.data import DataLoader, DistributedSampler  # noqa: E402

import steelyard as sy  # noqa: E402
from steelyard.integrations.composer import Steelyard  # noqa: E402
from tests.integrations import course  # noqa: E402
from tests.integrations.training_course import SAVED_STEP  # noqa: E402
from tests.ranks import attempt  # noqa: E402


def build(*callbacks, **options):
    table, data, sets = course.torch_parts()

    def loader(own):
        return DataLoader(own, course.BATCH, sampler=DistributedSampler(own))

    trainer = Trainer(
        model=ComposerClassifier(table, num_classes=3),
        train_dataloader=loader(data),
        eval_dataloader=[
            Evaluator(label=name, dataloader=loader(own), device_eval_microbatch_size=3) for name, own in sets.items()
        ],
        optimizers=torch.optim.SGD(table.parameters(), 1.0),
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


def train(folder, options, resume):
    """The fifth batch of the resumed leg starts over in smaller microbatches, as it does when memory runs out."""
    callback, logger = Steelyard(course.METRICS, **options), InMemoryLogger()
    saving = {"save_folder": str(folder), "save_interval": f"{SAVED_STEP}ba", "save_overwrite": True}
    saved = f"{folder}/ep0-ba{SAVED_STEP}-rank0.pt" if resume else None
    trainer, _ = build(
        callback,
        StateOfOneRank(),
        max_duration="1ep",
        loggers=[logger],
        device_train_microbatch_size=3,
        load_path=saved,
        **saving,
    )
    if resume:
        run_microbatches = trainer._train_microbatches

        def twice_at_step_5(microbatches, *args, **kwargs):
            state = trainer.state
            if state.timestamp.batch == 4:
                whole, losses = state.batch, {"loss/train/total": torch.zeros(1)}
                run_microbatches(microbatches[:1], losses)
                state.device_train_microbatch_size, microbatches = (
                    2,
                    list(zip(*(x.split(2) for x in whole), strict=True)),
                )
            return run_microbatches(microbatches, *args, **kwargs)

        trainer._train_microbatches = twice_at_step_5
    trainer.fit()
    trainer.close()
    logged = {key.removeprefix("metrics/"): v for key, v in logger.most_recent_values.items() if isinstance(v, float)}
    return callback.validation, logged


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
    return found

import lightning
from torch import distributed

from steelyard.integrations.lightning import Steelyard
from tests.integrations.outputs.in_loop import loader

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Module(lightning.LightningModule):
    def __init__(self, job):
        super().__init__()
        self.job = job

    def validation_step(self, batch, index):
        return self.job.fields(*batch)


def score(job):
    callback = Steelyard(job.metrics, timeout=60)
    ranks = distributed.get_world_size() if distributed.is_initialized() else 1
    trainer = lightning.Trainer(accelerator="cpu", devices=ranks, callbacks=[callback], **QUIET)
    [logged] = trainer.validate(Module(job), loader(job), verbose=False)
    report = callback.validation.reports["val"]
    assert list(logged) == [f"val/{name}" for name in report]
    return report

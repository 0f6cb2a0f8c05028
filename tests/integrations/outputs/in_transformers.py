import tempfile

import torch
import transformers

from steelyard.integrations.transformers import attach
from tests.integrations.outputs.jobs import BATCH


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.loss = torch.nn.Parameter(torch.zeros(()))

    def forward(self, outputs, labels):
        return {"loss": self.loss, "logits": outputs}


def score(job):
    def collate(examples):
        return dict(zip(("outputs", "labels"), job.collate(examples, torch.tensor), strict=True))

    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, per_device_eval_batch_size=BATCH, use_cpu=True, report_to=[], disable_tqdm=True
        )
        trainer = transformers.Trainer(Model(), settings, collate, eval_dataset=job.examples)
        validation = attach(trainer, job.metrics, fields=job.fields, timeout=60)
        logged = trainer.evaluate()
    report = validation.reports["eval"]
    assert {f"eval_{name}" for name in report} <= logged.keys()
    return report

import torch

from tests.integrations.trainers.composer_trainer import Evaluator, Steelyard, Trainer  # it lets Composer be imported

# isort: split
import transformers
from composer import DataSpec
from composer.models import ComposerModel, HuggingFaceModel
from torch.utils.data import DataLoader, DistributedSampler

from steelyard.arrays.examples import slice_examples
from tests.integrations.outputs.in_loop import sharded
from tests.integrations.outputs.jobs import JOBS
from tests.integrations.outputs.running import outcome


class Model(ComposerModel):
    def __init__(self, before_each=lambda: None):
        super().__init__()
        self.before_each = before_each

    def forward(self, batch):
        self.before_each()
        return batch[0]

    def eval_forward(self, batch, outputs=None):
        return self(batch)

    def loss(self, outputs, batch):
        raise NotImplementedError


def length(batch):
    return len(next(iter(batch[0].values())) if isinstance(batch[0], dict) else batch[0])


def split(batch, size):
    spans = (slice(start, start + size) for start in range(0, length(batch), size))
    return [tuple(slice_examples(side, span) for side in batch) for span in spans]


def evaluate(model, callback, data, microbatch_size, auto=False):
    evaluator = Evaluator(label="val", dataloader=data, device_eval_microbatch_size=microbatch_size)
    trainer = Trainer(model=model, eval_dataloader=evaluator, callbacks=callback, progress_bar=False, run_name="jobs")
    evaluator.auto_microbatching = auto  # the Trainer's constructor allows it only on a GPU
    try:
        trainer.eval()
    finally:
        trainer.close()
    assert evaluator.device_eval_microbatch_size == (microbatch_size // 2 if auto else microbatch_size)
    return callback.validation.reports["val"]


def score(job, loader=None, in_model=lambda: None, in_fields=lambda: None, auto=False):
    def fields(outputs, batch):
        in_fields()
        return job.fields(outputs, batch[1])

    data = DataSpec(loader or sharded(job), split_batch=split, get_num_samples_in_batch=length)
    return evaluate(Model(in_model), Steelyard(job.metrics, fields=fields, timeout=60), data, 3, auto)


def out_of_memory():
    """Return a function whose second call fails on the first rank, when three examples have been scored there."""
    calls = []

    def call():
        calls.append(None)
        if len(calls) == 2 and torch.distributed.get_rank() == 0:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    return call


def a_language_model_gives_its_own_loss(use_logits):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1, initializer_range=0.5)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(20, (7, 6))
    expected = model(tokens, labels=tokens).loss
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    loader = DataLoader(rows, 3, sampler=DistributedSampler(rows))
    report = evaluate(HuggingFaceModel(model, use_logits=use_logits), Steelyard(["cross_entropy"]), loader, 2)
    assert abs(report["cross_entropy"] / expected - 1) < 1e-5
    assert report.examples == 7


def extras():
    for use_logits in (False, True):
        a_language_model_gives_its_own_loss(use_logits)
    job, rank, ranks = JOBS["heads"], torch.distributed.get_rank(), torch.distributed.get_world_size()
    own = job.examples[rank::ranks]
    without_ids = [job.collate(own[start : start + 4], torch.tensor) for start in range(0, len(own), 4)]
    return {
        f"heads, out of memory {place}, {name}": outcome(score, job, loader, auto=True, **{place: out_of_memory()})
        for place in ("in_model", "in_fields")
        for name, loader in (("with ids", None), ("without ids", without_ids))
    }

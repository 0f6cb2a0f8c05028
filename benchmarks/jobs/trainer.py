"""A Trainer's evaluation of a causal model with a large vocabulary, against the same scores from `compute_metrics`.

The model's body is tiny and the sequences are short, so that all 2,000 sequences' logits fit in memory (3.2 GB).
"""

import tempfile
from functools import partial

import numpy as np
import torch
import transformers
from harness import OURS, Job, close
from torch.nn import functional

from steelyard.integrations.transformers import attach

VOCABULARY, SEQUENCES, LENGTH, METRICS = 50_000, 2_000, 8, ["accuracy", "cross_entropy"]


def by_token(logits, labels):
    """Each token's loss, and whether it was predicted."""
    losses = functional.cross_entropy(logits.flatten(0, 1), labels.roll(-1, 1).flatten(), reduction="none")
    predicted = torch.from_numpy(logits.numpy().argmax(-1))  # NumPy's is several times as fast as torch's
    return losses.view_as(labels)[:, :-1], predicted[:, :-1] == labels[:, 1:]


def means(batches):
    losses, right = (np.concatenate(part) for part in zip(*batches, strict=True))
    return {"accuracy": right.mean(), "cross_entropy": losses.mean()}


def from_logits(gathered):
    pairs = zip(gathered.predictions, gathered.label_ids, strict=True)
    return means([by_token(torch.from_numpy(logits), torch.from_numpy(labels)) for logits, labels in pairs])


def sides(peer, scale):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=16, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0, use_cache=False
    )
    model = transformers.GPT2LMHeadModel(config)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(VOCABULARY, (int(SEQUENCES * scale), LENGTH))]

    def trainer(concatenate=True, **options):
        settings = {"use_cpu": True, "disable_tqdm": True, "eval_do_concat_batches": concatenate}
        arguments = transformers.TrainingArguments(tempfile.gettempdir(), **settings)
        made = transformers.Trainer(model, arguments, eval_dataset=rows, **options)
        made.remove_callback(transformers.PrinterCallback)
        return made

    ours = trainer()
    attach(ours, METRICS)
    return {OURS: ours.evaluate, **{name: trainer(**options).evaluate for name, options in peer.items()}}


def agree(ours, theirs):
    close(*([side[f"eval_{name}"] for name in METRICS] for side in (ours, theirs)))


def jobs():
    title = "A Trainer's evaluation of 2,000 sequences over 50,000 words"
    # By default the Trainer copies all earlier logits at each batch, which would make this peer far slower.
    gathering = {"compute_metrics": {"compute_metrics": from_logits, "concatenate": False}}
    yield Job(f"{title}, gathered", partial(sides, gathering), rounds=1, scale=0.1, agree=agree)
    options = {"preprocess_logits_for_metrics": by_token, "compute_metrics": lambda found: means([found.predictions])}
    reducing = {"preprocess_logits_for_metrics": options}
    yield Job(f"{title}, reduced by hand", partial(sides, reducing), rounds=1, scale=None, agree=agree)

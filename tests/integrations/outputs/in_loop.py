from functools import partial

import torch
from torch.utils.data import DataLoader, DistributedSampler

import steelyard as sy
from steelyard.integrations import Validation
from tests.integrations.outputs.jobs import BATCH, JOBS
from tests.integrations.outputs.running import outcome


def loader(job, sampler=None, **options):
    return DataLoader(
        job.examples, BATCH, sampler=sampler, collate_fn=partial(job.collate, convert=torch.tensor), **options
    )


def sharded(job):
    running = torch.distributed.is_initialized()
    return loader(job, DistributedSampler(job.examples, shuffle=False) if running else None)


def score(job, batches=None):
    return Validation(job.metrics, timeout=60).score(batches or sharded(job), lambda batch: job.fields(*batch))["val"]


def extras():
    """Batch means are exact under a sampler that does not pad."""
    job = JOBS["means"]
    return {"unpadded means": outcome(score, job, loader(job, sy.ShardSampler(job.examples)))}

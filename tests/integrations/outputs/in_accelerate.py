from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration

from steelyard.integrations.accelerate import attach
from tests.integrations.outputs.in_loop import loader
from tests.integrations.outputs.jobs import JOBS
from tests.integrations.outputs.running import outcome


def prepared(job, workers=0, **settings):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**settings))
    validation = attach(accelerator, job.metrics, timeout=60)
    batches = accelerator.prepare(loader(job, num_workers=workers, persistent_workers=workers > 0))
    return accelerator, lambda _: validation.score(batches, lambda batch: job.fields(*batch))["val"]


def score(job):
    return prepared(job)[1](job)


def extras():
    """torchdata's loader: on its first pass, on its second, and after the state of a finished pass is loaded."""
    job, results = JOBS["heads"], {}
    for workers in (0, 1):
        accelerator, once = prepared(job, workers, use_stateful_dataloader=True)
        results |= {f"stateful heads, {workers} workers, pass {at}": outcome(once, job) for at in range(2)}
        [batches] = accelerator._dataloaders
        batches.load_state_dict(batches.state_dict())
        results[f"stateful heads, {workers} workers, resumed"] = outcome(once, job)
    results["dispatched heads"] = outcome(prepared(job, dispatch_batches=True, use_stateful_dataloader=True)[1], job)
    return results

"""Runs every job in some trainers: `python -m tests.integrations.outputs.running FOLDER TRAINER...`, once a rank."""

import importlib
import json
import sys
from pathlib import Path

import steelyard as sy
from tests.integrations.outputs.jobs import JOBS


def outcome(score, *arguments, **options):
    """The number of examples and the scores, or the message of the refusal."""
    try:
        report = score(*arguments, **options)
    except (sy.InputError, sy.RankError) as error:
        return str(error)
    return {"examples": report.examples, **report}


def run(trainer, barrier=lambda: None):
    module = importlib.import_module(f"{__package__}.in_{trainer}")
    results = {}
    for name, job in JOBS.items():
        results[name] = outcome(module.score, job)
        barrier()
    return {**results, **(module.extras() if hasattr(module, "extras") else {})}


def main(folder, *trainers):
    if "paddle" in trainers:
        dist = importlib.import_module("paddle.distributed")
        dist.init_parallel_env()
    else:
        dist = importlib.import_module("torch.distributed")
        dist.init_process_group("gloo")
    results = {trainer: run(trainer, dist.barrier) for trainer in trainers}
    Path(folder, f"rank{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The part of the course that scores training batches: one epoch, unbroken and resumed after three of its six steps.

Each row of the table of logits is trained once, so the epoch's outputs are those at the start, on any number of ranks.
Only a sampler's padding would have other outputs.
"""

from pathlib import Path

import steelyard as sy
from tests.integrations import course

SAVED_STEP = 3


def at_the_start(rows=slice(None)):
    return sy.evaluate(course.METRICS, logits=course.START[rows], target=course.TRAIN[rows])


def run(train, folder):
    """`train(folder, options, resume)` saves at `SAVED_STEP` or resumes there. It returns the Validation and log."""
    legs = []
    for resume in (False, True):
        stopper = sy.EarlyStopper("loss", "train", patience="99ba")
        validation, logged = train(
            Path(folder, "training"), {"train_metrics": course.METRICS, "stopper": stopper}, resume
        )
        report = validation.reports["train"]
        legs.append({"report": [report.examples, dict(report)], "stopper": stopper.state_dict(), "logged": logged})
    return legs

"""A tiny model, for `tests.text.troubled:make`, that misbehaves as the environment says.

TINY is its folder. Each batch takes PAUSE seconds longer. With TROUBLE, rank 1 does `die` or `raise` at its first.
"""

import os
import signal
import time

import transformers

from steelyard.distributed.worker import local_rank

SOURCE = "tests.text.troubled:make"


def _trouble(*_):
    trouble = os.environ.get("TROUBLE")
    time.sleep(float(os.environ.get("PAUSE", 0)))
    if trouble == "die" and local_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if trouble == "raise" and local_rank() == 1:
        raise RuntimeError("out of luck")


def make():
    print("chatter from the user's code")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(os.environ["TINY"])
    model.register_forward_pre_hook(_trouble)
    return model, transformers.AutoTokenizer.from_pretrained(os.environ["TINY"])

"""How often each rule rejects a sound result, and how often it catches a fault.

    python benchmarks/parity_calibration.py [--set NAME] [--seeds N]

It reports on the held-out operators. The other sets are those that a policy was tuned on.
"""

from __future__ import annotations

import argparse
import logging
from collections import Counter

import numpy as np
import torch
from parity_cases.sets import SETS
from parity_cases.trials import trials
from torch._dynamo.utils import same

from steelyard import parity
from steelyard.arrays import from_numpy

RULES = ("default", "classic", "L2", "assert_close", "dynamo")


def rejections(trial, candidate, baseline, golden):
    """Whether each rule rejects the candidate. The torch rules run with their default tolerances."""
    result = trial.check(candidate, baseline, golden)
    ours = [result, *(parity.judge(result, policy=policy) for policy in RULES[1:3])]
    x, b, g = (from_numpy(np.asarray(array), "torch") for array in (candidate, baseline, golden))
    try:
        torch.testing.assert_close(x, b)
        close = True
    except AssertionError:
        close = False
    return [*(each.verdict != "pass" for each in ours), not close, not same(b, x, fp64_ref=g)]


def show(title, rows):
    shares = np.mean(rows, axis=0)
    print(f"| {title} | {len(rows):,} | " + " | ".join(f"{share:.2%}" for share in shares) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)  # dynamo logs each rejection
    operators = SETS[options.set]
    outcomes = [(trial, rejections(trial, *tensors)) for trial, *tensors in trials(operators, range(options.seeds))]

    print(f"Rejected, of {', '.join(operators)}:\n\n| Results | Trials | {' | '.join(RULES)} |\n" + "|---" * 7 + "|")
    for kind, title in (("sound", "Sound"), ("fault", "Faults that exceed rounding")):
        chosen = [(trial, row) for trial, row in outcomes if trial.kind == kind]
        show(f"**{title}**", [row for _, row in chosen])
        for key in ("dtype", "operator", "variant"):
            for value in dict.fromkeys(getattr(trial, key) for trial, _ in chosen):
                show(value, [row for trial, row in chosen if getattr(trial, key) == value])
    show("**Those, and faults only near zero**", [row for t, row in outcomes if t.kind in ("fault", "near zero")])
    show("**All planted faults**", [row for trial, row in outcomes if trial.kind != "sound"])

    for kind, title, goal in (("sound", "rejects", 0.002), ("fault", "misses", 0.02)):
        chosen = [(trial, row[0]) for trial, row in outcomes if trial.kind == kind]
        wrong = Counter(
            (t.operator, t.output, t.variant, t.dtype) for t, rejected in chosen if rejected == (kind == "sound")
        )
        share = wrong.total() / len(chosen)
        met = "met" if share <= goal else "MISSED"
        print(f"\nThe default {title} {wrong.total()}: {share:.2%} (goal {goal:.1%}: {met})")
        for case, count in wrong.most_common(15):
            print(f"  {count:4} {', '.join(case)}")


if __name__ == "__main__":
    main()

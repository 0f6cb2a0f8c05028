"""How well `choose_threshold` foretells a threshold's score on new data: `python benchmarks/threshold_coverage.py`.

Scores are normal with unit variance, and the positives' mean is `separation` higher, so the true score of any
threshold is known exactly. Each row gives the mean error of the held-out score and of the in-sample one, and how often
the 95% interval holds the true score of the threshold that was chosen.
"""

import sys
import warnings

import numpy as np
from scipy.stats import norm

import steelyard as sy

CASES = [  # examples, share of positives, separation, the goal, and the score that is judged
    (200, 0.5, 0.0, {"metric": "accuracy"}, "accuracy"),
    (200, 0.5, 1.5, {"metric": "accuracy"}, "accuracy"),
    (300, 0.1, 2.0, {"metric": "f1"}, "f1"),
    (500, 0.3, 2.0, {"precision": 0.9}, "precision"),
    (500, 0.3, 2.0, {"precision": 0.9}, "recall"),
    (500, 0.1, 2.0, {"recall": 0.9}, "recall"),
]


def true_scores(threshold, share, separation):
    found, false = share * norm.sf(threshold - separation), (1 - share) * norm.sf(threshold)
    return {
        "accuracy": found + 1 - share - false,
        "f1": 2 * found / (share + found + false),
        "precision": found / (found + false) if found else np.nan,
        "recall": found / share,
    }


def trial(random, size, share, separation, goal, name):
    target = random.random(size) < share
    report = sy.evaluate(["auroc"], scores=random.normal(size=size) + separation * target, target=target)
    choice = sy.choose_threshold(report, **goal)
    truth = true_scores(choice.threshold, share, separation)[name]
    low, high = choice.held_out.intervals[name]
    return choice.held_out[name] - truth, choice.in_sample[name] - truth, low <= truth <= high


def main(trials=200):
    warnings.simplefilter("ignore", sy.SteelyardWarning)
    print("| Examples | Positives | Separation | Goal | Score | Held-out error | In-sample error | Coverage |")
    print("|---|---|---|---|---|---|---|---|")
    for case in CASES:
        random, (size, share, separation, goal, name) = np.random.default_rng(0), case
        held_out, in_sample, covered = np.mean([trial(random, *case) for _ in range(trials)], axis=0)
        about = f"{size} | {share:.0%} | {separation} | {' '.join(map(str, *goal.items()))} | {name}"
        print(f"| {about} | {held_out:+.3f} | {in_sample:+.3f} | {covered:.1%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

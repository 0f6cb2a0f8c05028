"""What `beyond_noise` saves and costs, on real runs of logistic regression on SST-2's hashed words.

Each run trains to a fixed length, and every stopper then reads the same checks. A run's seed also splits the 872 dev
examples in two: one half decides when to stop and which check is best, and the other scores that choice.
"""

import argparse
import collections
import time
import zlib
from pathlib import Path

import numpy as np
import torch

import steelyard as sy

METRICS, CHECKS, STEPS_A_CHECK = ["accuracy", "cross_entropy"], 60, 20
SETTINGS = [("accuracy", 3), ("accuracy", 10), ("cross_entropy", 3)]  # the monitor, and the patience in checks


def read(path):
    sentences, labels = zip(*(line.split("\t") for line in path.read_text().splitlines()[1:]), strict=True)
    return np.array(sentences, object), torch.tensor(list(map(int, labels)))


def hashed_words(sentences):
    words = np.zeros((len(sentences), 56), np.int64)
    for row, sentence in zip(words, sentences, strict=True):
        hashed = [1 + zlib.crc32(word.encode()) % 32_767 for word in sentence.split()][: len(row)]
        row[: len(hashed)] = hashed
    return torch.from_numpy(words)


def train(inputs, labels, dev_size, seed):
    """For each check, the report on the deciding half and the accuracy on the other."""
    torch.manual_seed(seed)
    model = torch.nn.EmbeddingBag.from_pretrained(torch.zeros(32_768, 2), False, mode="sum", padding_idx=0)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    deciding, held_out = torch.randperm(dev_size).chunk(2)
    for _ in range(CHECKS):
        for rows in torch.randint(dev_size, len(labels), (STEPS_A_CHECK, 64)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
        logits = model(inputs[:dev_size]).detach()
        report = sy.evaluate(METRICS, logits=logits[deciding], target=labels[deciding], ids=deciding)
        yield report, (logits[held_out].argmax(1) == labels[held_out]).double().mean().item()


def replay(checks, monitor, patience, beyond_noise):
    """The checks run, the held-out accuracy at the best of them, and the seconds that a step took."""
    stopper = sy.EarlyStopper(monitor, patience=f"{patience}checks", beyond_noise=beyond_noise)
    start = time.process_time()
    for number, (report, _) in enumerate(checks):
        if stopper.step(report, batch=number).stop:
            break
    return number + 1, 100 * checks[stopper.best_occurred.batch][1], (time.process_time() - start) / (number + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--runs", type=int, default=6)
    options = parser.parse_args()
    torch.set_num_threads(1)
    (dev, dev_labels), (rest, rest_labels) = read(options.data / "dev.tsv"), read(options.data / "train.tsv")
    order = np.random.default_rng(0).permutation(len(rest))
    inputs, labels = hashed_words(np.concatenate([dev, rest[order]])), torch.cat([dev_labels, rest_labels[order]])
    results = collections.defaultdict(list)
    for seed in range(options.runs):
        checks = list(train(inputs, labels, len(dev), seed))
        for setting in SETTINGS:
            results[setting].append([replay(checks, *setting, option) for option in (False, True)])
    print("| Monitor | Patience | Checks run, plain / beyond noise | Held-out accuracy | Change | ms a step |")
    for (monitor, patience), runs in results.items():
        (plain, noise), change = np.median(runs, axis=0), np.diff(np.array(runs)[:, :, 1])
        means = np.mean(runs, axis=0)
        print(
            f"| {monitor} | {patience} | {means[0, 0]:.1f} / {means[1, 0]:.1f} |"
            f" {means[0, 1]:.1f} / {means[1, 1]:.1f} |"
            f" {change.mean():+.1f} ± {change.std(ddof=1) / len(runs) ** 0.5:.1f} |"
            f" {1000 * plain[2]:.1f} / {1000 * noise[2]:.1f} |"
        )


if __name__ == "__main__":
    main()

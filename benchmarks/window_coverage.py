"""How often the 95% interval of a KL divergence on one text holds the truth, when neighbouring windows are alike."""

import math

import numpy as np
from scipy.signal import lfilter

from steelyard.analysis.comparing.units import Units
from steelyard.analysis.windows import resampled_together

TEXTS, SPREAD, SETTLING = 400, 0.5, 20


def holds(random, windows, correlation):
    noise = math.sqrt(1 - correlation**2) * random.normal(size=SETTLING + windows)
    sums, ones = np.exp(SPREAD * lfilter([1], [1, -correlation], noise)[SETTLING:]), np.ones(windows)
    stretches = resampled_together(np.zeros(windows, int), ones)
    low, high = Units("window", np.arange(windows), ones, sums, sums, ones, stretches).estimate(0.95).interval
    return low < math.exp(SPREAD**2 / 2) < high


def main():
    random = np.random.default_rng(0)
    print("| Windows | Independent windows | Neighbours with a correlation of 0.3 |\n|---|---|---|")
    for windows in (16, 38, 100, 400):
        shares = [np.mean([holds(random, windows, correlation) for _ in range(TEXTS)]) for correlation in (0, 0.3)]
        print(f"| {windows} | {shares[0]:.0%} | {shares[1]:.0%} |")


if __name__ == "__main__":
    main()

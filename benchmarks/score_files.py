"""`steelyard score` against pandas with scikit-learn, as whole processes: time and peak memory.

python benchmarks/score_files.py [ROWS [ROUNDS]]
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import OURS, race, show

import steelyard

PEER = "pandas + scikit-learn"
METRICS = ("accuracy", "f1", "auroc")
# A process of its own makes the file: a child's peak memory starts from its parent's.
MAKE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
rows, random = int(sys.argv[2]), np.random.default_rng(0)
label = random.integers(0, 2, rows)
score = 1 / (1 + np.exp(-random.normal(2 * label - 1, 1.5)))
pa.csv.write_csv(pa.table({"label": label, "pred": (score > 0.5).astype(int), "score": score}), sys.argv[1])
"""
PEER_SCRIPT = """
import sys, pandas
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
t = pandas.read_csv(sys.argv[1])
print([accuracy_score(t.label, t.pred), f1_score(t.label, t.pred), float(roc_auc_score(t.label, t.score))])
"""


def run(command, results, peaks):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    results.append(json.loads(output))
    peaks.append(usage.ru_maxrss / 1024)


def measure(path, rows, rounds, goal):
    subprocess.run([sys.executable, "-c", MAKE, path, str(rows)], check=True)
    commands = {
        OURS: [sys.executable, "-m", "steelyard", "score", path, "--metrics", ",".join(METRICS), "--json"],
        PEER: [sys.executable, "-c", PEER_SCRIPT, path],
    }
    results, peaks = {side: [] for side in commands}, {side: [] for side in commands}
    sides = {side: partial(run, command, results[side], peaks[side]) for side, command in commands.items()}
    seconds = race(sides, rounds=rounds, warm_up=goal is None)  # the small file has warmed both sides for the large
    ours = results[OURS][0]["sets"][path.stem]["metrics"]
    assert all(abs(ours[name]["value"] - value) < 1e-9 for name, value in zip(METRICS, results[PEER][0], strict=True))
    show(f"score {rows:,} rows of CSV ({path.stat().st_size / 1e6:.3g} MB)", seconds, goal)
    peak = {side: statistics.median(values) for side, values in peaks.items()}
    print(f"  peak memory: {peak[OURS] / peak[PEER]:.2f} of the peer's; {peak[OURS]:.0f} MiB, {peak[PEER]:.0f} MiB")


if __name__ == "__main__":
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 3
    compileall.compile_dir(steelyard.__path__[0], quiet=1)  # as pip has done for the peer; a checkout may lack it
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder, "small.csv"), 1000, rounds, goal=None)
        measure(Path(folder, "large.csv"), rows, rounds, goal=4)

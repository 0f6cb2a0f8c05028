"""Start-up and `steelyard score`, as whole processes."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import FLOOR, OURS, Job, Outcome
from memory import run_python

METRICS = ("accuracy", "f1", "auroc")
PANDAS = """
import sys, pandas
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
t = pandas.read_csv(sys.argv[1])
print([accuracy_score(t.label, t.pred), f1_score(t.label, t.pred), float(roc_auc_score(t.label, t.score))])
"""
PARSING = "import sys, numpy, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1]); print(0)"
DATA = "logits, target = [[0.2, 1.5], [0.9, 0.1]], [1, 1]"
OWN_SCORE = "import steelyard as sy; print(sy.evaluate([{0!r}], logits=logits, target=target, ids=[0, 1])[{0!r}])"
FIRST_SCORES = {
    "accuracy": {
        "scikit-learn": "import numpy, sklearn.metrics as m; print(m.accuracy_score(target, numpy.argmax(logits, 1)))",
        "torcheval": "import torch, torcheval.metrics.functional as f; "
        "print(float(f.multiclass_accuracy(torch.tensor(logits), torch.tensor(target))))",
    },
    "cross_entropy": {
        "scikit-learn": "import scipy.special as s, sklearn.metrics as m; "
        "print(m.log_loss(target, s.softmax(logits, 1), labels=[0, 1]))",
        "torch": "import torch; "
        "print(float(torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(target))))",
    },
}


def program(code, *arguments):
    printed, memory = run_python("-c", code, *arguments)
    return Outcome(json.loads(printed), memory)


def score(path):
    printed, memory = run_python("-m", "steelyard", "score", path, "--metrics", ",".join(METRICS), "--json")
    found = json.loads(printed)["sets"][path.stem]["metrics"]
    return Outcome([found[name]["value"] for name in METRICS], memory)


def scoring(folder, rows, with_ids, scale):
    rows, random = int(rows * scale), np.random.default_rng(0)
    label = random.integers(0, 2, rows)
    scores = 1 / (1 + np.exp(-random.normal(2 * label - 1, 1.5)))
    ids = {"id": np.arange(rows)} if with_ids else {}
    path = Path(folder, f"{rows}.csv")
    pa.csv.write_csv(pa.table({**ids, "label": label, "pred": (scores > 0.5).astype(int), "score": scores}), path)
    return {
        OURS: lambda: score(path),
        "pandas, scikit-learn": lambda: program(PANDAS, path),
        FLOOR: lambda: program(PARSING, path),
    }


def first_score(metric, scale):
    sides = {OURS: OWN_SCORE.format(metric), **FIRST_SCORES[metric], FLOOR: "import numpy, pyarrow; print(0)"}
    return {name: partial(program, f"{DATA}; {code}") for name, code in sides.items()}


def jobs():
    for metric in FIRST_SCORES:
        sides = partial(first_score, metric)
        yield Job(f"Start-up: from `python` to a first `{metric}`", sides, floor="the imports", rounds=3, scale=None)
    job = partial(Job, floor="parsing", agree=partial(np.testing.assert_allclose, rtol=1e-9))
    with tempfile.TemporaryDirectory() as folder:
        yield job("`score`: 1,000 rows of CSV", partial(scoring, folder, 1000, False), rounds=3)
        yield job("`score`: 10 million rows", partial(scoring, folder, 10_000_000, False), goal=4, rounds=2, scale=0.1)
        yield job(
            "`score`: 10 million rows with ids", partial(scoring, folder, 10_000_000, True), goal=4, rounds=1, scale=0.1
        )

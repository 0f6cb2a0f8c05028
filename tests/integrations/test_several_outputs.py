"""Heads, missing targets, images of any size and boxes, in each real trainer on one rank and on two."""

import json
import sys

import numpy as np
import pytest
from seqeval.metrics import f1_score as span_f1
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn import metrics as sk

from tests.integrations import composer_environment
from tests.integrations.outputs import running
from tests.integrations.outputs.jobs import JOBS
from tests.metrics.oracles_detection import pycocotools
from tests.ranks import ROOT, run_paddle, run_script

pytestmark = pytest.mark.heavy
IN_TORCH = ["loop", "accelerate", "transformers", "lightning"]  # Lightning ends by removing WORLD_SIZE


def of_heads(outputs, targets):
    real, tags = targets["slots"] != -100, np.array(["O", "B-X", "I-X"])
    true, predicted = (
        [tags[row[keep]].tolist() for row, keep in zip(side, real, strict=True)]
        for side in (targets["slots"], outputs["slots"].argmax(-1))
    )
    return {
        "intent/accuracy": sk.accuracy_score(targets["intent"], outputs["intent"].argmax(1)),
        "slots/span_f1": span_f1(true, predicted),
        "kl": outputs["kl"].mean(),
        "token_loss": outputs["tokens"][real].mean(),
    }


def of_missing(outputs, targets):
    def mean(oracle, head):
        columns = zip(targets[head].T, outputs[head].T, ~np.isnan(targets[head].T), strict=True)
        return np.mean([oracle(target[known], output[known]) for target, output, known in columns])

    return {"toxic/auroc": mean(sk.roc_auc_score, "toxic"), "energy/r2": mean(sk.r2_score, "energy")}


def of_segmentation(outputs, targets):
    target = np.concatenate([labels.ravel() for labels in targets])
    predicted = np.concatenate([logits.argmax(0).ravel() for logits in outputs])
    return {"mean_iou": sk.jaccard_score(target[target != -100], predicted[target != -100], average="macro")}


def of_restoration(outputs, targets):
    window = {"channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    pairs = list(zip(targets, outputs, strict=True))
    return {
        "psnr": np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]),
        "ssim": np.mean([structural_similarity(*pair, data_range=1, **window) for pair in pairs]),
    }


ORACLES = {
    "even means": of_heads,
    "means": of_heads,
    "heads": of_heads,
    "missing": of_missing,
    "segmentation": of_segmentation,
    "restoration": of_restoration,
    "detection": lambda outputs, targets: {"box_ap": pycocotools({"preds": outputs, "target": targets}).stats[0]},
}


def check(results, ranks):
    """A case is judged by the job whose name it holds. Only a filler within a batch's mean is refused."""
    assert results.keys() >= JOBS.keys()
    for case, found in results.items():
        if (case, ranks) == ("means", 2):
            assert "token_loss: the sampler repeats some examples" in found
            continue
        name = next(name for name in ORACLES if name in case)
        examples = JOBS[name].examples
        expected = {"examples": len(examples), **ORACLES[name](*JOBS[name].collate(examples))}
        assert isinstance(found, dict), f"{case}: {found}"
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-5), case


def launch(folder, trainers, ranks):
    arguments = ["-m", running.__name__, folder, *trainers]
    if "paddle" in trainers:
        run_paddle(arguments, ranks)
    else:
        finished = run_script(arguments, ranks, env={"NODE_RANK": "0"})
        assert not any(rank.returncode for rank in finished), "\n".join(rank.stderr[-4000:] for rank in finished)
    for rank in range(ranks):
        results = json.loads((folder / f"rank{rank}.json").read_text())
        for trainer in trainers:
            check(results[trainer], ranks)


@pytest.mark.parametrize("trainer", [*IN_TORCH, "paddle"])
def test_one_process_equals_the_oracles(trainer):
    check(running.run(trainer), 1)


@pytest.mark.parametrize("trainers", [IN_TORCH, ["paddle"]], ids=["torch", "paddle"])
def test_two_ranks_equal_the_oracles(trainers, tmp_path):
    launch(tmp_path, trainers, 2)


@pytest.mark.parametrize("ranks", [1, 2])
def test_composer_equals_the_oracles(ranks, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(composer_environment.build()))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    launch(tmp_path, ["composer"], ranks)

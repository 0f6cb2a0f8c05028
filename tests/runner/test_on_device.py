"""Tiny random models, run on a GPU or else down its path on the CPU, give the results that they give on the host."""

import copy

import pytest
import torch

import steelyard as sy
from tests.devices import DEVICE, device_path

pytestmark = pytest.mark.heavy


@pytest.fixture
def tiny():
    """The makers of tiny models, if this machine has what it takes to run one."""
    for package in ("transformers", "loky", "webencodings"):
        pytest.importorskip(package, reason=f"running a model needs {package}")
    return pytest.importorskip("tests.text.tiny")


@pytest.mark.parametrize(
    ("model", "task", "metric"), [(("bert",), "classification", "accuracy"), (("gpt2", "CausalLM"), "lm", "perplexity")]
)
def test_evaluate_gives_the_score_of_the_host(tiny, tmp_path, model, task, metric):
    def score(device):
        run = sy.text.evaluate(tiny.saved(*model), {"dev": data}, task=task, device=device, workers=1)
        return run.sets["dev"][metric]

    data = tiny.reviews(tmp_path / "dev.csv")
    expected = score("cpu")
    with device_path():
        assert score(DEVICE) == pytest.approx(expected, rel=1e-4)


def test_verify_gives_the_divergence_of_the_host(tiny, tmp_path):
    def divergence(device):
        models = (tiny.saved("gpt2", "CausalLM", seed=seed) for seed in (0, 1))
        found = sy.text.verify(next(models), {"dev": data}, candidate=next(models), task="lm", device=device, workers=1)
        return found.to_json()["sets"]["dev"]["kl_divergence"]

    data = tiny.reviews(tmp_path / "dev.csv")
    expected = divergence("cpu")
    with device_path():
        assert divergence(DEVICE) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_parity_judges_a_module_on_the_device(factor, verdict):
    torch.manual_seed(0)
    reference = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)).to(DEVICE)
    candidate, inputs = copy.deepcopy(reference), (torch.randn(128, 64, device=DEVICE),)
    candidate[2].weight.data *= factor
    with device_path():
        assert sy.parity.check_function(candidate, reference, inputs).verdict == verdict

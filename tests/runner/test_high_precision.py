"""`--layers` names the modules whose precision matters most, and its measurements are those of the plan applied."""

import shutil

import pytest
import torch
import transformers
from torchao import quantization as ao

import steelyard as sy
from tests.models import gguf_files
from tests.text import tiny
from tests.text.commands import call

ROWS = [{"text": text} for text in tiny.sentences(21, longest=20) if " " in text][:13]
LM = {"task": "lm", "max_length": 64, "workers": 1, "layers": True}


def with_outliers(checkpoint, folder, auto_class, path):
    """A copy in which one layer has a huge weight in each row. It meets only zeros, but it ruins the row's scale."""
    module = auto_class.from_pretrained(checkpoint)
    before, layer = (module.get_submodule(each) for each in path)
    with torch.no_grad():
        before.weight[::32] = 0
        layer.weight[:, ::32] = 30 * layer.weight.std()
    module.save_pretrained(shutil.copytree(checkpoint, folder))
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    layers = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj"
    folder = tmp_path_factory.mktemp("outliers") / "llama"
    return with_outliers(gguf_files.tiny_llama(), folder, transformers.AutoModelForCausalLM, layers)


def plain_divergence(checkpoint, keep, texts):
    old, new = (transformers.AutoModelForCausalLM.from_pretrained(checkpoint) for _ in range(2))
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    ao.quantize_(new, config, filter_fn=lambda _, path: path.endswith("_proj") and path not in keep)
    terms = []
    for text in texts:
        ids = tiny.tokenizer("llama")(text, return_tensors="pt")["input_ids"]
        p, q = (each(ids).logits[0].detach().double().log_softmax(-1) for each in (old, new))
        terms += (p.exp() * (p - q)).sum(-1).tolist()
    return sum(terms) / len(terms)


def test_each_plan_is_measured_as_torchao_would_apply_it_on_the_half_that_did_not_choose_it(llama):
    stored = sy.text.verify(llama, ROWS, candidate="int4-weights", **LM).to_json()
    found, unseen = stored["high_precision"], [row["text"] for row in ROWS[7:]]
    assert stored["keep_in_high_precision"][0] == "model.layers.0.mlp.down_proj"
    assert (found["ranked_on"], found["measured_on"]) == (6, 6)
    assert found["kl_divergence"] == pytest.approx(plain_divergence(llama, (), unseen), rel=1e-4)
    assert len(found["plans"]) > 1
    for plan in found["plans"]:
        assert plan["kl_divergence"] == pytest.approx(plain_divergence(llama, plan["modules"], unseen), rel=1e-4)
        assert 0.3 < plan["removed_interval"][0] < plan["removed_share"] < plan["removed_interval"][1] <= 1
    assert found["plans"][-1]["weight_share"] <= 0.25


def test_a_gguf_files_modules_are_ranked_too(llama, tmp_path):
    file = gguf_files.write(llama, tmp_path / "q4.gguf", "Q4_0")
    with pytest.warns(sy.SteelyardWarning, match="judges its weights"):
        stored = sy.text.verify(llama, ROWS, candidate=file, **LM).to_json()
    assert stored["keep_in_high_precision"][0] == "model.layers.0.mlp.down_proj"
    assert "lm_head" in [each["module"] for each in stored["high_precision"]["ranking"]]


@pytest.mark.parametrize(("family", "candidate"), [("mixtral", "int8"), ("mixtral", "bf16"), ("gpt2", "int8-weights")])
def test_layers_without_gradients_or_in_another_dtype_are_ranked(family, candidate):
    stored = sy.text.verify(tiny.saved(family, "CausalLM"), ROWS, candidate=candidate, **LM).to_json()
    assert stored["keep_in_high_precision"]
    assert all(tiny.module(family, "CausalLM").get_submodule(path) for path in stored["keep_in_high_precision"])


def test_a_classifiers_plan_is_shown_in_the_terminal_and_on_the_page(tmp_path):
    layers = "bert.encoder.layer.1.intermediate.dense", "bert.encoder.layer.1.output.dense"
    model = with_outliers(tiny.saved(), tmp_path / "bert", transformers.AutoModelForSequenceClassification, layers)
    data, options = tiny.reviews(tmp_path / "dev.tsv", 64), ["--candidate", "int4-weights", "--layers", "--workers", 1]
    done = call("verify", model, data, *options, "--out", tmp_path / "page.html")
    assert f"keep: {layers[1]}" in done.stdout
    assert "Relative error by module" in done.stdout
    assert "these are the ones that add most error of their own" in done.stdout
    assert "inconclusive" not in done.stdout
    assert "The modules to keep" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("rows", "candidate", "reason"), [(1, "int8-weights", "there is only one"), (4, "float32", "no module has other")]
)
def test_where_there_is_no_plan_the_result_says_why(llama, rows, candidate, reason):
    stored = sy.text.verify(llama, ROWS[:rows], candidate=candidate, **LM).to_json()
    assert stored["keep_in_high_precision"] == []
    assert reason in stored["high_precision"]["reason"]

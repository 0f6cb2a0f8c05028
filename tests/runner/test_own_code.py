"""Saved batches are used only if the model that would run now made them."""

import shutil
import sys

import pytest
import torch

import steelyard as sy
from tests.text import tiny

ROWS = [{"text": " ".join(["cat"] * length), "label": length % 2} for length in range(1, 13)]
MAIN = """
import os
import torch
import helper
from tests.text import tiny
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = tiny.module()
    def forward(self, input_ids):
        return helper.adjust(self.inner(input_ids).logits, input_ids.shape[1]) * float(os.environ.get("SCALE", 1))
def make():
    return Net(), tiny.tokenizer()
"""
# It is wrong in one batch only, which is not among those that are repeated.
HELPER = "def adjust(logits, length):\n    return logits * (-1 if length == 13 else 1)\n"


def run(model, out, stop_after=None, **options):
    def progress(done, total):
        if done == stop_after:
            raise KeyboardInterrupt

    return sy.text.evaluate(model, ROWS, workers=1, batch_tokens=1, interval=0, out=out, progress=progress, **options)


def break_off(model, out, **options):
    with pytest.raises(KeyboardInterrupt):
        run(model, out, stop_after=8, **options)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(MAIN)
    (tmp_path / "helper.py").write_text(HELPER)
    break_off(f"{tmp_path}/mine.py:make", tmp_path / "out")
    return f"{tmp_path}/mine.py:make"


def test_unchanged_code_goes_on(source, tmp_path):
    again = run(source, tmp_path / "out")
    assert (again.timing["batches_resumed"], again.sets["data"].digest) == (8, run(source, None).sets["data"].digest)


def test_mended_code_gives_its_own_score(source, tmp_path):
    (tmp_path / "helper.py").write_text(HELPER.replace("-1", "+1"))
    with pytest.warns(sy.errors.SteelyardWarning, match="own code may have changed"):
        again = run(source, tmp_path / "out")
    assert again.sets["data"]["cross_entropy"] == pytest.approx(run(tiny.saved(), None).sets["data"]["cross_entropy"])


def test_so_does_code_that_reads_something_else_that_changed(source, tmp_path, monkeypatch):
    monkeypatch.setenv("SCALE", "2")
    assert run(source, tmp_path / "out").sets["data"].digest == run(source, None).sets["data"].digest


@pytest.mark.parametrize("hooked", [False, True])
def test_a_model_in_memory_goes_on_only_if_it_holds_no_code_of_the_users(tmp_path, hooked):
    model, options = tiny.module(), {"tokenizer": tiny.tokenizer()}
    if hooked:
        model.classifier.register_forward_hook(lambda *_: None)
    break_off(model, tmp_path, **options)
    assert run(model, tmp_path, **options).timing["batches_resumed"] == (0 if hooked else 8)


def test_the_signature_names_the_hardware_that_ran_the_batches(tmp_path, monkeypatch):
    def on(name):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: name)
        monkeypatch.setattr("platform.machine", lambda: "x86")

    on("OLD")
    run(tiny.saved(), tmp_path / "finished")
    break_off(tiny.saved(), tmp_path / "broken")
    on("NEW")
    for _ in range(2):
        finished, mixed = (run(tiny.saved(), tmp_path / name) for name in ("finished", "broken"))
        assert (finished.signature["hardware"], finished.warnings) == ("x86 OLD", [])
        assert mixed.signature["hardware"] == mixed.sets["data"].signature["hardware"] == "x86 NEW + x86 OLD"
        assert "different hardware" in mixed.warnings[0]


def with_adapter(folder, base, seed, **options):
    import peft

    if not folder.exists():
        shutil.copytree(tiny.saved(*base), folder)
    module = tiny.module()
    torch.manual_seed(seed)
    adapted = peft.get_peft_model(module, peft.LoraConfig(target_modules=["query"], init_lora_weights=False, **options))
    adapted.save_pretrained(folder)
    return adapted.eval()


@pytest.mark.heavy
def test_an_adapter_beside_the_weights_is_applied_and_is_part_of_the_run(tmp_path, monkeypatch):
    adapted, folder = with_adapter(tmp_path / "model", (), seed=1), tmp_path / "model"
    expected = run(adapted, None, tokenizer=tiny.tokenizer()).sets["data"]["cross_entropy"]
    assert run(folder, tmp_path / "out").sets["data"]["cross_entropy"] == pytest.approx(expected)
    assert run(tiny.saved(), None).sets["data"]["cross_entropy"] != pytest.approx(expected)
    with_adapter(folder, (), seed=2)
    with pytest.raises(sy.InputError, match=r"holds another run.*revision"):
        run(folder, tmp_path / "out")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(sy.InputError, match="peft"):
        run(folder, None)


@pytest.mark.heavy
def test_an_adapter_must_bring_the_head_that_its_base_lacks(tmp_path):
    with_adapter(tmp_path / "whole", ("bert", ""), seed=1, task_type="SEQ_CLS")
    assert run(tmp_path / "whole", None).sets["data"].examples == len(ROWS)
    with_adapter(tmp_path / "headless", ("bert", ""), seed=1)
    with pytest.raises(sy.InputError, match="freshly initialised"):
        run(tmp_path / "headless", None)

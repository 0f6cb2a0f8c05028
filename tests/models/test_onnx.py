import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import steelyard as sy
from steelyard.text import verify
from tests.text import tiny
from tests.text.exports import export

pytestmark = pytest.mark.heavy
ALL = ("input_ids", "attention_mask", "token_type_ids")


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return tiny.reviews(tmp_path_factory.mktemp("onnx") / "dev.tsv", 45)


@pytest.mark.parametrize(
    "how", [{"names": ALL}, {"names": ALL[:1]}, {"shape": (4, 32)}, {"dtype": torch.int32, "named": False}], ids=str
)
def test_exports_of_every_shape_give_the_models_own_outputs(reviews, tmp_path, how):
    file = export(tiny.module(), tmp_path / "model.onnx", **how)
    run = verify(tiny.saved(), reviews, candidate=file, task="sst2", metrics="accuracy", margin=0.1, workers=1)
    assert (run.verdict, run.sets["dev"].flips, run.details["batching"]["depends"]) == ("pass", 0, False)
    assert run.sets["dev"].outputs.largest_difference < 1e-4
    assert run.details["size"]["b_bytes"] == (tmp_path / "model.onnx").stat().st_size


def test_an_export_of_other_weights_is_caught(reviews, tmp_path):
    file = export(tiny.module(seed=1), tmp_path / "other.onnx")
    assert (
        verify(tiny.saved(), reviews, candidate=file, task="sst2", target="none", margin=0.01, workers=1).verdict
        == "fail"
    )


def test_an_export_has_no_layers_to_look_into(reviews, tmp_path):
    file = export(tiny.module(), tmp_path / "model.onnx")
    with pytest.raises(sy.InputError, match="layers=True looks into torch modules"):
        verify(tiny.saved(), reviews, candidate=file, task="sst2", layers=True, workers=1)


def test_tagging_and_perplexity(reviews, tmp_path):
    conll = tiny.tagged(tmp_path / "dev.conll")[0]
    for task, data, kind, options in [
        ("ner", conll, ("bert", "TokenClassification", tiny.TAGS), {}),
        ("lm", reviews, ("gpt2", "CausalLM"), {"use_cache": False}),
    ]:
        file, home = export(tiny.module(*kind), tmp_path / f"{task}.onnx", **options), tiny.saved(*kind)
        ours, theirs = (
            sy.text.evaluate(m, data, task=task, tokenizer=home, workers=1, interval=None) for m in (file, home)
        )
        (metric,) = ours.signature["official"]
        assert ours.sets["dev"][metric] == pytest.approx(theirs.sets["dev"][metric], rel=1e-4)


def test_eval_takes_a_folder_on_two_workers(steelyard, reviews, tmp_path):
    folder = shutil.copytree(tiny.saved(), tmp_path / "export", ignore=shutil.ignore_patterns("*.safetensors"))
    export(tiny.module(), folder / "model.onnx")
    done = steelyard("eval", folder, reviews, "--task", "sst2", "--workers", "2", "--batch-tokens", "64", "--json")
    alone = sy.text.evaluate(folder / "model.onnx", reviews, task="sst2", workers=1, batch_tokens=64)
    assert json.loads(done.stdout)["sets"]["dev"]["digest"] == alone.sets["dev"].digest


def test_telemetry_is_off_before_the_runtime_loads(tmp_path):
    script = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)  # before it can load, whatever the setting
sys.addaudithook(watch)
import steelyard as sy
sy.text.evaluate(sys.argv[1], [{"text": "a", "label": 0}], tokenizer="any", workers=1)
"""
    (file := tmp_path / "any.onnx").touch()
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script, file], env=environment, capture_output=True, text=True)
    assert done.stdout == "1\n"


def test_files_that_cannot_run_are_refused(reviews, tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a graph")
    good, home = export(tiny.module(), tmp_path / "good.onnx"), {"tokenizer": tiny.saved()}
    for file, options, message in [
        (tmp_path / "broken.onnx", home, "onnxruntime cannot load"),
        (good, {}, "no tokenizer beside it"),
        (good, {**home, "dtype": "int8"}, "runs as it was exported"),
        (good, {**home, "task": "lm"}, "does not suit this task"),
    ]:
        with pytest.raises(sy.InputError, match=message):
            sy.text.evaluate(file, reviews, **{"task": "sst2", "workers": 1, **options})


def test_external_data_under_any_name_is_part_of_the_run(reviews, tmp_path):
    import onnx

    options = {"task": "sst2", "workers": 1, "tokenizer": tiny.saved(), "out": tmp_path / "out"}
    graph = onnx.load(export(tiny.module(), tmp_path / "model.onnx"))
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, location="tensors.raw")
    sy.text.evaluate(tmp_path / "model.onnx", reviews, **options)
    assert sy.text.evaluate(tmp_path / "model.onnx", reviews, **options).timing["batches_run"] == 0
    (tmp_path / "tensors.raw").write_bytes(bytes((tmp_path / "tensors.raw").stat().st_size))
    with pytest.raises(sy.InputError, match=r"holds another run.*revision"):
        sy.text.evaluate(tmp_path / "model.onnx", reviews, **options)


def test_external_data_that_is_overwritten_ends_the_run(reviews, tmp_path):
    import onnx

    def overwrite(done, total):
        with (tmp_path / "tensors.raw").open("r+b") as file:
            file.write(bytes((tmp_path / "tensors.raw").stat().st_size))

    graph = onnx.load(export(tiny.module(), tmp_path / "model.onnx"))
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, location="tensors.raw")
    options = {"task": "sst2", "workers": 1, "tokenizer": tiny.saved(), "progress": overwrite}
    with pytest.raises(sy.InputError, match=r"tensors\.raw was overwritten during the run"):
        sy.text.evaluate(tmp_path / "model.onnx", reviews, **options)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_signature_names_the_cpu_when_the_gpus_provider_does_not_load(reviews, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    file, options = export(tiny.module(), tmp_path / "model.onnx"), {"tokenizer": tiny.saved(), "workers": 1}
    asked, cpu = (sy.text.evaluate(file, reviews, task="sst2", device=each, **options) for each in ("cuda", "cpu"))
    assert asked.signature == cpu.signature

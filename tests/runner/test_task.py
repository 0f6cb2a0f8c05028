"""A task that knows nothing of text is one class and one line in the table: here, folders of arrays of pixels."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

import steelyard as sy
from steelyard import tasks
from steelyard.models.protocol import Head
from steelyard.record.columns import to_column
from steelyard.runner import classes
from steelyard.runner.evaluation import evaluate
from steelyard.runner.options import option_field
from steelyard.runner.task import Examples, Items, Task
from steelyard.runner.verification import verify

LABELS = ["ant", "bee", "cat"]


def process(processor, pictures):
    return {"pixel_values": np.stack(processor(list(pictures))["pixel_values"])}


@dataclass(frozen=True, kw_only=True)
class Pixels(Task):
    suffix: str = option_field("npy", "The files to read.")
    label_map: Mapping[str, str] = classes.label_map_field()

    official_metrics = ("accuracy",)
    head = Head(
        "AutoModelForImageClassification",
        "AutoImageProcessor",
        ("pixel_values",),
        lambda processor: process(processor, [np.zeros((8, 8, 3), np.uint8)]),
    )

    def reads_folder(self, folder):
        return True

    def read(self, files, selection):
        paths = sorted(files[0].glob(f"*/*.{self.suffix}"))
        hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
        table = pa.table({"sha256": hashes, "target": [path.parent.name for path in paths]})
        labels = {path.parent.name: str(path) for path in paths}
        digest = hashlib.sha256("".join(hashes).encode()).hexdigest()
        return Examples(table, digest, {}, lambda row: str(paths[row]), labels, source=paths)

    def match_labels(self, sets, model_info):
        return classes.match_classes(sets, model_info, self.label_map)

    def prepare(self, examples, model_info, label_mapping):
        def take(indices):
            return pa.table({"bytes": [examples.source[index].read_bytes() for index in indices]})

        ones = np.ones(len(examples.table), np.int64)
        items = Items(np.arange(len(ones)), ones, ones, budget=2, take=take)
        return classes.encode_targets(examples, label_mapping, self.label_map), items

    def predict(self, model, items):
        if b"" in (contents := items["bytes"].to_pylist()):
            raise sy.InputError("a file is empty")
        pictures = [np.load(io.BytesIO(content)) for content in contents]
        logits = classes.predict_logits(model, process(model.info.processor, pictures))
        return pa.table({"logits": to_column(logits), "brightness": [picture.mean() for picture in pictures]})

    def to_metric_inputs(self, examples, outputs, label_mapping):
        return classes.class_metric_inputs(examples, outputs, label_mapping)


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "pixels", f"{__name__}:Pixels")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    names = dict(enumerate(LABELS))
    config = transformers.ViTConfig(**sizes, image_size=8, patch_size=4, id2label=names, initializer_range=0.5)
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def pictures(tmp_path):
    """Ten pictures in the folders ant and cat."""
    arrays = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 3), np.uint8)
    for index, array in enumerate(arrays):
        folder = tmp_path / "zoo" / ("ant" if index < 5 else "cat")
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", array)
    return arrays


def run(model, tmp_path, **options):
    return evaluate(model, tmp_path / "zoo", task="pixels", workers=1, interval=0, **options)


def test_it_equals_a_plain_loop(model, pictures, tmp_path):
    module = transformers.AutoModelForImageClassification.from_pretrained(model)
    inputs = transformers.AutoImageProcessor.from_pretrained(model)(list(pictures), return_tensors="pt")
    best = module(**inputs).logits.argmax(1).numpy()
    result = run(model, tmp_path)
    assert result.sets["zoo"]["accuracy"] == np.mean(best == [0] * 5 + [2] * 5)
    predictions = result.predictions["zoo"].to_pydict()
    assert predictions["prediction"] == [LABELS[index] for index in best]
    assert predictions["brightness"] == pictures.mean(axis=(1, 2, 3)).tolist()
    assert "input_hash" in result.sets["zoo"].record.table.column_names
    assert result.signature["plan"]["suffix"] == "npy"
    assert run(module, tmp_path).sets["zoo"].digest == result.sets["zoo"].digest
    with pytest.raises(sy.InputError, match="max_length= has no meaning for task='pixels'"):
        run(model, tmp_path, max_length=8)


def test_it_is_verified_with_its_batching_and_its_layers(model, pictures, tmp_path):
    found = verify(model, tmp_path / "zoo", task="pixels", candidate="bf16", layers=True, workers=1).to_json()
    assert 0 < found["sets"]["zoo"]["kl_divergence"] < 0.1
    assert (found["batching"]["depends"], found["dtypes"]["b"], "layers" in found) == (False, "bfloat16", True)


def test_a_run_goes_on_after_a_damaged_input_is_replaced(model, pictures, tmp_path):
    damaged, out = tmp_path / "zoo" / "cat" / "8.npy", tmp_path / "out"
    damaged.write_bytes(b"")
    with pytest.raises(sy.InputError, match="a file is empty"):
        run(model, tmp_path, out=out)
    np.save(damaged, pictures[8])
    np.save(tmp_path / "zoo" / "ant" / "0.npy", pictures[1])  # Its batch was saved, and must not be reused.
    again = run(model, tmp_path, out=out)
    assert (again.timing["batches_resumed"], again.timing["batches_run"]) == (3, 2)
    assert again.sets["zoo"].digest == run(model, tmp_path).sets["zoo"].digest
    assert run(model, tmp_path, out=out).timing["batches_run"] == 0
    np.save(damaged, pictures[0])
    with pytest.raises(sy.InputError, match=r"holds another run.*data"):
        run(model, tmp_path, out=out)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_an_export_of_its_model_runs(model, pictures, tmp_path):
    module = transformers.AutoModelForImageClassification.from_pretrained(model)
    torch.onnx.export(module, (torch.zeros(3, 3, 8, 8),), tmp_path / "model.onnx", dynamo=False)
    found = verify(model, tmp_path / "zoo", task="pixels", candidate=tmp_path / "model.onnx", workers=1).sets["zoo"]
    assert (found.flips, found.outputs.largest_difference < 1e-4) == (0, True)

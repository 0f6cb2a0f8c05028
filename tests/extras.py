"""What a user does with each extra, on tiny inputs. The inputs are made here, and used in the environment given."""

import json
import math
import re

import pytest
import transformers
from PIL import Image

from tests.audio import tiny as speech
from tests.models import gguf_files
from tests.text import exports, tiny

# Each of these programs scores the predictions [0, 1, 1, 1] against the labels [0, 1, 1, 0].
_ROWS = """
import numpy as np
rows = [(np.float32(np.eye(2)[pred]), np.int64(label)) for pred, label in [(0, 0), (1, 1), (1, 1), (1, 0)]]
"""
_ACCELERATE = """
import accelerate, torch
from steelyard.integrations.accelerate import attach

accelerator = accelerate.Accelerator()
validation = attach(accelerator, ["accuracy"])
loader = accelerator.prepare(torch.utils.data.DataLoader(rows, 3))
validation.run({"dev": loader}, lambda batch: {"logits": batch[0], "target": batch[1]}, epoch=1)
"""
_LIGHTNING = """
import lightning, torch
from steelyard.integrations.lightning import Steelyard

class Model(lightning.LightningModule):
    def validation_step(self, batch, index):
        return {"logits": batch[0], "target": batch[1]}

callback = Steelyard(["accuracy"])
lightning.Trainer(callbacks=[callback]).validate(Model(), torch.utils.data.DataLoader(rows, 3))
validation = callback.validation
"""
_TRANSFORMERS = """
import torch, transformers
from steelyard.integrations.transformers import attach

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": torch.nn.functional.cross_entropy(x, labels), "logits": x}

dev = [{"x": x, "labels": label} for x, label in rows]
trainer = transformers.Trainer(Model(2, 2), transformers.TrainingArguments("run"), eval_dataset=dev)
validation = attach(trainer, ["accuracy"])
trainer.evaluate()
"""
_PADDLE = """
import paddle
from steelyard.integrations.paddle import attach

layer = paddle.nn.Linear(2, 2)
layer.weight.set_value(np.eye(2, dtype="float32"))
model = paddle.Model(layer)
model.prepare(paddle.optimizer.SGD(0.0, parameters=layer.parameters()), paddle.nn.CrossEntropyLoss())
validation = attach(model, ["accuracy"])
dev = paddle.io.TensorDataset([paddle.to_tensor(np.stack(column)) for column in zip(*rows)])
model.fit(dev, eval_data=dev, batch_size=3, verbose=0)
"""
_PRINT = """
[report] = validation.reports.values()
print("scored", report.examples, report["accuracy"])
"""


def only_set(environment, *arguments):
    [found] = json.loads(environment.steelyard(*arguments, "--json").stdout)["sets"].values()
    return found


def run_model(environment, *arguments):
    return only_set(environment, *arguments, "--workers", "1")


def scores(found):
    return {name: metric["value"] for name, metric in found["metrics"].items()}


def use_text(environment, folder):
    reviews = tiny.reviews(folder / "reviews.tsv")
    assert run_model(environment, "eval", tiny.saved(), reviews)["examples"] == 40
    assert "accuracy" in run_model(environment, "verify", tiny.saved(), reviews, "--candidate", "int8")["metrics"]


def use_vision(environment, folder):
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], id2label={0: "blue", 1: "red"})
    transformers.ResNetForImageClassification(config).save_pretrained(folder / "model")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder / "model")
    for colour in ("red", "blue"):
        (folder / "photos" / colour).mkdir(parents=True)
        Image.new("RGB", (64, 48), colour).save(folder / "photos" / colour / "1.jpg")
    assert run_model(environment, "eval", "model", "photos", "--task", "image", "--out", "run")["examples"] == 2

    square = {"image_id": 1, "category_id": 1, "segmentation": [[2, 2, 12, 2, 12, 12, 2, 12]]}
    gold = {
        "images": [{"id": 1, "height": 20, "width": 20}],
        "categories": [{"id": 1, "name": "box"}],
        "annotations": [{**square, "id": 1, "area": 100, "bbox": [2, 2, 10, 10], "iscrowd": 0}],
    }
    (folder / "gold.json").write_text(json.dumps(gold))
    (folder / "found.json").write_text(json.dumps([{**square, "score": 0.9}]))
    found = only_set(environment, "score", "found.json", "--gold", "gold.json", "--metrics", "mask_ap")
    assert scores(found)["mask_ap"] == pytest.approx(1)


def use_text_metrics(environment, folder):
    (folder / "gold.txt").write_text("the cats sat on the mat\n")
    (folder / "written.txt").write_text("The cat sat on the mat\n")
    metrics = "bleu,chrf,rouge_l(stem=true),wer(normalize=english)"
    found = scores(only_set(environment, "score", "written.txt", "--gold", "gold.txt", "--metrics", metrics))
    bleu, _, rouge, wer = found.values()
    assert (bleu, rouge, wer) == pytest.approx((100 * (4 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25, 1, 1 / 6))


def use_audio(environment, folder):
    (folder / "clip.flac").write_bytes(speech.encoded(speech.tones(1), 22_050, "FLAC", "PCM_16"))  # to be resampled
    clips = tiny.write_table(folder / "clips.tsv", audio=["clip.flac"], text=["a cat"])
    for model, *options in [(speech.whisper(), "--language", "en"), (speech.ctc(),)]:
        assert math.isfinite(scores(run_model(environment, "eval", model, clips, "--task", "speech", *options))["wer"])


def use_llm(environment, folder):
    model, texts = gguf_files.tiny_llama(), tiny.sentences(4)
    data = tiny.write_table(folder / "texts.tsv", text=texts, answer=texts)
    for candidate in ("int4-weights", gguf_files.write(model, folder / "q4.gguf", "Q4_0")):
        found = run_model(environment, "verify", model, data, "--task", "lm", "--candidate", candidate)
        assert 0 < found["kl_divergence"] < 1
    options = "--task", "generate", "--prompt", "{text}", "--target", "answer", "--max-new-tokens", "4"
    assert "chrf" in run_model(environment, "eval", model, data, *options)["metrics"]


def use_onnx(environment, folder):
    file, reviews = exports.export(tiny.module(), folder / "model.onnx"), tiny.reviews(folder / "reviews.tsv")
    accuracy = run_model(environment, "verify", tiny.saved(), reviews, "--candidate", file)["metrics"]["accuracy"]
    assert accuracy["a"] == accuracy["b"]


def use_pandas(environment, folder):
    program = "import steelyard as sy; print(sy.evaluate(['mae'], preds=[1, 2], target=[1, 2.5]).to_pandas().to_csv())"
    assert re.search(r"mae,.*0\.25", environment.python("-c", program).stdout)


def _use_trainer(program):
    def use(environment, folder):
        (folder / "train.py").write_text(_ROWS + program + _PRINT)
        assert "scored 4 0.75" in environment.python("train.py").stdout

    return use


USES = {
    "text": use_text,
    "vision": use_vision,
    "text-metrics": use_text_metrics,
    "audio": use_audio,
    "llm": use_llm,
    "onnx": use_onnx,
    "accelerate": _use_trainer(_ACCELERATE),
    "lightning": _use_trainer(_LIGHTNING),
    "transformers": _use_trainer(_TRANSFORMERS),
    "pandas": use_pandas,
    "paddle": _use_trainer(_PADDLE),
}

import csv
import io
import json
import re
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from PIL import Image
from sklearn.metrics import accuracy_score, log_loss

import steelyard as sy
from tests.text.commands import call

NAMES = ("ant", "bee", "cat, house cat")


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def noise(seed):
    random = np.random.default_rng(seed)
    return Image.fromarray(random.integers(0, 256, (*random.integers(20, 60, 2), 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.ViTConfig(
        image_size=16, patch_size=8, initializer_range=0.5, id2label=dict(enumerate(NAMES)), **sizes
    )
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.fixture
def animals(tmp_path):
    """Class folders of ants and cats, without the bees that the model knows."""
    for seed in range(14):
        path = tmp_path / "animals" / ("ant" if seed < 6 else "cat") / f"{seed:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise(seed).save(path)
    for litter in ("ant/.DS_Store", "ant/Thumbs.db", "README.md"):
        (tmp_path / "animals" / litter).write_text("not an image")
    return tmp_path / "animals"


def evaluate(model, data, **options):
    return sy.vision.evaluate(model, data, **{"workers": 1, **options})


def test_class_folders_give_a_plain_loops_scores_and_an_absent_class_keeps_the_others_ids(saved, animals):
    model = transformers.AutoModelForImageClassification.from_pretrained(saved)
    processor = transformers.AutoImageProcessor.from_pretrained(saved)
    with torch.no_grad():
        probs = model(**processor([noise(seed) for seed in range(14)], return_tensors="pt")).logits.double().softmax(1)
    target, report = [0] * 6 + [2] * 8, evaluate(saved, animals).sets["animals"]
    assert list(report) == ["accuracy", "top_5_accuracy", "cross_entropy"]
    assert report["accuracy"] == accuracy_score(target, probs.argmax(1))
    assert report["cross_entropy"] == pytest.approx(log_loss(target, probs, labels=[0, 1, 2]), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("resnet", {"depths": [1], "hidden_sizes": [8]}),
        ("regnet", {"depths": [1], "hidden_sizes": [8], "groups_width": 4}),
        ("convnext", {"depths": [1], "hidden_sizes": [8], "num_stages": 1}),
        ("mobilenet_v2", {"depth_multiplier": 0.1}),
        ("efficientnet", {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}),
    ],
)
def test_convolutional_models_give_their_own_loss(saved, family, sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, num_labels=3, **sizes)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(saved, size={"height": 64, "width": 64})
    images, labels = [noise(seed) for seed in range(3)], [0, 1, 2]
    with torch.no_grad():
        loss = model(**processor(images, return_tensors="pt"), labels=torch.tensor(labels)).loss.item()
    rows = {"image": [encoded(image) for image in images], "label": labels}
    assert evaluate(model, {"dev": rows}, processor=processor).sets["dev"]["cross_entropy"] == pytest.approx(loss, 1e-5)


def test_folders_paths_and_bytes_give_the_same_bits(saved, animals, tmp_path):
    paths = sorted(animals.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    rows = [f"{path.parent.name}\\{path.name};{label}" for path, label in zip(paths, labels, strict=True)]
    (animals / "dev.csv").write_text("\n".join(["File;Label", *rows]))
    cells = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    hub = pa.table({"image": cells, "label": [2 * (label == "cat") for label in labels]})
    pq.write_table(hub, tmp_path / "hub.parquet", row_group_size=5)
    pq.write_table(pa.table({"jpg": [cell["bytes"] for cell in cells], "label": labels}), tmp_path / "bare.parquet")
    runs = [evaluate(saved, {"dev": data}) for data in (animals, animals / "dev.csv", tmp_path / "hub.parquet", hub)]
    runs.append(evaluate(saved, {"dev": tmp_path / "bare.parquet"}, image="jpg"))
    assert len({run.sets["dev"].digest for run in runs}) == 1


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("val.txt", "", "{path} {id}"),
        ("list.csv", "", "{path},{label}"),
        ("list.tsv", "", "{label}\t{path}"),
        ("dev.csv", "id,img_path,Class\n", "7,{path},{label}"),
        ("metadata.csv", "file_name,label\n", "{path},{label}"),
    ],
)
def test_tables_of_paths_as_people_save_them_need_no_option(saved, animals, name, header, row):
    clean = evaluate(saved, animals).sets["animals"]
    files = sorted(animals.glob("*/*.png"))
    rows = [row.format(path=file.name, label=file.parent.name, id=2 * (file.parent.name == "cat")) for file in files]
    for file in files:
        file.rename(animals / file.name)
    (animals / name).write_text(header + "\n".join(rows))
    data = animals if name == "metadata.csv" else animals / name
    assert evaluate(saved, {"dev": data}).sets["dev"].digest == clean.digest


def test_a_file_that_names_other_classes_is_not_read_as_the_models_ids(saved, tmp_path):
    def hub_file(names):
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        table = pa.table({"photo": [{"bytes": encoded(noise(0)), "path": None}] * 2, "label": [0, 1]})
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "dev.parquet")
        return tmp_path / "dev.parquet"

    with pytest.raises(sy.InputError, match=r"names 'n01'.*label_map"):
        evaluate(saved, hub_file(["n01", "n03"]))
    run = evaluate(saved, hub_file(["n01", "n03"]), label_map={"0": "ant", "1": "cat"})
    assert run.predictions["dev"]["target"].to_pylist() == [NAMES[0], NAMES[2]]
    for names in (["n01", "n02", "n03"], ["ant", "bee"], ["0", "1"]):
        assert evaluate(saved, hub_file(names)).predictions["dev"]["target"].to_pylist() == list(NAMES[:2])


def test_a_run_folder_among_the_class_folders_is_no_class(saved, animals):
    first = evaluate(saved, animals, out=animals / "run")
    assert evaluate(saved, animals, out=animals / "run").sets["animals"].digest == first.sets["animals"].digest


def test_a_users_module_names_its_classes_in_any_config(animals):
    model = Pixels()
    model.config = SimpleNamespace(id2label=dict(enumerate(["cat", *"123456789", "ant"])))
    run = evaluate(model, animals, processor=as_it_is)
    assert run.details["animals"]["labels"] == {"ant": "ant (10)", "cat": "cat (0)"}


def test_a_candidate_without_a_config_may_have_a_plain_transform(saved, animals, tmp_path):
    (tmp_path / "bare.py").write_text(f"""
import torch, transformers

class Bare(torch.nn.Sequential):
    def forward(self, x):
        return self[0](x).logits

def make():
    processor = transformers.AutoImageProcessor.from_pretrained({str(saved)!r})
    model = Bare(transformers.AutoModelForImageClassification.from_pretrained({str(saved)!r}))
    return model, lambda image: processor(image, return_tensors="pt").pixel_values[0]
""")
    compared = sy.vision.verify(saved, animals, candidate=f"{tmp_path / 'bare.py'}:make", workers=1).sets["animals"]
    assert (compared.flips, compared.outputs.kl_divergence) == (0, 0)
    with pytest.raises(sy.InputError, match="must return a tensor"):
        evaluate(Pixels(), animals, processor=lambda image: image)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_of_paths_is_decoded_as_any_other_file(saved, animals, encoding):
    lines = [
        f"{path.relative_to(animals)} {2 * (path.parent.name == 'cat')}\n" for path in sorted(animals.glob("*/*.png"))
    ]
    (animals / "val.txt").write_text("".join(lines), encoding)
    listed, whole = (evaluate(saved, {"dev": data}).sets["dev"] for data in (animals / "val.txt", animals))
    assert listed.digest == whole.digest


class Pixels(torch.nn.Module):
    """Says that the class is the red value of the first pixel, and keeps what it was given."""

    def __init__(self):
        super().__init__()
        self.scale, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, x):
        self.seen.append(x)
        return -self.scale * (x[:, 0, 0, 0, None] - torch.arange(11)).abs()


def as_it_is(images, return_tensors):
    return {"pixel_values": torch.tensor(np.array(images)).permute(2, 0, 1)[None].float()}


def seen_by_the_model(data):
    model = Pixels()
    evaluate(model, [{"image": data, "label": 0}], processor=as_it_is)
    return model.seen[-1][0].permute(1, 2, 0).numpy()


def test_an_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]]))
    assert seen_by_the_model(encoded(image, exif=exif))[..., 0].tolist() == [[4, 1], [5, 2], [6, 3]]


def test_cmyk_becomes_rgb():
    assert seen_by_the_model(encoded(Image.new("CMYK", (1, 1), (0, 255, 255, 0)), "TIFF")).tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled_and_not_clipped(kind):
    image = Image.fromarray(np.uint16([[0, 257, 32896, 65535]]))
    assert seen_by_the_model(encoded(image, kind))[0, :, 0].tolist() == [0, 1, 128, 255]


def test_numbered_folders_are_class_ids_and_images_may_differ_in_shape(tmp_path):
    for number in range(11):
        (tmp_path / str(number)).mkdir()
        Image.new("RGB", (1 + number, 2), (number, 0, 0)).save(tmp_path / str(number) / "a.png")
    assert evaluate(Pixels(), {"dev": tmp_path}, processor=as_it_is).sets["dev"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "damaged"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encoded(noise(0), "JPEG")[:-200], "damaged"),
        (b"P5 11000 11000 255\n", "too large"),
        (b"P5 90000 90000 255\n", "too large"),
        (encoded(Image.new("L", (50_000, 1))), "elongated"),
        (encoded(Image.new("F", (4, 4)), "TIFF"), "range is unknown"),
    ],
)
def test_a_bad_image_is_named(saved, animals, content, words):
    (animals / "cat" / "odd.heic").write_bytes(content)
    with pytest.raises(sy.InputError, match=rf"odd\.heic.*{words}"):
        evaluate(saved, animals)


def test_faults_in_the_listing_are_refused_before_the_model_loads(animals):
    (animals / "dev.csv").write_text("image,label\nant/00.png,ant\nant/gone.png,ant\n")
    with pytest.raises(sy.InputError, match=r"gone\.png does not exist"):
        evaluate("no model", animals / "dev.csv")
    (animals / "dev.csv").write_text("image,species\nant/00.png,ant\n")
    with pytest.raises(sy.InputError, match="target="):
        evaluate("no model", animals / "dev.csv")
    with pytest.raises(sy.InputError, match="single image"):
        evaluate("no model", animals / "ant" / "00.png")
    (animals / "splits" / "val" / "ant").mkdir(parents=True)
    noise(0).save(animals / "splits" / "val" / "ant" / "0.png")
    with pytest.raises(sy.InputError, match=r"such as .*splits.val"):
        evaluate("no model", animals / "splits")
    noise(0).save(animals / "loose.png")
    with pytest.raises(sy.InputError, match=r"loose\.png lies in no class"):
        evaluate("no model", animals)


def test_finished_batches_are_kept_and_a_mended_image_lets_the_run_go_on(saved, animals, tmp_path):
    whole, last = evaluate(saved, animals).sets["animals"], animals / "cat" / "13.png"
    sound = last.read_bytes()
    last.write_bytes(sound[:100])
    with pytest.raises(sy.InputError, match=r"13\.png"):
        evaluate(saved, animals, out=tmp_path / "run")
    last.write_bytes(sound)
    run = evaluate(saved, animals, out=tmp_path / "run")
    assert (run.timing["batches_resumed"], run.timing["batches_run"]) == (3, 1)
    assert run.sets["animals"].digest == whole.digest
    noise(99).save(last)
    with pytest.raises(sy.InputError, match="another run"):
        evaluate(saved, animals, out=tmp_path / "run")


def thumbnails_in(page):
    return len(re.findall(r'<img[^>]+src="data:image/jpeg', page))


def test_the_page_shows_the_worst_and_the_changed_images(saved, animals, tmp_path):
    run = evaluate(saved, animals, out=tmp_path / "run")
    assert thumbnails_in((tmp_path / "run" / "report.html").read_text()) == 14
    with (tmp_path / "run" / "sets" / "animals" / "predictions.csv").open() as file:
        assert next(csv.reader(file)) == ["id", "text", "target", "prediction", "confidence"]
    other = transformers.AutoModelForImageClassification.from_pretrained(saved)
    other.classifier.weight.data.neg_()
    other.save_pretrained(tmp_path / "other")
    transformers.AutoImageProcessor.from_pretrained(saved).save_pretrained(tmp_path / "other")
    compared = sy.vision.verify(saved, animals, candidate=tmp_path / "other", workers=1)
    assert compared.sets["animals"].metrics["accuracy"].a == run.sets["animals"]["accuracy"]
    assert compared.sets["animals"].flips == 14
    assert thumbnails_in(sy.page(compared).html) >= 14


def test_a_folder_of_images_alone_has_no_labels_and_can_be_verified(saved, animals):
    result = sy.vision.verify(saved, animals / "cat", candidate="fp16", margin=0.5, layers=True, workers=1)
    assert (result.verdict, result.sets["cat"].examples) == ("pass", 8)
    assert 0 < result.sets["cat"].outputs.kl_divergence < 1e-3


def test_verify_may_run_again_in_its_folder_with_smaller_batches(saved, animals, tmp_path):
    command = "verify", saved, animals / "cat", "--task", "image", "--candidate", "fp16", "--workers", 1
    for size in (4, 2):
        ran = call(*command, "--out", tmp_path / "run", "--batch-size", size)
        assert ran.returncode == 0, ran.stderr


@pytest.mark.heavy
def test_an_onnx_export_and_a_users_module_are_the_same_model(saved, animals, tmp_path):
    model = transformers.AutoModelForImageClassification.from_pretrained(saved)
    names = {"input_names": ["input"], "output_names": ["logits"], "dynamic_axes": {"input": {0: "batch"}}}
    torch.onnx.export(model, (torch.zeros(2, 3, 16, 16),), tmp_path / "model.onnx", dynamo=False, **names)
    (tmp_path / "mine.py").write_text(f"""
import torch, transformers

class Mine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = transformers.AutoModelForImageClassification.from_pretrained({str(saved)!r})
        self.config = self.inner.config

    def forward(self, images):
        return self.inner(images).logits

def make():
    return Mine(), transformers.AutoImageProcessor.from_pretrained({str(saved)!r})
""")
    for candidate in (tmp_path / "model.onnx", f"{tmp_path / 'mine.py'}:make"):
        compared = sy.vision.verify(saved, animals, candidate=candidate, workers=1).sets["animals"]
        assert (compared.flips, compared.outputs.kl_divergence < 1e-9) == (0, True)


@pytest.mark.heavy
def test_resnet_50_gets_193_of_200_with_the_same_bits_on_one_and_two_workers(steelyard, shared_data):
    command = "eval", "microsoft/resnet-50", shared_data / "imagenet" / "labels.csv", "--task", "image", "--json"
    one, two = (json.loads(steelyard(*command, "--workers", count).stdout)["sets"]["labels"] for count in (1, 2))
    assert (one["metrics"]["accuracy"]["value"], one["metrics"]["top_5_accuracy"]["value"]) == (193 / 200, 1)
    assert one == two

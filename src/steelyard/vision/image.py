"""The task `image`: one class for each image.

Rank 0 only lists and hashes the files. Workers get a batch's undecoded bytes, so memory never holds the set's pixels.
"""

from __future__ import annotations

import inspect
import io
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, option, require
from steelyard.files.finder import NO_COLUMN, find_column, missing_column, with_usual_name
from steelyard.files.media import MediaFiles, MediaKind, files_in, hash_of_set
from steelyard.files.sets import File
from steelyard.files.source import open_source
from steelyard.models.protocol import Arrays, Head, Model, ModelInfo
from steelyard.record.columns import to_column
from steelyard.runner import classes
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.task import (
    EncodedSet,
    Examples,
    Items,
    Selection,
    Task,
    batch_size_field,
    group_cells,
    with_columns,
)

if TYPE_CHECKING:
    from steelyard.analysis.comparing.runs import ComparedRun
    from steelyard.analysis.run import Run

# Pillow reads more formats than these, some of them by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".jp2"}
_IMAGES = MediaKind("image", "image", ("image", "img", "image_path"), _SUFFIXES)
_SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
_MOST_PIXELS = 100_000_000
_MOST_ELONGATED = 1000  # Processors scale the shorter side up, which makes a thin strip huge.
# These convolutional models run faster on pixels that lie channels last in memory. Other models' code may reject that.
_CHANNELS_LAST = tuple(
    f"transformers.models.{family}." for family in ("resnet", "regnet", "convnext", "mobilenet_v2", "efficientnet")
)
_THUMBNAIL_SIZE = 96
_CPU_BATCH, _DEVICE_BATCH = 4, 64


def _sample(processor: Any) -> Arrays:
    return {"pixel_values": _pixel_values(processor, require("PIL.Image", "vision").new("RGB", (224, 224), "grey"))}


@dataclass(frozen=True, kw_only=True)
class ImageClassification(Task):
    """Image classification, from class folders, a table of paths, or a table that holds the images' bytes."""

    image: str | int | None = option_field(
        None, "For image: the column of image files, as paths or as bytes.", "COLUMN"
    )
    target: str | int | None = classes.target_field()
    label_map: Mapping[str, str] = classes.label_map_field()
    batch_size: int | None = batch_size_field()

    head = Head("AutoModelForImageClassification", "AutoImageProcessor", ("pixel_values",), _sample, extra="vision")
    memory_options = ("batch_size",)

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("accuracy",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        return ("accuracy", "top_5_accuracy", "cross_entropy")

    def reads_folder(self, folder: Path) -> bool:
        """Return whether the folder holds images. Any other folder stands for its tables."""
        return any(map(_IMAGES.is_one, files_in(folder)))

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """List and hash a set's images. A missing one is refused here, before the model loads."""
        files = list(map(_IMAGES.table_for, files))
        is_folder = isinstance(files[0], Path) and files[0].is_dir()
        examples = self._read_folders(files, selection) if is_folder else self._read_table(files, selection)
        return replace(examples, sha256=hash_of_set(examples.table))

    def _read_folders(self, folders: Sequence[Any], selection: Selection) -> Examples:
        """Read folders whose subfolders are named for classes. A folder that holds only images has no labels."""
        if self.image or selection.by or self.target not in (None, NO_COLUMN):
            raise _IMAGES.folder_has_no_columns(folders[0])
        found = [(Path(folder), path) for folder in folders for path in sorted(files_in(Path(folder)))]
        subfolders = {path.parts[0] for _, path in found if len(path.parts) > 1}
        if subfolders and _SPLITS.issuperset(map(str.lower, subfolders)) and self.target is None and not self.label_map:
            raise InputError(
                f"the folders in {folders[0]} are splits and not classes; "
                f"give the one to evaluate, such as {Path(folders[0], max(subfolders))}"
            )
        found, images = found[: selection.limit], MediaFiles(_IMAGES)
        table = images.index((folder / path, path.as_posix()) for folder, path in found)
        examples = Examples(table, "", {}, lambda row: images.names[row], source=images)
        labels = [path.parts[0] if len(path.parts) > 1 else None for _, path in found]
        if self.target == NO_COLUMN or not any(labels):
            return examples
        if None in labels:
            raise InputError(f"{images.names[labels.index(None)]} lies in no class's folder; move it into one")
        places = {str(label): str(folder / str(label)) for (folder, _), label in zip(found, labels, strict=True)}
        return replace(examples, table=with_columns(table, target=pa.array(labels, pa.string())), labels=places)

    def _read_table(self, files: Sequence[File], selection: Selection) -> Examples:
        expected = [name for name in (self.image, self.target, *selection.by) if name is not None]
        reading = {**_list_layout(files[0], selection.reading.get("encoding")), **selection.reading}
        table = _IMAGES.read_table(files, names=expected, **reading).head(selection.limit)
        image = _IMAGES.find_column(table, self.image)
        target = find_column(table, "target", self.target, preferred=("label", "labels"), taken=[image])
        if target is None and self.target is None:
            is_list = not table.has_header and len(table.columns) == 2  # a path and a label on each line
            target = table.columns[1 - image.index] if is_list else table.find("class", "class_name", "class_id")
        groups = selection.find_groups(table)
        name = image.name.removesuffix(".bytes")
        used = {image, *groups, *with_usual_name(table, "ids"), table.find(f"{name}.path")}
        if target is None and self.target is None and set(table.columns) - used:
            raise missing_column(table, "target", "the labels", option("target", NO_COLUMN))
        images = MediaFiles(_IMAGES)
        listed = images.index(itertools.islice(_IMAGES.in_column(image), selection.limit))
        listed = with_columns(listed, **group_cells(groups))
        examples = Examples(listed, "", {"image": name}, lambda row: images.names[row], {}, table.warnings, images)
        return examples if target is None else classes.with_class_targets(examples, target, self.label_map)

    def match_labels(self, sets: Sequence[Examples], model_info: ModelInfo) -> dict[str, Any]:
        return classes.match_classes(sets, model_info, self.label_map)

    def prepare(
        self, examples: Examples, model_info: ModelInfo, label_mapping: Mapping[str, Any]
    ) -> tuple[EncodedSet, Items]:
        """Make an item of each image. All cost the same, since the processor gives them one size."""
        ones = np.ones(len(examples.table), np.int64)
        budget = self.batch_size or (_CPU_BATCH if model_info.spec.device == "cpu" else _DEVICE_BATCH)
        items = Items(np.arange(len(ones)), ones, ones, budget, examples.source.take, signature={"batch_size": budget})
        return classes.encode_targets(examples, label_mapping, self.label_map), items

    def predict(self, model: Model, items: pa.Table) -> pa.Table:
        """Return each image's logits, and a thumbnail for the page. One image at a time is held at its full size."""
        mode = "L" if getattr(model.info.config, "num_channels", 3) == 1 else "RGB"
        pixels, thumbnails = [], []
        for name, data in zip(items["name"].to_pylist(), items["bytes"].to_pylist(), strict=True):
            image = _decode(data, name).convert(mode)
            pixels.append(_pixel_values(model.info.processor, image))
            thumbnails.append(_thumbnail(image))
        # A processor that keeps the aspect ratio gives each image a shape of its own.
        batches = [np.concatenate(pixels)] if len({each.shape for each in pixels}) == 1 else pixels
        if type(model.info.module).__module__.startswith(_CHANNELS_LAST):
            batches = [np.moveaxis(np.ascontiguousarray(np.moveaxis(batch, 1, -1)), -1, 1) for batch in batches]
        logits = np.concatenate([classes.predict_logits(model, {"pixel_values": batch}) for batch in batches])
        return pa.table({"logits": to_column(logits), "thumbnail": pa.array(thumbnails, pa.large_binary())})

    def to_metric_inputs(self, examples: pa.Table, outputs: pa.Table, label_mapping: Mapping[str, Any]) -> MetricInputs:
        return classes.class_metric_inputs(examples, outputs, label_mapping)


def _list_layout(file: File, encoding: str | None) -> dict[str, Any]:
    """Return how to read a `.txt` file that opens with an image's path, alone or followed by a space and a class id."""
    if not (isinstance(file, Path) and file.suffix.lower() == ".txt" and file.is_file()):
        return {}
    path, _, label = next(open_source(file, encoding).lines(), "").strip().partition(" ")
    if not _IMAGES.is_one(path):
        return {}
    return {"header": False, "separator": " "} if label.isdecimal() else {"header": False}


def _decode(data: bytes, name: str) -> Any:
    """Return an image as it is meant to be seen: upright, in RGB, and with 8 bits a channel."""
    pillow, operations = require("PIL.Image", "vision"), require("PIL.ImageOps", "vision")
    too_large = f"the image {name} is too large or too elongated to decode safely; scale it down or crop it"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes that are refused here, and of odd metadata.
            image = pillow.open(io.BytesIO(data), formats=_FORMATS)
            if image.width * image.height > _MOST_PIXELS or max(image.size) > _MOST_ELONGATED * min(image.size):
                raise InputError(too_large)
            has_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
            image = operations.exif_transpose(image)
            if has_16_bits:  # Pillow's own conversion clips these at 255.
                image = pillow.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            if image.mode in ("I", "F"):
                raise InputError(f"the image {name} has 32-bit values, whose range is unknown; save it in 8 or 16 bits")
            return image.convert("RGB")
    except (InputError, MemoryError):
        raise
    except pillow.DecompressionBombError:
        raise InputError(too_large) from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = "its format is not known" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise InputError(
            f"{name} is damaged or is not an image ({cause}); replace or remove it, and run again"
        ) from None


def _pixel_values(processor: Any, image: Any) -> Array:
    """Return what the model's processor makes of one image, as a batch of one. It may be a plain transform."""
    if not callable(processor):
        raise InputError(f"the processor must be an image processor or a function of one image, not {processor!r:.80}")
    parameters = inspect.signature(getattr(processor, "forward", processor)).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    is_transformers_style = "images" in parameters and ("return_tensors" in parameters or takes_any)
    made = processor(images=image, return_tensors="pt") if is_transformers_style else processor(image)
    pixels = np.asarray(made.get("pixel_values") if isinstance(made, Mapping) else made)
    if not (isinstance(made, Mapping) or hasattr(made, "shape")) or not pixels.ndim:
        raise InputError(
            f"the processor returned {made!r:.80}; it must return a tensor, an array, or `pixel_values` by name"
        )
    is_batch = pixels.ndim > 3 or (isinstance(made, Mapping) and len(pixels) == 1)
    return pixels if is_batch else pixels[None]


def _thumbnail(image: Any) -> bytes:
    """Return a small JPEG of the image, which is shrunk in place."""
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=60, comment="")  # The file's own comment is not passed on.
    return file.getvalue()


def evaluate(model: Any, data: Any, *, processor: Any = None, **options: Any) -> Run:
    """Do what `steelyard eval --task image` does, and return a report for each set.

    It takes what `steelyard.text.evaluate` takes, with the model's image `processor` in place of a tokenizer.
    """
    from steelyard.runner import evaluation

    return evaluation.evaluate(model, data, processor=processor, **{"task": "image", **options})


def verify(model: str | os.PathLike[str], data: Any, **options: Any) -> ComparedRun:
    """Do what `steelyard verify --task image` does. It takes what `steelyard.text.verify` takes."""
    from steelyard.runner import verification

    return verification.verify(model, data, **{"task": "image", **options})

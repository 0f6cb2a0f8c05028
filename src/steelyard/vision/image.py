"""The task `image`: one class for each image.

Rank 0 only lists and hashes the files. Workers get a batch's undecoded bytes, so memory never holds the set's pixels.
"""

from __future__ import annotations

import glob
import hashlib
import inspect
import io
import itertools
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, option, require
from steelyard.files import Column, Table, read_table
from steelyard.files.finder import NO_COLUMN, find_column, missing_column, only_one, with_usual_name
from steelyard.files.sets import File
from steelyard.files.source import open_source
from steelyard.models.protocol import Arrays, Head, Model, ModelInfo
from steelyard.record.columns import to_column
from steelyard.runner import classes
from steelyard.runner.metric_inputs import MetricInputs
from steelyard.runner.options import option_field
from steelyard.runner.task import GROUP, EncodedSet, Examples, Items, Selection, Task, with_columns

if TYPE_CHECKING:
    from steelyard.analysis.comparing.runs import ComparedRun
    from steelyard.analysis.run import Run

_IMAGE_NAMES = ("image", "img", "image_path", "file", "file_name", "filename", "path", "file_path", "filepath")
# Pillow reads more formats than these, some of them by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".jp2"}
# Any other file in a class folder is taken for an image, so that one of an unknown format is an error and is not lost.
_NOT_IMAGES = {
    *(".txt", ".md", ".html", ".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet", ".xml", ".xmp", ".yaml", ".yml"),
    *(".db", ".ini", ".identifier", ".py", ".ipynb", ".sh", ".zip", ".tar", ".gz"),
}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}
_SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
_MOST_PIXELS, _MOST_BYTES = 100_000_000, 1 << 30
_MOST_ELONGATED = 1000  # Processors scale the shorter side up, which makes a thin strip huge.
# These convolutional models run faster on pixels that lie channels last in memory. Other models' code may reject that.
_CHANNELS_LAST = tuple(
    f"transformers.models.{family}." for family in ("resnet", "regnet", "convnext", "mobilenet_v2", "efficientnet")
)
_THUMBNAIL_SIZE = 96
_ROWS_READ_AT_ONCE = 4
_CPU_BATCH, _DEVICE_BATCH = 4, 64


def _sample(processor: Any) -> Arrays:
    return {"pixel_values": _pixel_values(processor, require("PIL.Image", "vision").new("RGB", (224, 224), "grey"))}


@dataclass(frozen=True, kw_only=True)
class ImageClassification(Task):
    """Image classification, from class folders, a table of paths, or a table that holds the images' bytes."""

    image: str | int | None = option_field(None, "The column of image files, or of their bytes.", "COLUMN")
    target: str | int | None = classes.target_field()
    label_map: Mapping[str, str] = classes.label_map_field()
    batch_size: int | None = option_field(None, "Most images a batch. Default: 4, or 64 on a GPU.")

    head = Head("AutoModelForImageClassification", "AutoImageProcessor", ("pixel_values",), _sample, extra="vision")
    memory_options = ("batch_size",)

    @property
    def official_metrics(self) -> Sequence[str]:
        return ("accuracy",)

    def default_metrics(self, label_mapping: Mapping[str, Any]) -> Sequence[str]:
        return ("accuracy", "top_5_accuracy", "cross_entropy")

    def reads_folder(self, folder: Path) -> bool:
        """Return whether the folder holds images. Any other folder stands for its tables."""
        return any(path.suffix.lower() in _SUFFIXES for path in _files_in(folder))

    def read(self, files: Sequence[File], selection: Selection) -> Examples:
        """List and hash a set's images. A missing one is refused here, before the model loads."""
        files = [_table_for(Path(file)) if isinstance(file, str | os.PathLike) else file for file in files]
        is_folder = isinstance(files[0], Path) and files[0].is_dir()
        examples = self._read_folders(files, selection) if is_folder else self._read_table(files, selection)
        content = repr([column.to_pylist() for column in examples.table.drop_columns("text").columns])
        return replace(examples, sha256=hashlib.sha256(content.encode()).hexdigest())

    def _read_folders(self, folders: Sequence[Any], selection: Selection) -> Examples:
        """Read folders whose subfolders are named for classes. A folder that holds only images has no labels."""
        if self.image or selection.by or self.target not in (None, NO_COLUMN):
            raise InputError(
                f"{folders[0]} is a folder of images, which has no columns; leave out {option('image')}, "
                f"{option('target')} and {option('by')}, or give a table of the images' paths"
            )
        found = [(Path(folder), path) for folder in folders for path in sorted(_files_in(Path(folder)))]
        subfolders = {path.parts[0] for _, path in found if len(path.parts) > 1}
        if subfolders and _SPLITS.issuperset(map(str.lower, subfolders)) and self.target is None and not self.label_map:
            raise InputError(
                f"the folders in {folders[0]} are splits and not classes; "
                f"give the one to evaluate, such as {Path(folders[0], max(subfolders))}"
            )
        found, images = found[: selection.limit], _ImageFiles()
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
        table = read_table(files, names=expected, **reading).head(selection.limit)
        image = self._image_column(table)
        target = find_column(table, "target", self.target, preferred=("label", "labels"), taken=[image])
        if target is None and self.target is None:
            is_list = not table.has_header and len(table.columns) == 2  # a path and a label on each line
            target = table.columns[1 - image.index] if is_list else table.find("class", "class_name", "class_id")
        groups = [table.column(name, option("by")) for name in selection.by]
        name = image.name.removesuffix(".bytes")
        used = {image, *groups, *with_usual_name(table, "ids"), table.find(f"{name}.path")}
        if target is None and self.target is None and set(table.columns) - used:
            raise missing_column(table, "target", "the labels", option("target", NO_COLUMN))
        images = _ImageFiles()
        listed = images.index(itertools.islice(_images_in(image), selection.limit))
        listed = with_columns(listed, **{GROUP + column.name: column.strings(missing="") for column in groups})
        examples = Examples(listed, "", {"image": name}, lambda row: images.names[row], {}, table.warnings, images)
        return examples if target is None else classes.with_class_targets(examples, target, self.label_map)

    def _image_column(self, table: Table) -> Column:
        """Return the column of images, by its name or else by what it holds.

        The hub stores them as the fields `bytes` and `path` of one column.
        """
        names = _IMAGE_NAMES if self.image is None else [str(self.image)]
        column = table.find(*(f"{name}.bytes" for name in names))
        column = column or find_column(table, "image", self.image, preferred=names, usual=False)
        column = column or only_one([each for each in table.columns if each.name.endswith(".bytes")], "image")
        column = column or only_one([each for each in table.columns if _holds_paths(each)], "image")
        if column is None and len(table.columns) > 1:
            raise missing_column(table, "image", "the images")
        return column or table.column(1)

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


@dataclass
class _ImageFiles:
    """Where the bytes of a set's images lie: in files of their own, or in a temporary file if a table held them."""

    names: list[str] = field(default_factory=list)
    _places: list[Path | tuple[int, int]] = field(default_factory=list)
    _spool: IO[bytes] = field(default_factory=tempfile.TemporaryFile)

    def index(self, images: Iterable[tuple[Path | bytes, str]]) -> pa.Table:
        """Take images with their names, and return a table of those names and the hashes of their bytes."""
        shown: list[str] = []
        hashes: list[str] = []
        for image, name in images:
            if isinstance(image, Path):
                self._places.append(image)
            else:
                self._places.append((self._spool.seek(0, os.SEEK_END), self._spool.write(image)))
            self.names.append(str(image) if isinstance(image, Path) else name)
            shown.append(name.encode(errors="replace").decode())  # A file's name need not be valid text.
            hashes.append(hashlib.sha256(self._bytes_of(len(hashes))).hexdigest())
        return pa.table({"text": pa.array(shown, pa.string()), "sha256": pa.array(hashes, pa.string())})

    def take(self, indices: Array) -> pa.Table:
        """Return the names and the undecoded bytes of these images."""
        names = [self.names[index].encode(errors="replace").decode() for index in indices]
        return pa.table({"name": names, "bytes": pa.array(map(self._bytes_of, indices), pa.large_binary())})

    def _bytes_of(self, index: int) -> bytes:
        place = self._places[index]
        if isinstance(place, tuple):
            self._spool.seek(place[0])
            return self._spool.read(place[1])
        if not place.is_file():
            raise InputError(
                f"the image {place} does not exist; restore it, or take it out of the set. A table's column of images "
                f"({option('image')}) must hold whole file names, relative to the table's folder"
            )
        if place.stat().st_size > _MOST_BYTES:
            raise InputError(f"{place} has over {_MOST_BYTES:,} bytes, which is too large for an image; scale it down")
        try:
            return place.read_bytes()
        except OSError as error:
            raise InputError(f"the image {place} cannot be read ({error.strerror}); check its permissions") from None


def _table_for(path: Path) -> Path:
    """Return the table that labels a folder in the hub's `imagefolder` layout. Any other path stands for itself."""
    if path.suffix.lower() in _SUFFIXES and path.is_file():
        raise InputError(f"{path} is a single image; give its folder, or a table of paths")
    tables = (path / f"metadata.{suffix}" for suffix in ("csv", "jsonl", "parquet"))
    return next((table for table in tables if table.is_file() and read_table([table]).find("file_name")), path)


def _list_layout(file: File, encoding: str | None) -> dict[str, Any]:
    """Return how to read a `.txt` file that opens with an image's path, alone or followed by a space and a class id."""
    if not (isinstance(file, Path) and file.suffix.lower() == ".txt" and file.is_file()):
        return {}
    path, _, label = next(open_source(file, encoding).lines(), "").strip().partition(" ")
    if Path(path).suffix.lower() not in _SUFFIXES:
        return {}
    return {"header": False, "separator": " "} if label.isdecimal() else {"header": False}


def _holds_paths(column: Column) -> bool:
    """Return whether a column's first cells name image files."""
    return any(isinstance(cell, str) and Path(cell.strip()).suffix.lower() in _SUFFIXES for cell in column.peek())


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder that may be images, relative to it. Links are followed; hidden files are not."""
    for path in map(Path, glob.iglob("**", root_dir=folder, recursive=True)):  # noqa: PTH207
        is_note = path.suffix.lower() in _NOT_IMAGES or path.name.upper() in ("README", "LICENSE")
        if not (is_note or _SYSTEM_FOLDERS.intersection(path.parts) or (folder / path).is_dir()):
            yield path


def _images_in(column: Column) -> Iterator[tuple[Path | bytes, str]]:
    """Yield each row's image and its name. A path is relative to the folder of the table that names it."""
    for part in column.table.store.parts:
        for row, (data, path) in enumerate(_cells_of(part, column)):
            place = f"{part.source.name}, {part.place(row)}"
            if isinstance(data, bytes):
                yield data, f"{path} ({place})" if path else place
            elif path := str(data or path or "").strip():
                folder = Path(part.source.name).parent if part.source.table is None else Path()
                yield folder / Path(path.replace("\\", "/")).expanduser(), path
            else:
                raise InputError(f"{place} has no image; give one, or remove the row")


def _cells_of(part: Any, column: Column) -> Iterator[tuple[Any, Any]]:
    """Yield each cell of a column in one file, with the `path` that the hub stores beside an image's bytes."""
    name, source = column.name.removesuffix(".bytes"), part.source
    if source.name.lower().endswith(".parquet") and source.table is None:
        import pyarrow.parquet as pq

        # The table's own reader would hold the whole column, so Parquet is streamed from the disk.
        file = pq.ParquetFile(source.name, buffer_size=1 << 20, pre_buffer=False)
        try:
            for batch in file.iter_batches(_ROWS_READ_AT_ONCE, columns=[name], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    yield (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{source.name} is damaged ({error}); copy or save it again") from None
        return
    indices = [column.table.store.index_in(part, column.index), part.index_of(f"{name}.path")]
    found = part.fetch({index: "text" for index in indices if index is not None})
    cells = ((cell.as_py() for cell in found[index]) if index in found else itertools.repeat(None) for index in indices)
    yield from zip(*cells, strict=False)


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

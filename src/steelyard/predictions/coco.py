"""COCO results with COCO annotations: every image of the annotations is an example, with or without detections."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from steelyard.arrays import Array
from steelyard.errors import InputError, suggest
from steelyard.files import coco
from steelyard.inputs.keywords import distinct_names
from steelyard.metrics import MaskAP, Metric
from steelyard.predictions.roles import split_names
from steelyard.predictions.saved_set import SavedSet
from steelyard.predictions.set_files import SetFiles
from steelyard.record.columns import to_column
from steelyard.record.rows import offsets_of

_WHAT = "a file of COCO results"


def matches(files: SetFiles) -> bool:
    """Return whether either side is one of COCO's files. `read` says so if the other is missing or misplaced."""
    if not files.options.columns and coco.holds_results(files.sources[0]):
        return True
    return any(coco.holds_annotations(side[0]) for side in (files.gold, files.sources) if side)


def read(files: SetFiles) -> SavedSet:
    """Return the set, for boxes, masks or both, as far as both sides have them."""
    if len(files.gold) != 1 or not coco.is_one_object(files.gold[0]):
        raise InputError("for COCO, give the results and one file of annotations: score RESULTS --gold ANNOTATIONS")
    files.refuse_table_options(_WHAT, but=("by", "cluster"))
    gold = coco.read_annotations(files.gold[0])
    results = [coco.read_results(source) for source in files.sources]
    metrics = _metrics(files, gold, results)
    shapes = {"masks" if isinstance(metric, MaskAP) else "boxes" for metric in metrics.values()}
    ids, names = to_column(np.array(list(gold.images))), distinct_names(gold.categories)
    fields = {"ids": ids, "target": _targets(gold, shapes), "preds": _predictions(results, gold, shapes)}
    for role, given in files.options.columns.items():
        for name in (name for entry in given for name in split_names(entry)):
            fields[f"by.{name}" if role == "by" else role] = _image_field(gold, name, role)
    details = {
        "objects": len(gold.objects.items),
        "detections": sum(len(found.items) for found in results),
        "images without a detection": sum(not len(image["scores"]) for image in fields["preds"]),
    }
    saved = SavedSet(metrics, fields, {"classes": names, "box_format": "xywh"}, details=details)
    if files.saving:
        saved.shown = pa.table({"id": ids, "text": [str(image.get("file_name", "")) for image in gold.images.values()]})
    return saved


def _metrics(files: SetFiles, gold: coco.Annotations, results: Sequence[coco.ObjectList]) -> dict[str, Metric]:
    if not files.options.metrics and "neg_category_ids" in next(iter(gold.images.values())):
        raise InputError(
            f"{files.gold[0].name} is annotated as LVIS is, whose own AP leaves out the categories that an image was "
            "not checked for. To score it by COCO's rules all the same, pass --metrics box_ap or mask_ap"
        )
    usual = {
        "box_ap": any(found.has_box.any() for found in results) and gold.objects.has_box.any(),
        "mask_ap": any(found.has_masks for found in results),
    }
    if usual["box_ap"] and usual["mask_ap"]:
        usual["mask_ap"] = gold.objects.has_masks
    return files.metrics(_WHAT, "objects", [name for name, applies in usual.items() if applies] or ["box_ap"])


def _image_field(gold: coco.Annotations, name: str, flag: str) -> list[Any]:
    known = dict.fromkeys(key for image in gold.images.values() for key in image)
    if name not in known:
        raise InputError(f"--{flag}: the images in {gold.objects.source.name} have no {name!r}; {suggest(name, known)}")
    values = [image.get(name) for image in gold.images.values()]
    if set(map(type, values)) - {type(None)} in ({int}, {float}, {int, float}, {bool}):
        return values
    return [None if value is None else str(value) for value in values]


def _columns(objects: coco.ObjectList, gold: coco.Annotations, shapes: Collection[str]) -> dict[str, Array]:
    """Return each object's `image` and `labels` as places in the annotations' order, and its boxes or masks."""
    name = gold.objects.source.name
    columns = {
        "image": objects.places("image_id", list(gold.images), f"the images of {name}"),
        "labels": objects.places("category_id", list(gold.categories), f"the categories of {name}"),
    }
    if "boxes" in shapes:
        columns["boxes"] = objects.boxes()
    if "masks" in shapes:
        sizes = [[image.get("height"), image.get("width")] for image in gold.images.values()]
        masks = objects.masks()
        for at in (at for at, mask in enumerate(masks) if isinstance(mask, list)):
            size = sizes[columns["image"][at]]
            if not masks[at]:
                raise objects.error(at, "its segmentation is empty; give it one, or score with --metrics box_ap")
            if None in size:
                raise objects.error(at, f"polygons need the height and width of their image; add them to {name}")
            masks[at] = {"size": size, "polygons": masks[at]}
        columns["masks"] = np.fromiter(masks, object, len(masks))
    return columns


def _by_image(columns: dict[str, Array], ids: Collection[coco.Id]) -> list[dict[str, Any]]:
    """Return a dict for each image, with its objects in the order of the file."""
    image = columns.pop("image")
    if (image[1:] < image[:-1]).any():
        order = np.argsort(image, kind="stable")
        columns = {key: values.take(order, axis=0) for key, values in columns.items()}
    spans = itertools.pairwise(offsets_of(np.bincount(image, minlength=len(ids))).tolist())
    return [
        {"image_id": name} | {key: values[start:end] for key, values in columns.items()}
        for name, (start, end) in zip(ids, spans, strict=True)
    ]


def _with_boxes(shapes: Collection[str], lists: Sequence[coco.ObjectList]) -> set[str]:
    """Return the shapes that are scored, and boxes too if all objects have them."""
    return {*shapes, "boxes"} if all(objects.has_box.all() for objects in lists) else {*shapes}


def _targets(gold: coco.Annotations, shapes: Collection[str]) -> list[dict[str, Any]]:
    objects = gold.objects
    columns = _columns(objects, gold, _with_boxes(shapes, [objects]))
    columns |= {"area": objects.numbers("area"), "iscrowd": np.nan_to_num(objects.numbers("iscrowd"))}
    objects.refuse(~np.isin(columns["iscrowd"], (0, 1)), lambda _: "its iscrowd is neither 0 nor 1; correct it")
    objects.refuse(columns["area"] < 0, lambda _: "its area is negative; correct it")
    return _by_image(columns, gold.images.keys())


def _predictions(
    results: Sequence[coco.ObjectList], gold: coco.Annotations, shapes: Collection[str]
) -> list[dict[str, Any]]:
    parts = []
    shapes = _with_boxes(shapes, results)
    for objects in results:
        parts.append(_columns(objects, gold, shapes) | {"scores": objects.numbers("score")})
        objects.refuse(~np.isfinite(parts[-1]["scores"]), lambda _: "its score is not finite; correct it")
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    if {"boxes", "masks"} <= {*shapes}:  # pycocotools then sizes a mask by its box, and published figures follow it
        with np.errstate(over="ignore"):
            columns["area"] = columns["boxes"][:, 2] * columns["boxes"][:, 3]
    return _by_image(columns, gold.images.keys())

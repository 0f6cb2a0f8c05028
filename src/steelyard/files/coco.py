"""COCO's two JSON files: the annotations of a set of images, and a detector's results."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec
import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.files import limits
from steelyard.files.source import Source

Id: TypeAlias = int | str

_START = 4096  # the bytes in which a file shows what it is
_OBJECT = re.compile(rb"\s*\{")
_BYTE = re.compile(r"\(byte (\d+)\)")
_NO_MASK = re.compile(rb"null|\[\s*(\[\s*\]\s*)?\]")
_ABSENT = msgspec.Raw()


class _Box(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """A list of up to four numbers. Unlike a tuple, it costs the garbage collector nothing."""

    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan


_NO_BOX = _Box()
_PACKED_BOX = np.dtype([("tag", "u1"), ("numbers", [("tag", "u1"), ("value", ">f8")], 4)])


class _Object(msgspec.Struct, gc=False, kw_only=True):
    """What annotations and results share. A mask stays unparsed until it is wanted."""

    image_id: Id
    category_id: Id
    bbox: _Box | None = None
    segmentation: msgspec.Raw = _ABSENT


class _Annotation(_Object, gc=False, kw_only=True):
    area: float | None = None
    iscrowd: float | bool | None = None


class _Detection(_Object, gc=False, kw_only=True):
    score: float


class _Category(msgspec.Struct):
    id: Id
    name: Id | None = None


class _Annotations(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[_Category]
    annotations: list[_Annotation]


class _Results(msgspec.Struct):
    """Results that were saved in the layout of annotations."""

    annotations: list[_Detection]


class _Outline(msgspec.Struct):
    """The keys by which a file of annotations is known."""

    images: msgspec.Raw
    annotations: msgspec.Raw


def _decode(source: Source, kind: Any, what: str) -> Any:
    """Return the file's JSON as this type. A number may be written as text, and a whole one with a point."""
    try:
        return msgspec.json.decode(source.text, type=kind, strict=False)
    except RecursionError:
        raise limits.too_deep(source.name) from None
    except msgspec.ValidationError as error:
        raise InputError(f"{source.name} does not have the layout of {what}: {error}; correct it") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        at = int(found[1]) if (found := _BYTE.search(str(error))) else len(source.text)
        near = bytes(source.text[max(at - 20, 0) : at + 20]).decode(errors="replace").strip()
        raise InputError(
            f"{source.name}, line {source.line_at(at)}: not valid JSON near {near!r} ({error}); "
            "correct it, or if the file was cut short, write it again"
        ) from None


def is_one_object(source: Source) -> bool:
    """Return whether the file starts as a JSON object, and not as a list."""
    return b"{" in bytes(source.data[:_START]) and bool(_OBJECT.match(source.text))


def holds_annotations(source: Source) -> bool:
    """Return whether the file is one JSON object with `images` and `annotations`."""
    try:
        if not is_one_object(source):
            return False
        msgspec.json.decode(source.text, type=_Outline)
    except (InputError, msgspec.ValidationError):
        return False
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:  # reading it will say what is damaged
        are_lines = "trailing characters" in str(error)
        return not are_lines and all(re.search(key, source.text) for key in (rb'"annotations"', rb'"category_id"'))
    return True


def holds_results(source: Source) -> bool:
    """Return whether the file starts as a list of detections."""
    start = source.opening(_START)
    has_shape = b'"bbox"' in start or b'"segmentation"' in start
    has_keys = all(key in start for key in (b'"image_id"', b'"category_id"', b'"score"'))
    return start.lstrip().startswith(b"[") and has_shape and has_keys


@dataclass(frozen=True)
class ObjectList:
    """The annotations or the detections in one file, in its order.

    Attributes:
        path: where the list is in the file, as a JSON path.
    """

    source: Source
    path: str
    items: Sequence[Any]

    def error(self, at: int, what: str) -> InputError:
        """Return the error that says what is wrong with the item at this index."""
        return InputError(f"{self.source.name}, {self.path}[{at}] (image {self.items[at].image_id!r}): {what}")

    def refuse(self, bad: Array, describe: Callable[[int], str]) -> None:
        """Raise for the first item that is `bad`. `describe` gets its index, and says what is wrong."""
        if bad.any():
            raise self.error(int(bad.argmax()), describe(int(bad.argmax())))

    @cached_property
    def _boxes(self) -> Array:
        """The boxes, or NaN for none. As MessagePack they reach NumPy in a third of the time that a loop takes."""
        packed = msgspec.msgpack.encode([item.bbox or _NO_BOX for item in self.items])
        header = len(packed) - len(self.items) * _PACKED_BOX.itemsize
        return np.frombuffer(packed, _PACKED_BOX, offset=header)["numbers"]["value"].astype(np.float64)

    @property
    def has_box(self) -> Array:
        """Whether each item has a box."""
        return np.asarray(~np.isnan(self._boxes[:, 0]))

    @property
    def has_masks(self) -> bool:
        """Whether any item has a mask."""
        return not all(map(_NO_MASK.fullmatch, [item.segmentation for item in self.items if item.segmentation]))

    def numbers(self, key: str) -> Array:
        """Return a field of each item, with NaN where it is left out."""
        return np.fromiter(map(attrgetter(key), self.items), np.float64, len(self.items))

    def places(self, key: str, known: Sequence[Id], where: str) -> Array:
        """Return the index of each item's id among the `known` ones. The number 7 and the text "7" are one id."""
        ids = [item.image_id for item in self.items] if key == "image_id" else [item.category_id for item in self.items]
        places: dict[Id, int] = {str(name): at for at, name in enumerate(known)}
        places |= {int(name): at for name, at in places.items() if re.fullmatch(r"0|[1-9][0-9]{0,30}", str(name))}
        places |= {name: at for at, name in enumerate(known)}
        try:
            return np.fromiter(map(places.__getitem__, ids), np.int64, len(self.items))
        except KeyError as error:
            unknown = [at for at, name in enumerate(ids) if name not in places]
            some = ", ".join(map(repr, known[:3])) + (", ..." if len(known) > 3 else "")
            raise self.error(
                unknown[0],
                f"{key} {error.args[0]!r} is not among {where} ({some}); {len(unknown):,} of the {len(self.items):,} "
                "items have such an id. Use the ids of the annotations",
            ) from None

    def boxes(self) -> Array:
        """Return each item's x, y, width and height."""
        boxes = self._boxes
        if not np.isfinite(boxes).all():
            self.refuse(
                np.asarray(~np.isfinite(boxes).all(axis=1)), lambda _: "give it a bbox of x, y, width and height"
            )
        self.refuse(
            (boxes[:, 2] < 0) | (boxes[:, 3] < 0),
            lambda at: f"the bbox {boxes[at].tolist()} has a negative size; give it as x, y, width and height",
        )
        return boxes

    def masks(self) -> list[Any]:
        """Return each item's RLE or list of polygons."""
        decode, masks = msgspec.json.Decoder(dict[str, Any] | list[list[float]]).decode, []
        for at, item in enumerate(self.items):
            try:
                masks.append(decode(item.segmentation))
            except (msgspec.DecodeError, RecursionError, UnicodeError):
                raise self.error(at, "give it a segmentation, as RLE or as a list of polygons") from None
        return masks


@dataclass(frozen=True)
class Annotations:
    """A file of annotations.

    Attributes:
        images: each image's fields by its id, in the order of the ids.
        categories: each category's name by its id, likewise.
    """

    images: Mapping[Id, Mapping[str, Any]]
    categories: Mapping[Id, str]
    objects: ObjectList


def _by_id(source: Source, path: str, pairs: Sequence[tuple[Any, Any]]) -> dict[Id, Any]:
    """Return the values in the order of their ids, which are all text unless all are whole numbers."""
    if not pairs:
        raise InputError(f"{source.name} has no {path}; give the annotations of the set that was scored")
    ids = [int(name) if isinstance(name, float) and name.is_integer() else name for name, _ in pairs]
    are_numbers = all(type(name) is int and abs(name) < 2**63 for name in ids)
    found: dict[Any, Any] = {}
    for at, (name, (_, value)) in enumerate(zip(ids, pairs, strict=True)):
        if type(name) not in (int, str):
            raise InputError(f"{source.name}, $.{path}[{at}]: give it an id that is a whole number or text")
        if found.setdefault(name if are_numbers else str(name), value) != value:
            raise InputError(
                f"{source.name}, $.{path}[{at}]: an earlier one has the id {name!r} too; give each its own"
            )
    return dict(sorted(found.items()))


def read_annotations(source: Source) -> Annotations:
    """Read a file of annotations. Their own ids play no part."""
    found = _decode(source, _Annotations, "COCO annotations")
    if len(found.categories) > limits.CLASSES:
        raise InputError(f"{source.name}: more than the limit of {limits.CLASSES:,} categories")
    images = _by_id(source, "images", [(image.get("id"), image) for image in found.images])
    names = [(each.id, str(each.id if each.name is None else each.name)) for each in found.categories]
    objects = ObjectList(source, "$.annotations", found.annotations)
    return Annotations(images, _by_id(source, "categories", names), objects)


def read_results(source: Source) -> ObjectList:
    """Read a list of detections, which may also stand under `annotations`."""
    what = "COCO results, a list of objects with image_id, category_id, score, and bbox or segmentation"
    if is_one_object(source):
        return ObjectList(source, "$.annotations", _decode(source, _Results, what).annotations)
    return ObjectList(source, "$", _decode(source, list[_Detection], what))

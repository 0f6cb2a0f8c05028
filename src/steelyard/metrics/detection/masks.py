"""Masks in any of their forms, checked and brought into COCO's run-length encoding (RLE) by pycocotools.

Its C code trusts what it is given, and hangs or crashes on runs that do not fill the image or on a polygon far outside
it. So nothing reaches it unchecked.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from steelyard.arrays import Array, is_array, is_float, to_numpy, widen
from steelyard.errors import InputError, require
from steelyard.inputs.batch import BadValue
from steelyard.metrics.detection.kernels import count_pixels
from steelyard.metrics.detection.objects import Objects
from steelyard.record.rows import offsets_of

RLE: TypeAlias = dict[str, Any]  # `size` is [height, width], and `counts` the compressed runs as text or bytes
Size: TypeAlias = list[int]

MOST_PIXELS = 1 << 29
LONGEST_OUTLINE = 1_000_000  # in pixels; drawing a polygon takes memory in proportion to this


@functools.cache
def library() -> Any:
    """Return pycocotools' functions for masks."""
    return require("pycocotools.mask", "vision")


def _checked_size(size: Any) -> Size:
    given = [side if type(side) is int else to_numpy(side).item() for side in size]
    if len(given) != 2 or not all(isinstance(side, int | float) and side > 0 and side % 1 == 0 for side in given):
        raise InputError(f"its size is {given}; give the image's height and width in whole pixels")
    sides = list(map(int, given))
    if sides[0] * sides[1] > MOST_PIXELS:
        raise InputError(f"its size is {sides[0]:,} by {sides[1]:,}, above the limit of {MOST_PIXELS:,} pixels")
    return sides


def _from_pixels(pixels: Array) -> RLE:
    """Encode a mask of flags, or of probabilities, of which those above 0.5 belong to the object."""
    pixels = widen(pixels[0] if pixels.ndim == 3 and len(pixels) == 1 else pixels)
    if pixels.ndim != 2:
        raise InputError(f"it has the shape {pixels.shape}; give 'masks' the shape (objects, height, width)")
    _checked_size(pixels.shape)
    if pixels.dtype != bool:
        low, high = pixels.min(), pixels.max()
        are_probabilities = is_float(pixels.dtype) and low >= 0 and high <= 1
        if not (are_probabilities or (low >= 0 and ((pixels == 0) | (pixels == high)).all())):
            raise InputError(f"its values run from {low:g} to {high:g}; give flags or probabilities, not logits")
        pixels = pixels > 0.5
    encoded: RLE = library().encode(np.asfortranarray(pixels).view(np.uint8))
    return encoded


def _from_runs(counts: Any, size: Size) -> RLE:
    if isinstance(counts, str | bytes):  # these are checked together, when their pixels are counted
        return {"size": size, "counts": counts}
    runs = to_numpy(counts)
    if runs.ndim != 1 or runs.dtype.kind not in "iu" or runs.min() < 0 or sum(runs.tolist()) != size[0] * size[1]:
        raise InputError(_not_filled(size))
    encoded: RLE = library().frPyObjects({"size": size, "counts": runs.tolist()}, *size)
    return encoded


def _not_filled(size: Size) -> str:
    return f"its 'counts' are not the runs of an image of {size[0]} by {size[1]} pixels; encode the mask again"


def _from_polygons(polygons: Sequence[Any], size: Size) -> RLE:
    outlines = []
    for polygon in polygons:
        given = to_numpy(polygon)
        if given.shape[1:] not in ((), (2,)) or not given.ndim or given.size % 2:
            raise InputError("give a list of polygons, each of which is a list x1, y1, x2, y2 and so on")
        points = given.ravel().tolist()
        if not sum(map(abs, map(operator.sub, points, [0, 0, *points]))) <= LONGEST_OUTLINE:
            raise InputError(f"a polygon has NaN, or is longer than the limit of {LONGEST_OUTLINE:,} pixels")
        if len(points) >= 6:  # fewer than three points enclose nothing
            outlines.append(points)
    if not outlines:
        return _from_runs([size[0] * size[1]], size)
    parts = library().frPyObjects(outlines, *size)
    encoded: RLE = parts[0] if len(parts) == 1 else library().merge(parts)
    return encoded


def _is_polygons(mask: Any) -> bool:
    """Return whether a mask is a list of polygons. Lists with only 0 and one other value are rows of pixels."""
    if isinstance(mask, Mapping) or is_array(mask):
        return False
    if not all(isinstance(row, list | tuple) and len(row) == len(mask[0]) for row in mask) or not mask:
        return True
    values = np.unique(mask)
    are_rows = len(mask) > 1 and np.count_nonzero(values) < 2
    return not (are_rows or (values.size and values[0] >= 0 and values[-1] <= 1))


def _encoded(mask: Any, size: Size | None) -> RLE:
    """Return one object's mask as RLE. `size` is that of the image, if it is known."""
    if isinstance(mask, Mapping):
        if "size" not in mask or not ("counts" in mask or "polygons" in mask):
            raise InputError("a dict needs the keys 'size' and 'counts', or 'size' and 'polygons'")
        own = size if size is not None and list(mask["size"]) == size else _checked_size(mask["size"])
        return _from_runs(mask["counts"], own) if "counts" in mask else _from_polygons(mask["polygons"], own)
    if not _is_polygons(mask):
        return _from_pixels(to_numpy(mask))
    if size is None:
        raise InputError("polygons need the size of their image; add 'height' and 'width' to its dict")
    return _from_polygons(mask, size)


def _stated_size(image: Mapping[str, Any]) -> Size | None:
    """Return the size that an image's dict gives, or that its array of masks has even if there is none in it."""
    if "height" in image and "width" in image:
        return _checked_size([image["height"], image["width"]])
    shape = tuple(getattr(image.get("masks"), "shape", ()))
    return _checked_size(shape[-2:]) if len(shape) > 2 and all(shape[1:]) else None


def _are_compressed(masks: Sequence[Any], like: RLE) -> bool:
    """Return whether all masks are RLE of one size and with counts as text, as in COCO's results. They need no work."""
    try:
        sizes = [mask["size"] for mask in masks if type(mask) is dict and type(mask["counts"]) in (str, bytes)]
        return sizes.count(like["size"]) == len(masks)
    except (KeyError, ValueError):  # a size that is an array has no plain equality
        return False


def _masks_of_image(sides: Sequence[Objects], image: int) -> list[list[RLE]]:
    """Return each side's masks in one image. All must have one size, which polygons take from the others."""
    dicts = [side.images[image] for side in sides]
    given = [() if own.get("masks") is None else own["masks"] for own in dicts]
    given = [to_numpy(masks) if is_array(masks) else masks for masks in given]
    encoded: list[list[RLE]] = [[] for _ in sides]
    size = None
    for side in sorted(range(len(sides)), key=lambda side: isinstance(next(iter(given[side]), None), list | tuple)):
        for at, mask in enumerate(given[side]):
            try:
                size = size or next(filter(None, map(_stated_size, dicts)), None)
                found = _encoded(mask, size)
                size = size or found["size"]
                if found["size"] != size:
                    raise InputError(
                        f"it is {found['size'][0]} by {found['size'][1]} pixels, and the image or its other masks "
                        f"{size[0]} by {size[1]}; bring all to the image's own size"
                    )
            except (TypeError, ValueError) as error:
                reason = error if isinstance(error, InputError) else "give its pixels, its RLE or a list of polygons"
                raise BadValue(f"{sides[side].where(image)}, object {at}: its mask cannot be read: {reason}") from None
            if at == 0 and _are_compressed(given[side], found):
                encoded[side] = list(given[side])
                break
            encoded[side].append(found)
    return encoded


def _areas(objects: Objects, masks: Sequence[RLE]) -> Array:
    counts = [text.encode() if isinstance(text := mask["counts"], str) else text for mask in masks]
    offsets = offsets_of(np.fromiter(map(len, counts), np.int64, len(counts)))
    areas, totals = count_pixels(np.frombuffer(b"".join(counts), np.uint8), offsets)
    wanted = np.array([mask["size"][0] * mask["size"][1] for mask in masks], np.int64)
    objects.flag(totals != wanted, lambda at: _not_filled(masks[at]["size"]))
    return areas.astype(np.float64)


def read_masks(*sides: Objects) -> tuple[list[RLE], Array]:
    """Return the masks of each side after those of the last, and their areas."""
    library()  # so that a missing library is not blamed on a mask
    masks: list[list[RLE]] = [[] for _ in sides]
    for image in range(len(sides[0].images)):
        for own, more in zip(masks, _masks_of_image(sides, image), strict=True):
            own += more
    areas = [_areas(side, own) for side, own in zip(sides, masks, strict=True)]
    return [mask for own in masks for mask in own], np.concatenate(areas)


def mask_overlaps(masks: Sequence[RLE], is_crowd: Array, groups: Array) -> Array:
    """Return the IoU of every pair in each group, laid out as `box_overlaps` does."""
    iou, crowds = library().iou, is_crowd.view(np.uint8)
    parts = [iou(masks[split:end], masks[start:split], crowds[start:split]) for start, split, end in groups.tolist()]
    return np.concatenate([part.ravel() for part in parts]) if parts else np.zeros(0)

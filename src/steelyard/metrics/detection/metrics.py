"""COCO's average precision and recall, of boxes and of masks."""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from steelyard.arrays import Array, to_numpy
from steelyard.errors import InputError
from steelyard.metrics.detection.curves import SIZES, Curves
from steelyard.metrics.detection.kernels import RANGES
from steelyard.metrics.detection.plots import class_table, curve_plots
from steelyard.metrics.detection.statistics import (
    AREA_LIMITS,
    BOX_FORMATS,
    IOU_THRESHOLDS,
    BoxMatches,
    MaskMatches,
    Matches,
)
from steelyard.metrics.evidence import SIDE_BY_SIDE, ExampleErrors, Plot
from steelyard.metrics.protocol import Metric, Several, Undefined, check_choice
from steelyard.metrics.registry import FAMILIES, Family, register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, Trials, unseen_share
from steelyard.record.rows import Rows

_DETECTION_LIMITS = (1, 10, 100)
_NO_OBJECTS = "the targets have no object, crowds apart"


def _numbers(owner: object, option: str, high: float, wanted: str, kinds: str = "iuf") -> tuple[Any, ...]:
    """Return an option's one or more numbers in rising order. They must be above 0, and at most `high`."""
    given = getattr(owner, option)
    values = to_numpy(given).ravel()
    if not (values.size and values.dtype.kind in kinds and ((values > 0) & (values <= high)).all()):
        raise InputError(f"{type(owner).__name__}: {option}={given!r} is not {wanted}")
    return tuple(np.unique(values).tolist())


@dataclass(frozen=True, kw_only=True)
class DetectionAP(Metric):
    """The mean precision at 101 recalls, over IoU thresholds and over the classes that have a true object.

    `preds` and `target` have one dict an image, with `labels` and either `boxes` or `masks`. `preds` also has `scores`,
    and `target` may have `iscrowd`, `area` and `image_id`. COCO's other eleven figures get names of their own.

    Attributes:
        iou_thresholds: the overlaps from which a detection counts as right, one or several.
        max_detections: how many of an image's most confident detections of each class count. Recall is also given for
            1 and 10, or for each number of a list.
        area_limits: the areas in pixels at which small objects end, and large ones begin.
        average: `"macro"`, or None for a dict of each class's AP.
    """

    iou_thresholds: Sequence[float] | float = IOU_THRESHOLDS
    max_detections: Sequence[int] | int = _DETECTION_LIMITS
    area_limits: Sequence[float] = AREA_LIMITS
    average: str | None = "macro"
    _prefix: ClassVar[str]
    greater_is_better = True
    bounds = (0, 1)
    takes_weights = False
    target_kind = "objects"
    resampling_cost = 0.01

    def __post_init__(self) -> None:
        check_choice(self, "average", ("macro", None))
        thresholds = _numbers(self, "iou_thresholds", 1, "a number above 0 and at most 1, or a list of them")
        limits = _numbers(self, "max_detections", 2**31 - 1, "a whole number of at least 1, or a list of them", "iu")
        areas = _numbers(self, "area_limits", math.inf, "two areas, such as [1024, 9216]")
        if len(areas) != 2:
            raise InputError(f"{type(self).__name__}: area_limits takes two different areas, such as [1024, 9216]")
        if np.ndim(self.max_detections) == 0:
            limits = (*(limit for limit in _DETECTION_LIMITS[:-1] if limit < limits[0]), limits[0])
        for option, value in {"iou_thresholds": thresholds, "max_detections": limits, "area_limits": areas}.items():
            object.__setattr__(self, option, value)

    @property
    @abstractmethod
    def statistic(self) -> Matches:
        """The matches of boxes, or of masks."""

    @property
    def _limits(self) -> list[int]:
        return list(np.ravel(self.max_detections).tolist())

    @property
    def _matching(self) -> dict[str, Any]:
        """The options of the statistic."""
        limit = self._limits[-1]
        return {"iou_thresholds": self.iou_thresholds, "max_detections": limit, "area_limits": self.area_limits}

    @property
    def default_name(self) -> str:
        return f"{self._prefix}_ap" if self.average else f"{self._prefix}_ap_per_class"

    def name_of_value(self, name: str, key: str) -> str:
        """Start each figure's name with the metric's: under `strict`, they are `strict_50`, `strict_ar_1` and so on."""
        if key.startswith(self.default_name):
            return name + key.removeprefix(self.default_name)
        return name.removesuffix("_ap") + key.removeprefix(self._prefix)

    def score(self, rows: Rows) -> Any:
        return self._figures(Curves.of(rows, self._limits))

    def _figures(self, curves: Curves) -> Any:
        if not curves.names:
            raise Undefined(_NO_OBJECTS)
        if self.average is None:
            return dict(zip(curves.names, curves.average_precision[:, 0].mean(axis=1).tolist(), strict=True))

        def by_size(kind: str, figure: Callable[[int], float]) -> dict[str, Any]:
            return {
                f"{kind}_{name}": figure(size) if curves.objects[:, size].any() else Undefined(f"no object is {name}")
                for size, name in enumerate(SIZES, 1)
            }

        figures = {"ap": curves.mean_precision()}
        for level, threshold in enumerate(self.statistic.iou_thresholds):
            if round(threshold, 9) in (0.5, 0.75):
                figures[f"ap_{round(100 * threshold)}"] = curves.mean_precision(level=level)
        figures |= by_size("ap", curves.mean_precision)
        figures |= {f"ar_{limit}": curves.mean_recall_within(at) for at, limit in enumerate(self._limits)}
        figures |= by_size("ar", curves.mean_recall)
        return Several({f"{self._prefix}_{name}": value for name, value in figures.items()})

    def score_resamples(self, resamples: Resamples) -> Several | None:
        """Sort once for all resamples: an image that was drawn twice only counts twice."""
        if self.average is None:
            return None
        rows, scores = resamples.whole, Several()  # equal scores are ranked by the order of the whole set
        for at, times in enumerate(resamples.times):
            counts = np.zeros(len(rows), np.int64)
            counts[resamples.examples] = times
            with contextlib.suppress(Undefined):
                for name, value in self._figures(Curves.of(rows, self._limits, counts)).items():
                    own = scores.setdefault(name, np.full(len(resamples.times), np.nan))
                    own[at] = np.nan if isinstance(value, Undefined) else value
        return scores

    def sample_size(self, rows: Rows) -> SampleSize:
        """Take each true object for a trial of its class. The bootstrap allows for those that share an image."""
        objects = Curves.of(rows, self._limits).objects[:, 0]
        trials = Trials(len(objects) ** 2 / math.fsum(1 / objects), independent=True)
        return SampleSize(trials, unseen_share(objects.min()) / len(objects), _is_object(rows), depends_on_size=True)

    def example_errors(self, rows: Rows) -> ExampleErrors:
        found = rows["matches"][:, 0] >> RANGES & 1
        measure = f"{self.statistic.shapes_key} missed at IoU {self.statistic.iou_thresholds[0]:g}"
        return ExampleErrors(measure, _is_object(rows).astype(np.int64) - found)

    def plots(self, rows: Rows) -> list[Plot]:
        curves, matches = Curves.of(rows, self._limits), self.statistic
        if not curves.names:
            return []
        about = curves, matches.iou_thresholds, matches.shapes_key
        return [*curve_plots(*about, side_by_side=SIDE_BY_SIDE in rows.facts), class_table(*about)]


def _is_object(rows: Rows) -> Array:
    """Return whether each entry is a true object that a detector must find, as it need not find a crowd."""
    return np.asarray((rows["rank"] < 0) & (rows["ranges"] > 0))


@dataclass(frozen=True, kw_only=True)
class BoxAP(DetectionAP):
    """COCO's average precision of boxes, and the other eleven figures of COCO's summary.

    Attributes:
        box_format: `"xyxy"` for corners, `"xywh"` for a corner and the size, or `"cxcywh"` for the centre and the size.
            It may be given to `update` instead. If neither names it, boxes are corners.
    """

    box_format: str | None = field(default=None, repr=False)  # a record does not depend on it
    _prefix = "box"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "box_format", (*BOX_FORMATS, None))

    @property
    def statistic(self) -> Matches:
        return BoxMatches(**self._matching, box_format=self.box_format)


@dataclass(frozen=True, kw_only=True)
class MaskAP(DetectionAP):
    """COCO's average precision of instance masks, and the other eleven figures of COCO's summary."""

    _prefix = "mask"

    @property
    def statistic(self) -> Matches:
        return MaskMatches(**self._matching)


register(box_ap=BoxAP(), box_ap_per_class=BoxAP(average=None), mask_ap=MaskAP(), mask_ap_per_class=MaskAP(average=None))
FAMILIES["objects"] = Family(defaults=("box_ap",))

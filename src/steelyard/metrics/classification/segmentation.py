"""How well predicted regions cover their targets: Dice and intersection over union, over the set or image by image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from steelyard.errors import InputError, option
from steelyard.metrics.classification.channel_statistics import NO_CLASS, ChannelLabels
from steelyard.metrics.classification.classes import CLASS_COUNT, class_id, class_name, ignored_class
from steelyard.metrics.classification.label_statistics import counts_by_class, encode_labels, is_multilabel
from steelyard.metrics.classification.layouts import channel_doubt
from steelyard.metrics.classification.per_class_metrics import F1, ClassMetric, Jaccard
from steelyard.metrics.counts import Counts
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.metrics.protocol import Statistic, check_choice, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.metrics.sample_size import SampleSize, trials_of_flags
from steelyard.metrics.sum_kernels import sums_by_example
from steelyard.record.exact import quotient, total, totals_by
from steelyard.record.rows import Fold, Rows, offsets_of


@dataclass(frozen=True, kw_only=True)
class OverlapMetric(ClassMetric):
    """The overlap of each class's predicted and true pixels, averaged over the classes that occur.

    Attributes:
        background: a class to leave out of the average. Unlike with `ignore_index`, its pixels still count against a
            class that is predicted there.
        only: a class to score alone, which then has an interval and a paired comparison of its own.
        per_image: score each image over the classes that it has or is predicted to have, and average the images. With
            `average=None`, each class gets the mean over the images in which it occurs.
        channels: `"first"` or `"last"`, for masks of 0 and 1 with one channel a class, which may overlap.
    """

    average: str | None = "macro"
    background: int | str | None = None
    only: int | str | None = None
    per_image: bool = False
    channels: str | None = None
    _rows_matter = "only as positions"
    _names: ClassVar[tuple[str, str]]  # of the average, and of the scores by class

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "channels", (None, "first", "last"))
        check_choice(self, "per_image", (False, True))
        for name in ("background", "only"):
            if type(label := getattr(self, name)) not in (int, str, type(None)):
                raise InputError(f"{type(self).__name__}: {name}={label!r} is not a class; give its id or its name")
        if self.per_image or self.background is not None or self.only is not None:
            check_choice(self, "average", ("macro", None) if self.per_image else ("macro", "micro", "weighted", None))

    @property
    def default_name(self) -> str:
        return self._names[self.average is None] + ("_per_image" if self.per_image else "")

    @property
    def folds(self) -> tuple[Fold, ...]:  # type: ignore[override]
        return () if self.per_image else ClassMetric.folds

    @property
    def statistic(self) -> Statistic:
        return super().statistic if self.channels is None else ChannelLabels(self.channels, self.threshold)

    def _doubt(self, rows: Rows) -> str | None:
        return None if self.channels else super()._doubt(rows) or channel_doubt(rows.facts)

    def _is_scored(self, label: Any, rows: Rows) -> bool:
        """Return whether a class, as the rows hold it, takes part in the score."""
        if self.channels and label == NO_CLASS:
            return False
        return label != class_id(self.background, rows) and (self.only is None or label == class_id(self.only, rows))

    def _scored(self, labels: Iterable[Any], rows: Rows) -> list[Any]:
        return [label for label in super()._scored(labels, rows) if self._is_scored(label, rows)]

    def _check_named_classes(self, rows: Rows) -> None:
        """Refuse a `background` or `only` that cannot be a class, since it would change nothing or leave nothing."""
        for name in ("background", "only"):
            if (given := getattr(self, name)) is None or not (labels := list(counts_by_class(rows))):
                continue
            label, count = class_id(given, rows), rows.facts.get(CLASS_COUNT) or len(rows.facts.get(CLASS_NAMES, ()))
            if isinstance(label, str) != isinstance(labels[0], str) or (count and label not in range(count)):
                shown = ", ".join(repr(class_name(own, rows)) for own in (range(count) if count else labels)[:10])
                raise InputError(f"{name}={given!r} is not among the classes ({shown}); name one of them")

    def condense(self, rows: Rows) -> Rows:
        rows = super().condense(rows)
        self._check_named_classes(rows)
        return self._by_image(rows) if self.per_image else rows

    def _by_image(self, rows: Rows) -> Rows:
        """Return the `value` of each image that has a class; or with `average=None`, of each `label` in an image."""
        if is_multilabel(rows):
            raise InputError(f"per_image needs images; if each row is one, pass {option('multilabel', False)}")
        labels, target, pred = encode_labels(rows["target"], rows["pred"])
        first = rows.spread(np.arange(len(rows))) * len(labels)
        keys, places = np.unique(np.concatenate([first + target, first + pred]), return_inverse=True)
        of_target, of_pred = np.split(places, 2)
        right = np.bincount(of_target, rows["count"] * (target == pred), len(keys))
        support, predicted = (np.bincount(side, rows["count"], len(keys)) for side in (of_target, of_pred))
        image, label = np.divmod(keys, len(labels))
        scored = np.array([own != ignored_class(rows) and self._is_scored(own, rows) for own in labels])[label]
        values = np.divide(*self._fraction(Counts(right, support, predicted)))[scored]
        classes = np.bincount(image[scored], minlength=len(rows))
        if self.average is None:
            columns, offsets = {"value": values, "label": np.array(labels)[label[scored]]}, offsets_of(classes)
        else:
            some = classes > 0
            columns = {"value": sums_by_example(values, offsets_of(classes))[some] / classes[some]}
            offsets = offsets_of(some)
        return Rows(columns, offsets, rows.weight, cluster=rows.cluster, facts=rows.facts)

    def score(self, rows: Rows) -> Any:
        if not self.per_image:
            return super().score(rows)
        values, weight = rows["value"], rows.entry_weight
        if self.average is not None:
            return ratio(total(values, weight), total(np.ones(len(values)), weight), "no class occurs")
        labels, keys = np.unique(rows["label"], return_inverse=True)
        sums, images = totals_by(keys, len(labels), values, weight), totals_by(keys, len(labels), weight)
        means = (quotient(above, below) if below else np.nan for above, below in zip(sums, images, strict=True))
        return {class_name(label, rows): mean for label, mean in zip(labels.tolist(), means, strict=True)}

    def score_resamples(self, resamples: Resamples) -> Any:
        if not self.per_image:
            return super().score_resamples(resamples)
        return None if self.average is None else resamples.mean(resamples.rows["value"])

    def notes(self, rows: Rows) -> list[str]:
        notes = super().notes(rows)
        if self.per_image and self.average and (empty := len(rows) - len(rows["value"])):
            notes.append(
                f"{self.default_name} leaves out {empty:,} of {len(rows):,} images, in which no scored class is either "
                "true or predicted"
            )
        return notes

    def sample_size(self, rows: Rows) -> SampleSize:
        return SampleSize(trials_of_flags(rows, rows["value"])) if self.per_image else super().sample_size(rows)


@dataclass(frozen=True, kw_only=True)
class MeanIoU(OverlapMetric, Jaccard):
    """Each class's intersection over union across all pixels of the set, averaged over the classes that occur."""

    _names = "mean_iou", "iou_per_class"


@dataclass(frozen=True, kw_only=True)
class Dice(OverlapMetric, F1):
    """Each class's Dice coefficient across all pixels of the set, averaged over the classes that occur.

    >>> import steelyard as sy
    >>> masks = {"target": [[[0, 1], [1, 2]]], "preds": [[[1, 1], [1, 2]]]}
    >>> dict(sy.evaluate(["dice_per_class", Dice(background=0)], **masks))
    {'dice_per_class': {0: 0.0, 1: 0.8, 2: 1.0}, 'dice': 0.9}
    """

    _names = "dice", "dice_per_class"


for _kind in (MeanIoU, Dice):
    register(**{metric.default_name: metric for metric in (_kind(), _kind(average=None), _kind(per_image=True))})

"""How close images are to their references: PSNR and SSIM."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from steelyard.errors import InputError
from steelyard.metrics.evidence import ExampleErrors
from steelyard.metrics.images.statistics import FILLS_RANGE, WINDOWS, PixelErrors, Similarity, decibels
from steelyard.metrics.means import MeanOverPositions, scores_from_sums, sums
from steelyard.metrics.protocol import Statistic, check_choice, check_number, ratio, spell_metric
from steelyard.metrics.registry import register
from steelyard.metrics.resamples import Resamples
from steelyard.record.exact import rounded
from steelyard.record.rows import Rows


@dataclass(frozen=True, kw_only=True)
class ImageMetric(MeanOverPositions):
    """The mean over images of a score of `preds` against `target`. Examples may differ in size.

    Attributes:
        data_range: the distance from the lowest possible value to the highest, such as 255 for bytes, 1 for values from
            0 to 1, and 2 for values from -1 to 1. It must be given, since neither a dtype nor the data can tell it.
    """

    data_range: float | None = None
    greater_is_better = True
    target_kind = "images"

    def __post_init__(self) -> None:
        if self.data_range is not None:
            check_number(self, "data_range", 1e-50, 1e50)

    def require_options(self) -> None:
        if self.data_range is None:
            name = self.default_name
            raise InputError(
                f"{name} depends on the range of the pixels' values, which is never guessed; use "
                f"{spell_metric(f'{name}(data_range=255)')} for 0 to 255, 1 for 0 to 1, or 2 for -1 to 1"
            )

    @property
    def _range(self) -> float:
        return float(self.data_range or 0)

    def notes(self, rows: Rows) -> list[str]:
        if FILLS_RANGE.format(self._range) in rows.facts:
            return []
        return [f"no target spans a hundredth of data_range={self._range:g}; check that the images are on that scale"]

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors(self.default_name, rows["sum"], are_scores=True)


@dataclass(frozen=True, kw_only=True)
class PSNR(ImageMetric):
    """The peak signal-to-noise ratio in decibels, 10 log10(`data_range`² / mean squared error), averaged over images.

    An image without any error has an infinite PSNR, and so has the mean. With `pooled`, there is one mean squared error
    over all values of the set, as in torchmetrics by default.

    >>> import steelyard as sy
    >>> sy.evaluate([PSNR(data_range=100)], preds=[[[1, 1], [1, 99]]], target=[[[0, 0], [0, 100]]])["psnr"]
    40.0
    """

    pooled: bool = False

    @property
    def statistic(self) -> Statistic:
        return PixelErrors(self._range)

    def score(self, rows: Rows) -> Any:
        if not self.pooled:
            return super().score(rows)
        totals = rows.totals(sums)
        return decibels(self._range, rounded(ratio(totals["squared_error"], totals["values"])))

    def score_resamples(self, resamples: Resamples) -> Any:
        return scores_from_sums(self, resamples) if self.pooled else super().score_resamples(resamples)

    def notes(self, rows: Rows) -> list[str]:
        if self.pooled or rows.totals(sums)["sum"] != math.inf:
            return super().notes(rows)
        return ["an image equals its target, so the mean PSNR is infinite; pooled=True takes one error over all images"]


@dataclass(frozen=True, kw_only=True)
class SSIM(ImageMetric):
    """The structural similarity of Wang et al., from -1 to 1, averaged over windows, channels and then images.

    Attributes:
        window: `"gaussian"` is the paper's, 11 pixels wide with a deviation of 1.5. `"uniform"` is scikit-image's
            default, 7 pixels wide with sample variances. Windows lie wholly inside the image.
        channels: `"first"` or `"last"`. It is needed only if there are as many channels as the window is wide.
    """

    window: str = "gaussian"
    channels: str | None = None
    bounds = (-1, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "window", WINDOWS)
        check_choice(self, "channels", (None, "first", "last"))

    @property
    def statistic(self) -> Statistic:
        return Similarity(self._range, self.window, self.channels)


register(psnr=PSNR(), ssim=SSIM())

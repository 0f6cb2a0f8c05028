"""What `score` hands to a reader: the opened files of one set, and the command's options."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from steelyard.errors import InputError
from steelyard.files.source import Source
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import Metrics, resolve
from steelyard.predictions.options import ScoreOptions

_FOR_LABELS = ("classes", "positive", "threshold", "multilabel", "skip_empty")


@dataclass(frozen=True)
class SetFiles:
    """The files that were given as one set.

    Attributes:
        gold: the files of `--gold`, if there are any.
        saving: whether the run is saved with `--out`, so that what people read of each example is worth keeping.
    """

    sources: list[Source]
    gold: list[Source]
    options: ScoreOptions
    saving: bool = False

    def asks_for(self, kind: str) -> bool:
        """Return whether a metric that takes this kind of target was asked for."""
        return any(metric.target_kind == kind for metric in resolve(self.options.metrics).values())

    def metrics(self, what: str, kind: str, defaults: Metrics) -> dict[str, Metric]:
        """Return the metrics that were asked for, or the defaults. All must take this kind of target.

        `what` says in a message what the files are, as in "a TREC run".
        """
        metrics = resolve(self.options.metrics or defaults)
        for name, metric in metrics.items():
            if metric.target_kind != kind:
                usual = ", ".join(resolve(defaults))
                raise InputError(f"{self.sources[0].name} is {what}, which {name} cannot score; ask for {usual}")
        return metrics

    def refuse_table_options(self, what: str, *, but: Collection[str] = ()) -> None:
        """Refuse the options that name columns or describe labels, which would have no effect on these files."""
        options = self.options
        given = [*options.columns, *(name for name, value in options.reading.items() if value is not None)]
        given += [name for name in _FOR_LABELS if _is_given(getattr(options, name))]
        for name in given:
            if name != "encoding" and name not in but:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} is for tables, and {self.sources[0].name} is {what}; leave it out")


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value not in ((), [])

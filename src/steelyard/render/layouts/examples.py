"""What is shown of records: plots, the worst examples, and those that changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steelyard.metrics.evidence import MarkedText, Plot, TablePlot
from steelyard.render.blocks import Block, Json, PlotBlock, TableBlock

_MOST_POSITIONS = 8


@dataclass(frozen=True)
class WorstExamples:
    """Examples in the order of a `measure`. Each has its `id` and `size`, and perhaps labels, text and a thumbnail."""

    title: str
    measure: str
    examples: Sequence[Json]


@dataclass(frozen=True)
class Evidence:
    """What is shown of a set's records, beside its scores.

    Attributes:
        right: how many labels were right, of how many, and whether those are positions rather than examples.
        thumbnails: the images of the examples that changed, by id.
    """

    right: tuple[int, int, bool] | None = None
    plots: Sequence[Plot] = ()
    worst: Sequence[WorstExamples] = ()
    thumbnails: Mapping[Any, bytes | None] = field(default_factory=dict)

    def plot_blocks(self) -> list[Block]:
        """Return the plots side by side, and then the tables that stand in for plots."""
        tables = [
            TableBlock(plot.title, plot.headers, [list(map(str, line)) for line in plot.lines])
            for plot in self.plots
            if isinstance(plot, TablePlot)
        ]
        return [PlotBlock([plot for plot in self.plots if not isinstance(plot, TablePlot)]), *tables]


def worst_table(worst: WorstExamples) -> TableBlock:
    """Return the table of the worst examples."""
    labels = ("target", "prediction")
    rows = [
        (str(each["id"]), f"{each['size']:.4g}", *_labels(each, labels), each.get("thumbnail") or "", _text(each))
        for each in worst.examples
    ]
    marked = any(isinstance(each.get("target"), MarkedText) for each in worst.examples)
    note = "The texts are shown as they were scored, after any normaliser, with the errors marked." if marked else ""
    return TableBlock(worst.title, ("id", worst.measure, *labels, "image", "text"), rows, note)


def changed_table(examples: Sequence[Json], most_each: int, thumbnails: Mapping[Any, bytes | None]) -> TableBlock:
    """Return the table of the first examples of each kind of change."""
    kinds = ([each for each in examples if each["change"] == kind] for kind in ("broken", "fixed", "changed"))
    shown = [each for kind in kinds for each in kind[:most_each]]
    labels = ("target", "a", "b")
    rows = [
        (
            str(each["id"]),
            each["change"],
            _amount(each.get("worse_by")),
            _label(each.get("query")),
            *_labels(each, labels),
            thumbnails.get(each["id"]) or "",
            _text(each),
        )
        for each in shown
    ]
    return TableBlock("Changed examples", ("id", "change", "worse by", "query", *labels, "image", "text"), rows)


def _amount(size: float | None) -> str:
    return "" if size is None else f"{size:.4g}"


def _text(example: Json) -> str:
    """Return an example's text, or its pair of texts on two lines."""
    texts = [example[name] for name in ("text", "text_pair") if example.get(name) is not None]
    return "\n".join(" ".join(map(str, text)) if isinstance(text, list) else str(text) for text in texts)


def _label(label: Any) -> str:
    if label is None:
        return ""
    if isinstance(label, MarkedText):
        return label
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def _labels(example: Json, names: Sequence[str]) -> list[str]:
    """Return an example's labels of these names. Sequences of tags are shown only where the last two differ."""
    labels = [example.get(name) for name in names]
    old, new = labels[-2:]
    if not (isinstance(old, list) and isinstance(new, list) and len(old) == len(new)):
        return list(map(_label, labels))
    words = example.get("text") or ()
    if isinstance(words, str):
        words = words.split(" ")
    if len(words) != len(old):
        words = range(len(old))
    places = [place for place in range(len(old)) if old[place] != new[place]]
    more = "\n..." if len(places) > _MOST_POSITIONS else ""
    return [
        "\n".join(f"{words[place]}: {tags[place]}" for place in places[:_MOST_POSITIONS]) + more if tags else ""
        for tags in labels
    ]

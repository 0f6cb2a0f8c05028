"""The kinds of task, one module each."""

from __future__ import annotations

from steelyard.text.kinds import classification, lm, ner, regression
from steelyard.text.kinds.base import Kind
from steelyard.text.tasks import KindName

KINDS: dict[KindName, Kind] = {"classification": classification, "regression": regression, "ner": ner, "lm": lm}

"""Steelyard: the validation side of model training.

Names load at first use, so that importing the package costs almost nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steelyard import metrics as metrics
    from steelyard import nested as nested
    from steelyard import parity as parity
    from steelyard import testing as testing
    from steelyard import text as text
    from steelyard.analysis.comparison import compare as compare
    from steelyard.analysis.report import Report as Report
    from steelyard.analysis.scoring import score as score
    from steelyard.collector import Collector as Collector
    from steelyard.core.exact import exact_sum as exact_sum
    from steelyard.core.merging import merge as merge
    from steelyard.core.record import Record as Record
    from steelyard.distributed.sampler import ShardSampler as ShardSampler
    from steelyard.errors import InputError as InputError
    from steelyard.errors import RankError as RankError
    from steelyard.evaluator import Evaluator as Evaluator
    from steelyard.evaluator import compute_all as compute_all
    from steelyard.evaluator import evaluate as evaluate
    from steelyard.render.page import page as page
    from steelyard.stopping import BestCheckpoints as BestCheckpoints
    from steelyard.stopping import EarlyStopper as EarlyStopper

__version__ = "0.1.0"

_MODULES = ("metrics", "nested", "parity", "testing", "text")
_HOMES = {
    "BestCheckpoints": "stopping",
    "Collector": "collector",
    "EarlyStopper": "stopping",
    "Evaluator": "evaluator",
    "InputError": "errors",
    "RankError": "errors",
    "Record": "core.record",
    "Report": "analysis.report",
    "ShardSampler": "distributed.sampler",
    "compare": "analysis.comparison",
    "compute_all": "evaluator",
    "evaluate": "evaluator",
    "exact_sum": "core.exact",
    "merge": "core.merging",
    "page": "render.page",
    "score": "analysis.scoring",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

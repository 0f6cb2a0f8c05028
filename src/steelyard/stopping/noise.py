"""Is a gain more than the luck of the validation set?"""

from __future__ import annotations

import base64
from typing import Any

from steelyard.errors import InputError
from steelyard.stopping.watch import Reading


def _record_of(reading: Reading) -> Any:
    record = getattr(reading.holder, "record", None)
    if record is None or record.folded is not None:
        raise InputError(
            "beyond_noise compares examples, so step needs a report made with keep='rows', not a number;"
            " on several ranks pass sync=True too, since only rank 0 holds the examples"
        )
    return record


def remember(reading: Reading) -> str:
    """The record behind a reading, as text that JSON can hold."""
    return base64.b64encode(_record_of(reading).to_bytes()).decode()


def p_value(remembered: str, reading: Reading, metric: Any) -> float:
    """The two-sided p of the paired comparison between a remembered record and a reading's."""
    from steelyard.analysis.comparing.comparison import compare_silently
    from steelyard.analysis.rescoring import stored_metrics
    from steelyard.record.record import Record

    before, now = Record.from_bytes(base64.b64decode(remembered)), _record_of(reading)
    metric = metric or stored_metrics(now).get(reading.key)
    if metric is None:
        raise InputError(f"a record holds no code, so for beyond_noise pass the metric {reading.key} itself as monitor")
    return float(compare_silently(before, now, {reading.key: metric}).metrics[reading.key].p)

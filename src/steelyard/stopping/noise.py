"""Testing whether a gain is larger than the sampling noise of the validation set."""

from __future__ import annotations

import base64
from typing import Any

from steelyard.errors import InputError
from steelyard.stopping.monitor import MonitoredValue


def _locate(current: MonitoredValue) -> tuple[Any, str]:
    """Return the report whose record gave a value, and the value's name there. For a head, that is its own report."""
    report: Any = current.container
    own, name = report.locate(current.key) if hasattr(report, "locate") else (report, current.key)
    return own, name


def _record_of(current: MonitoredValue) -> Any:
    record = getattr(_locate(current)[0], "record", None)
    if record is None or record.folded is not None:
        raise InputError(
            "beyond_noise compares examples, so step needs a report made with keep='rows', not a number;"
            " on several ranks pass sync=True too, since only rank 0 holds the examples"
        )
    return record


def serialize_record(current: MonitoredValue) -> str:
    """Return the record from which a value was scored, as text that JSON can hold."""
    return base64.b64encode(_record_of(current).to_bytes()).decode()


def p_value(serialized: str, current: MonitoredValue, metric: Any) -> float:
    """Return the two-sided p-value of the paired comparison between a serialized record and the current one."""
    from steelyard.analysis.comparing.comparison import compare_silently
    from steelyard.analysis.rescoring import stored_metrics
    from steelyard.record.record import Record

    before, now = Record.from_bytes(base64.b64decode(serialized)), _record_of(current)
    name = _locate(current)[1]
    metric = metric or stored_metrics(now).get(name)
    if metric is None:
        raise InputError(f"a record holds no code, so for beyond_noise pass the metric {name} itself as monitor")
    return float(compare_silently(before, now, {name: metric}).metrics[name].p)

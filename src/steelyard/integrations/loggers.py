"""Sending values to loggers, under names that each of them accepts."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from steelyard.errors import InputError
from steelyard.integrations.naming import logged_values

_WORDS = {"@": "_at_", "=": "_eq_"}
_REFUSED = r"[^\w/. -]" if os.name == "nt" else r"[^\w/. :-]"
_NOT_ASCII = r"[^A-Za-z0-9_/. -]"  # Lightning and transformers remove or replace these before MLflow sees them
_NO_FILE_NAME = r"^\.\.|(?<![^/])\.{0,2}(?:/|$)"  # MLflow may keep a metric in a file, with its name as the path
_LONGEST = 250
_MLFLOW = {"mlflow", "mlflowlogger", "mlflowcallback", "mlflowtracker"}  # the package, and the trainers' classes


class Loggers:
    """Decides which values of a report are logged, and sends them to the `log=` of a `Validation`."""

    def __init__(self, log: Any, *, slices: bool, intervals: bool) -> None:
        if not (log is None or callable(log) or hasattr(log, "add_scalar")):
            raise InputError(f"log= takes a TensorBoard writer or a function of (values, step=), not {log!r}")
        self._log, self._slices, self._intervals = log, slices, intervals
        self._is_mlflow = is_mlflow(log)
        self._names: set[str] = set()  # all that `values` has given
        self._in_mlflow: dict[bool, dict[str, str]] = {False: {}, True: {}}  # by `ascii_only`: sent name to own name

    def values(self, reports: Mapping[str, Mapping[str, Any]], pattern: str = "{set}/{metric}") -> dict[str, float]:
        values = logged_values(reports, pattern, slices=self._slices, intervals=self._intervals)
        self._names.update(values)
        return values

    def send(self, values: dict[str, float], step: int | None) -> None:
        if hasattr(self._log, "add_scalar"):
            for name, value in values.items():
                self._log.add_scalar(name, value, step)
        elif self._log is not None:
            try:
                self._log(self.for_mlflow(values) if self._is_mlflow else values, step=step)
            except Exception as error:
                # Only its refusal shows that a function of the user's own passes the values on to MLflow.
                if self._is_mlflow or not is_mlflow(error) or self.for_mlflow(values).keys() == values.keys():
                    raise
                self._is_mlflow = True
                self.send(values, step)

    def for_mlflow(self, values: Mapping[str, Any], *, ascii_only: bool = False) -> dict[str, Any]:
        """Return the values with Steelyard's own under names that MLflow accepts, no two of them alike."""
        owners, renamed = self._in_mlflow[ascii_only], {}
        for name, value in values.items():
            sent = name
            if name in self._names:
                sent = _accepted_name(name, ascii_only)
                if (sent != name and sent in values) or owners.setdefault(sent, name) != name:
                    sent = _with_hash(sent, name)
            renamed[sent] = value
        return renamed


def _accepted_name(name: str, ascii_only: bool) -> str:
    """Return the name if MLflow accepts it, and else a readable one, which ends in a hash if anything was lost.

    >>> [_accepted_name(name, False) for name in ("dev/f1", "dev/lang=en/ndcg@2", "dev/f1_per_class/C++")]
    ['dev/f1', 'dev/lang_eq_en/ndcg_at_2', 'dev/f1_per_class/C__-8b0d34f9']
    """
    spelled = name.translate(str.maketrans(_WORDS))
    accepted = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spelled)) if ascii_only else spelled
    accepted = re.sub(_NO_FILE_NAME, r"_\g<0>", re.sub(_NOT_ASCII if ascii_only else _REFUSED, "_", accepted))
    is_reversible = accepted == spelled and (spelled == name or not any(word in name for word in _WORDS.values()))
    return accepted if is_reversible and len(accepted.encode()) <= _LONGEST else _with_hash(accepted, name)


def _with_hash(accepted: str, name: str) -> str:
    suffix = "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return accepted.encode()[: _LONGEST - len(suffix)].decode(errors="ignore") + suffix


def is_mlflow(thing: Any) -> bool:
    """Return whether this is a function or an error of MLflow's, or a trainer's logger that writes to it."""
    thing = thing.func if isinstance(thing, functools.partial) else thing
    names = [str(getattr(thing, "__module__", "")), *(kind.__name__ for kind in type(thing).__mro__)]
    return any(name.lower().partition(".")[0] in _MLFLOW for name in names)


def renaming_for_mlflow(loggers: Iterable[Any], method: str, rename: Callable[[Any], Any]) -> contextlib.ExitStack:
    """Make each of a trainer's loggers that writes to MLflow `rename` the dict given to `method`, until this is closed.

    The trainer and its other loggers keep the names as they are, so a `monitor=` finds them.
    """
    undo = contextlib.ExitStack()
    for logger in filter(is_mlflow, loggers):
        if method not in vars(logger):
            setattr(logger, method, functools.partial(_call_renamed, getattr(logger, method), rename))
            undo.callback(delattr, logger, method)
    return undo


def _call_renamed(original: Any, rename: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
    def renamed(argument: Any) -> Any:
        return rename(argument) if isinstance(argument, dict) else argument

    return original(*map(renamed, args), **{key: renamed(argument) for key, argument in kwargs.items()})

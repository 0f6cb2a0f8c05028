"""The proof that saved batches came from the model that would run now, where a hash of its weights cannot show that."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from steelyard.models import factory, sources
from steelyard.models.calling import forward_hooks, is_stock
from steelyard.models.protocol import Model
from steelyard.runner.plan import Plan
from steelyard.runner.worker import run_batch
from steelyard.runs.journal import FinishedBatch

_REPEATED_BATCHES = 3
_LEAST_NOISE, _TIMES_NOISE = 1e-4, 3


def make_model_check(model: Model, plan: Plan) -> ModelCheck | None:
    """Return the check of saved batches for a model whose signature does not identify all that it runs."""
    spec = model.info.spec
    if model.info.is_server:
        return ServerCheck(model)
    has_own_code = spec.in_memory or factory.matches(spec.source) or spec.trust_remote_code
    return CodeCheck(model, plan) if has_own_code else None


class CodeCheck:
    """Tells whether a model with code of its own is the one that made some saved batches.

    Its source files and its settings must be the same, and a few of the batches must give the same bits again, which
    shows a change in anything else that the code reads. Code that was defined in memory has no file that could
    prove it unchanged.
    """

    reason = "the model's own code may have changed, so the saved batches were run again"

    def __init__(self, model: Model, plan: Plan) -> None:
        self._model, self._plan = model, plan
        spec, module = model.info.spec, model.info.module
        layers = [] if module is None else list(module.modules())
        own = [layer for layer in layers if not is_stock(layer) or any(forward_hooks(layer))]
        modules, entry = [type(layer).__module__ for layer in own], []
        if factory.matches(spec.source):
            entry = [factory.module_name(spec.source), spec.source.rpartition(":")[2]]
            modules.append(entry[0])
        self._packages = {name.partition(".")[0] for name in modules} - {"torch", "transformers", "steelyard"}
        self._provable = not (spec.in_memory and own) and "__main__" not in self._packages
        self._settings = hashlib.sha256(repr([entry, *map(_settings_of, layers)]).encode()).hexdigest()
        self._sources: dict[str, str | None] = {}
        self.fingerprint()

    def fingerprint(self) -> dict[str, Any] | None:
        """Return what to store with the batches run so far. Each file is read when it is first seen to be in use."""
        for name in () if self._model.info.spec.in_memory else sources.users_modules(self._packages):
            if name not in self._sources:
                self._sources[name] = sources.source_hash(name)
        return {"settings": self._settings, "sources": dict(self._sources)} if self._provable else None

    def unchanged(self, fingerprints: Sequence[Mapping[str, Any] | None], batches: Mapping[int, FinishedBatch]) -> bool:
        """Return whether the batches, which were stored with these fingerprints, are proved to be this model's."""
        saved = set()
        for each in fingerprints:
            if not self._provable or each is None or each["settings"] != self._settings:
                return False
            saved |= each["sources"].items()
        if any(sources.source_hash(name) != digest for name, digest in saved):
            return False
        numbers = sorted(batches)
        spread = np.unique(np.linspace(0, len(numbers) - 1, _REPEATED_BATCHES).astype(int))
        return all(self._repeats(numbers[index], batches[numbers[index]]) for index in spread)

    def _repeats(self, number: int, saved: FinishedBatch) -> bool:
        return bool(run_batch(self._plan.task, self._model, self._plan.take(number)).equals(saved.outputs))


def _settings_of(layer: Any) -> list[Any]:
    """Return a layer's class and the plain values that it was set up with, but for its mode and where it lay."""
    config = vars(layer).get("config")
    values = vars(layer) | getattr(config, "__dict__", {})
    plain = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
    kept = sorted(item for item in plain.items() if not item[0].endswith(("training", "name_or_path")))
    return [type(layer).__qualname__, kept]


class ServerCheck:
    """Tells whether a server has the model that made some saved batches. Its address and its model's name do not.

    Its answer to a fixed prompt must be what it was, as far as two answers in a row are the same now.
    """

    reason = "the server now answers otherwise, so it may have another model, and the saved batches were run again"

    def __init__(self, model: Model) -> None:
        self._model = model
        self._answer = model.fingerprint()  # now, since the server may be gone when the batches are saved

    def fingerprint(self) -> dict[str, Any] | None:
        """Return what to store with the batches run so far."""
        return self._answer

    def unchanged(self, fingerprints: Sequence[Mapping[str, Any] | None], batches: Mapping[int, Any]) -> bool:
        """Return whether the batches, which were stored with these fingerprints, are this model's."""
        gaps = [np.inf if saved is None else _gap(saved, self._answer) for saved in fingerprints]
        return all(gap <= _LEAST_NOISE or gap <= _TIMES_NOISE * self._noise < np.inf for gap in gaps)

    @functools.cached_property
    def _noise(self) -> float:
        return _gap(self._model.fingerprint(), self._answer)


def _gap(a: Mapping[str, Any], b: Mapping[str, Any]) -> float:
    """Return the largest difference between two answers' log-probabilities, or infinity if their texts differ."""
    old, new = a["log_probabilities"], b["log_probabilities"]
    if a["text"] != b["text"] or len(old) != len(new):
        return np.inf
    return float(np.abs(np.subtract(old, new)).max(initial=0))


ModelCheck: TypeAlias = CodeCheck | ServerCheck

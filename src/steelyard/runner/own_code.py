"""The proof that saved batches came from the code that would run now. A hash of the weights says nothing of that."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steelyard.models import factory, machine, sources
from steelyard.models.base import Model
from steelyard.models.forward import is_stock
from steelyard.models.outputs import run_batch

if TYPE_CHECKING:
    from steelyard.runner.plan import Plan
    from steelyard.runs.journal import Outputs

_REPEATED_BATCHES = 3


def has_own_code(model: Model) -> bool:
    """Return whether the model may run code that the versions in its signature do not identify."""
    return model.held or factory.matches(model.spec.source) or model.spec.trust_remote_code


class CodeCheck:
    """Tells whether a model with code of its own is the one that made some saved batches.

    Its source files and its settings must be the same, and a few of the batches must give the same bits again, which
    shows a change in anything else that the code reads. Code that was defined in memory has no file that could
    prove it unchanged.
    """

    def __init__(self, model: Model, plan: Plan) -> None:
        self._model, self._plan = model, plan
        layers = [] if model.module is None else list(model.module.modules())
        own = [layer for layer in layers if not is_stock(layer) or layer._forward_hooks or layer._forward_pre_hooks]
        function = model.spec.source.rpartition(":")[2] if factory.matches(model.spec.source) else ""
        modules = [type(layer).__module__ for layer in own]
        modules += [factory.module_name(model.spec.source)] if function else []
        self._entry = [modules[-1], function] if function else []
        self._packages = {name.partition(".")[0] for name in modules} - {"torch", "transformers", "steelyard"}
        self._provable = not (model.held and own) and "__main__" not in self._packages
        self._settings = hashlib.sha256(repr([self._entry, *map(_settings_of, layers)]).encode()).hexdigest()
        self._sources: dict[str, str | None] = {}
        self.fingerprint()

    def fingerprint(self) -> dict[str, Any] | None:
        """Return what to store with the batches run so far. Each file is read when it is first seen to be in use."""
        for name in () if self._model.held else sources.users_modules(self._packages):
            if name not in self._sources:
                self._sources[name] = sources.source_hash(name)
        return {"settings": self._settings, "sources": dict(self._sources)} if self._provable else None

    def unchanged(self, fingerprints: Sequence[Mapping[str, Any] | None], outputs: Outputs) -> bool:
        """Return whether the outputs, which were stored with these fingerprints, are proved to be this model's."""
        saved = set()
        for each in fingerprints:
            if not self._provable or each is None or each["settings"] != self._settings:
                return False
            saved |= each["sources"].items()
        if any(sources.source_hash(name) != digest for name, digest in saved):
            return False
        numbers = sorted(outputs.batches)
        spread = np.unique(np.linspace(0, len(numbers) - 1, _REPEATED_BATCHES).astype(int))
        return all(self._repeats(numbers[index], outputs) for index in spread)

    def _repeats(self, number: int, outputs: Outputs) -> bool:
        name, places = outputs.batches[number]
        with machine.threads(self._model.spec.threads):
            return np.array_equal(run_batch(self._model, self._plan.inputs(number)), outputs[name][places])


def _settings_of(layer: Any) -> list[Any]:
    """Return a layer's class and the plain values that it was set up with, but for its mode and where it lay."""
    config = vars(layer).get("config")
    values = vars(layer) | getattr(config, "__dict__", {})
    plain = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
    kept = sorted(item for item in plain.items() if not item[0].endswith(("training", "name_or_path")))
    return [type(layer).__qualname__, kept]

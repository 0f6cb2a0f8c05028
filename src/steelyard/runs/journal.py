"""A plan's outputs as they come in, and the parts on disk from which a broken run goes on."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from steelyard.arrays.frameworks import Array
from steelyard.runner.packing import seal, unseal
from steelyard.runs.folder import RunWriter
from steelyard.utils.atomic import atomic_write

if TYPE_CHECKING:
    from steelyard.runner.own_code import CodeCheck

_SAVE_SECONDS = 2.0
_AND = " + "
OUTPUTS_FILE = "outputs.bin"


class Outputs(dict[str, Array]):
    """Each set's outputs in input order: one row an example, a word (`ner`) or a window (`lm`)."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._rows = rows
        self.batches: dict[int, tuple[str, Array]] = {}
        """The set and the rows of each batch that is in."""
        self._hardware: dict[int, str] = {}

    def add(self, number: int, name: str, places: Array, values: Array, hardware: str) -> None:
        """Take one batch's outputs, and the hardware that made them."""
        if name not in self:
            self[name] = np.zeros((self._rows[name], *values.shape[1:]), values.dtype)
        self[name][places] = values
        self.batches[number], self._hardware[number] = (name, places), hardware

    def clear(self) -> None:
        """Forget every batch."""
        super().clear()
        self.batches, self._hardware = {}, {}

    def hardware(self, numbers: Iterable[int] | None = None) -> str:
        """All the hardware that these batches ran on, or else that any did, as one text."""
        each = {self._hardware[number] for number in (self.batches if numbers is None else numbers)}
        return _AND.join(sorted({name for names in each for name in names.split(_AND)}))

    @property
    def warnings(self) -> list[str]:
        """What to say if the batches did not all run on the same hardware."""
        mixed = f"the batches ran on different hardware ({self.hardware()}), whose last bits may differ"
        return [mixed] if _AND in self.hardware() else []

    def export(self, numbers: list[int]) -> tuple[dict[str, Any], dict[str, Array]]:
        """Some batches, as a header and arrays."""
        arrays: dict[str, Array] = {}
        for number in numbers:
            name, places = self.batches[number]
            arrays |= {f"{number}.places": places, f"{number}.values": self[name][places]}
        listed = [(number, self.batches[number][0]) for number in numbers]
        return {"batches": listed, "hardware": self.hardware(numbers)}, arrays

    def absorb(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Take what `export` gave."""
        for number, name in header["batches"]:
            self.add(number, name, arrays[f"{number}.places"], arrays[f"{number}.values"], header["hardware"])


class Journal:
    """Saves new batches every few seconds, each time in a file of its own with a checksum."""

    def __init__(self, folder: RunWriter, identity: str, outputs: Outputs, code: CodeCheck | None) -> None:
        """Put what earlier attempts at this run saved into `outputs`.

        A model with `code` of its own runs again if it had finished, or if that code is not proved to be unchanged.
        """
        self._folder, self._outputs, self._code = folder.parts, outputs, code
        self._header = {"run": hashlib.sha256(identity.encode()).hexdigest()}
        self.warnings: list[str] = []
        fingerprints: dict[Path, Any] = {}
        for path in [*(() if code else folder.path.glob(OUTPUTS_FILE)), *sorted(self._folder.glob("*.part"))]:
            found = unseal(path.read_bytes())
            if found is None or found[0]["run"] != self._header["run"]:
                self.warnings.append(f"the saved part {path.name} was damaged, so its batches were run again")
                path.unlink()
                continue
            outputs.absorb(*found)
            fingerprints[path] = found[0].get("code")
        if code and fingerprints and not code.unchanged(list(fingerprints.values()), outputs):
            self.warnings.append("the model's own code may have changed, so the saved batches were run again")
            outputs.clear()
            for path in fingerprints:
                path.unlink()
        self._saved, self._when = len(outputs.batches), time.monotonic()

    def save_if_due(self) -> None:
        """Save, if the last time was a while ago."""
        if time.monotonic() - self._when >= _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        """Write the batches that are not on disk yet."""
        if new := list(self._outputs.batches)[self._saved :]:
            with atomic_write(self._folder / f"{secrets.token_hex(8)}.part") as scratch:
                scratch.write_bytes(self._sealed(new, {"code": self._code and self._code.fingerprint()}, {}))
        self._saved, self._when = self._saved + len(new), time.monotonic()

    def whole(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, bytes]:
        """All the batches, and whatever else is given, as a file for the finished folder."""
        return {OUTPUTS_FILE: self._sealed(sorted(self._outputs.batches), header, arrays)}

    def _sealed(self, numbers: list[int], header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
        listed, batches = self._outputs.export(numbers)
        return seal({**self._header, **header, **listed}, {**arrays, **batches})

    @contextlib.contextmanager
    def saving_on_failure(self) -> Iterator[None]:
        """If the block breaks off, save what there is. Bad input is no such case: running again would not help."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, ValueError):
                with contextlib.suppress(OSError):
                    self.save()
            raise

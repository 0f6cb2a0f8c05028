"""A plan's outputs as they come in, and the parts on disk from which a broken run goes on."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array
from steelyard.core.atomic import whole_file
from steelyard.files.run_folder import RunWriter
from steelyard.text.packing import seal, unseal

_SAVE_SECONDS = 2.0
OUTPUTS_FILE = "outputs.bin"


class Outputs(dict[str, Array]):
    """Each set's outputs in input order: one row an example, a word (`ner`) or a window (`lm`)."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._rows = rows
        self.batches: dict[int, tuple[str, Array]] = {}
        """The set and the rows of each batch that is in."""

    def add(self, number: int, name: str, places: Array, values: Array) -> None:
        """Take one batch's outputs."""
        if name not in self:
            self[name] = np.zeros((self._rows[name], *values.shape[1:]), values.dtype)
        self[name][places] = values
        self.batches[number] = name, places

    def export(self, numbers: list[int]) -> tuple[list[tuple[int, str]], dict[str, Array]]:
        """Some batches, as a list for a header and arrays."""
        arrays: dict[str, Array] = {}
        for number in numbers:
            name, places = self.batches[number]
            arrays |= {f"{number}.places": places, f"{number}.values": self[name][places]}
        return [(number, self.batches[number][0]) for number in numbers], arrays

    def absorb(self, listed: list[tuple[int, str]], arrays: Mapping[str, Array]) -> None:
        """Take what `export` gave."""
        for number, name in listed:
            self.add(number, name, arrays[f"{number}.places"], arrays[f"{number}.values"])


class Journal:
    """Saves new batches every few seconds, each time in a file of its own with a checksum."""

    def __init__(self, folder: RunWriter, identity: str, hardware: str, outputs: Outputs, *, reuse: bool) -> None:
        """Put what earlier attempts at this run saved into `outputs`; with `reuse`, also one that finished."""
        self._folder, self._outputs = folder.parts, outputs
        self._header = {"run": hashlib.sha256(identity.encode()).hexdigest(), "hardware": hardware}
        self.warnings: list[str] = []
        elsewhere = set()
        for path in [*(folder.path.glob(OUTPUTS_FILE) if reuse else ()), *sorted(self._folder.glob("*.part"))]:
            found = unseal(path.read_bytes())
            if found is None or found[0]["run"] != self._header["run"]:
                self.warnings.append(f"the saved part {path.name} was damaged, so its batches were run again")
                path.unlink()
                continue
            outputs.absorb(found[0]["batches"], found[1])
            elsewhere |= {found[0]["hardware"]} - {hardware}
        if elsewhere:
            self.warnings.append(f"some batches ran on {', '.join(sorted(elsewhere))}, whose last bits may differ")
        self._saved, self._when = len(outputs.batches), time.monotonic()

    def save_if_due(self) -> None:
        """Save, if the last time was a while ago."""
        if time.monotonic() - self._when >= _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        """Write the batches that are not on disk yet."""
        if new := list(self._outputs.batches)[self._saved :]:
            with whole_file(self._folder / f"{secrets.token_hex(8)}.part") as scratch:
                scratch.write_bytes(self._sealed(new, {}, {}))
        self._saved, self._when = self._saved + len(new), time.monotonic()

    def whole(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, bytes]:
        """All the batches, and whatever else is given, as a file for the finished folder."""
        return {OUTPUTS_FILE: self._sealed(sorted(self._outputs.batches), header, arrays)}

    def _sealed(self, numbers: list[int], header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
        listed, batches = self._outputs.export(numbers)
        return seal({**self._header, **header, "batches": listed}, {**arrays, **batches})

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

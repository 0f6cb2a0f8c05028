"""The `--out` folder: claimed before the work starts, filled when it is done, and read by other commands.

run.json                          format, which run this is, its sets and files; says "finished" last of all
report.json                       what --json prints
sets/NAME/record.parquet          the record
sets/NAME/predictions.parquet     one row an example, in input order
sets/NAME/predictions.csv         the same, for spreadsheets
.work/                            while unfinished: what a restart can use
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from steelyard.errors import InputError, option, suggest
from steelyard.files.cells import Cells
from steelyard.files.source import PathLike
from steelyard.runs.export import safe_name, write_csv
from steelyard.utils import strict_json
from steelyard.utils.atomic import atomic_write, flush_to_disk
from steelyard.utils.home import without_home

if TYPE_CHECKING:
    from steelyard.record.record import Record

FORMAT = 2  # Format 1 differs only in the files that hold the outputs of `eval`.
_KIND = "steelyard run"
_MANIFEST, _REPORT, PAGE, _LOCK, _WORK = "run.json", "report.json", "report.html", ".steelyard.lock", ".work"
_LITTER = (_LOCK, ".DS_Store", "Thumbs.db")


@dataclass(frozen=True)
class SetOutput:
    """What is kept of one set.

    `predictions` is an Arrow table in input order. Its columns are `id` (as in the record) and, where they exist,
    `text`, `text_pair`, `target` and `prediction` (label names, values or tag lists), and any others.
    """

    record: Record
    predictions: Cells | None = None


def _as_option(folder: Path) -> str:
    return option("out", str(folder))


def _damaged(path: Path) -> InputError:
    return InputError(f"{path / _MANIFEST} is damaged or not Steelyard's; run again with another {option('out')}")


def _manifest(path: Path) -> dict[str, Any] | None:
    """Return the folder's manifest, or None if it has none that Steelyard wrote."""
    try:
        found = json.loads((path / _MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(found, dict) or found.get("kind") != _KIND:
        return None
    if isinstance(version := found.get("format"), int) and version not in (1, FORMAT):
        raise InputError(f"{path} has format {version}, and this Steelyard reads up to {FORMAT}; upgrade it")
    sets, files = found.get("sets"), found.get("files")
    names = [*sets.values(), *files] if isinstance(sets, dict) and isinstance(files, list) else [None]
    safe = all(isinstance(name, str) and all(safe_name(part) == part for part in name.split("/")) for name in names)
    if not (safe and version in (1, FORMAT) and isinstance(found.get("identity"), dict)):
        raise _damaged(path)
    return found


def _has_files(path: Path) -> bool:
    return any(item.is_file() for item in path.rglob("*"))


def _check(folder: Path, identity: Mapping[str, Any], may_change: Collection[str]) -> None:
    """Refuse a folder that is not new, empty or this same run's. Nothing is written."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{_as_option(folder)} is a file; name a new or empty folder")
    found = _manifest(folder)
    if found is None:
        if any(item.name not in _LITTER and not item.match(".*.partial") for item in folder.iterdir()):
            raise InputError(
                f"{_as_option(folder)} holds files that are not a Steelyard run; name a new or empty folder"
            )
        return
    theirs, ours = without_home([found["identity"], strict_json.jsonable(identity)])
    if not found["files"]:
        theirs, ours = ({key: side[key] for key in side if key not in may_change} for side in (theirs, ours))
    differences = ", ".join(islice(_differences(theirs, ours), 6))
    if differences and (found["files"] or _has_files(folder / _WORK)):
        raise InputError(
            f"{_as_option(folder)} holds another run (it differs in: {differences}); "
            "give the options that it was run with, name another folder, or delete this one"
        )


def _differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], above: str = "") -> Iterator[str]:
    """Yield each entry that differs, with both values if they are short. A hash would tell the reader nothing."""
    for key in {**ours, **theirs}:
        there, here = theirs.get(key), ours.get(key)
        if isinstance(there, dict) and isinstance(here, dict):
            yield from _differences(there, here, f"{above}{key}.")
        elif there != here and [there, here] not in ([{}, None], [None, {}]):  # Both of these mean "not set".
            values = ["none" if value is None else json.dumps(value, ensure_ascii=False) for value in (there, here)]
            are_short = max(map(len, values)) < 40
            yield f"{above}{key} ({values[0]} there, {values[1]} here)" if are_short else above + key


@contextmanager
def claim(path: PathLike, identity: Mapping[str, Any], *, may_change: Collection[str] = ()) -> Iterator[RunWriter]:
    """Hold the folder for one run, which `identity` (plain JSON values) tells from all others.

    A folder that is in use, another run's or not Steelyard's is refused and untouched. If the block ends with nothing
    written and nothing saved for a restart, the folder is left as it was found. The entries of the identity that are
    named in `may_change` may differ from those of a run that has not finished.
    """
    import filelock

    folder = Path(path)
    with ExitStack() as stack:
        try:
            _check(folder, identity, may_change)
            stack.callback(_remove_empty, [made for made in (folder, *folder.parents) if not made.exists()])
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
            _check(folder, identity, may_change)  # Another run may have finished since the first look.
            writer = RunWriter(folder, identity)
        except filelock.Timeout:
            raise InputError(
                f"{_as_option(folder)} is in use by a running command; wait, or name another folder"
            ) from None
        except OSError as error:
            raise InputError(
                f"{_as_option(folder)} cannot be written ({error.strerror}); name another folder"
            ) from None
        stack.callback(writer.tidy)
        yield writer


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        if folders and [item.name for item in folders[0].iterdir()] == [_LOCK]:
            (folders[0] / _LOCK).unlink()
        for folder in folders:
            folder.rmdir()


class RunWriter:
    """A claimed folder."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path, self._identity = path, identity
        found = _manifest(path)
        self._owned: list[str] = found["files"] if found else []
        if not self._owned:
            self._write_manifest(finished=False, sets={})

    @property
    def parts(self) -> Path:
        """A folder for finished pieces of work. It outlives a broken run, and goes when `write` succeeds."""
        parts = self.path / _WORK / "parts"
        parts.mkdir(parents=True, exist_ok=True)
        return parts

    def _write_manifest(self, *, finished: bool, sets: Mapping[str, str]) -> None:
        state = {"finished": finished, "identity": without_home(self._identity), "sets": sets, "files": self._owned}
        with atomic_write(self.path / _MANIFEST) as scratch:
            scratch.write_text(strict_json.dumps({"kind": _KIND, "format": FORMAT, **state}) + "\n")

    def write(
        self, report: Mapping[str, Any], sets: Mapping[str, SetOutput], extras: Mapping[str, str | bytes] | None = None
    ) -> None:
        """Finish the run. `report` is `Run.to_json()`; `extras` maps file names, made safe here, to their content.

        All is written aside and then moved into place, so that a full disk leaves an earlier result as it was.
        """
        stage = self.path / _WORK / "stage"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        taken = {_MANIFEST, _REPORT, "sets"}
        homes = {name: f"sets/{_unused_name(safe_name(name), taken)}" for name in sets}
        for name, output in sets.items():
            _write_set(stage / homes[name], output)
        for name, content in (extras or {}).items():
            stem, point, suffix = name.rpartition(".") if name[-5:].count(".") == 1 else (name, "", "")
            data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
            (stage / _unused_name(safe_name(safe_name(stem) + point + suffix), taken)).write_bytes(data)
        files = sorted(item.relative_to(stage).as_posix() for item in stage.rglob("*") if item.is_file())
        (stage / _REPORT).write_text(strict_json.dumps(report) + "\n")
        self._publish(stage, [*files, _REPORT], homes)
        shutil.rmtree(self.path / _WORK)

    def _publish(self, stage: Path, files: list[str], homes: Mapping[str, str]) -> None:
        for name in files:
            flush_to_disk(stage / name)
            if name not in (*self._owned, PAGE) and (self.path / name).exists():  # Format 1 did not list its page.
                raise InputError(f"{self.path / name} is not this run's file; move it away, and run the command again")
        stale = [name for name in self._owned if name not in files]
        self._owned = [*stale, *files]
        self._write_manifest(finished=False, sets={})
        for name in [_REPORT, *stale]:
            (self.path / name).unlink(missing_ok=True)
        for name in files:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(self.path / name)
            flush_to_disk((self.path / name).parent)
        self._owned = files
        self._write_manifest(finished=True, sets=homes)

    def tidy(self) -> None:
        """Remove what no restart can use."""
        shutil.rmtree(self.path / _WORK / "stage", ignore_errors=True)
        if not _has_files(self.path / _WORK):
            shutil.rmtree(self.path / _WORK, ignore_errors=True)
            if not self._owned:
                (self.path / _MANIFEST).unlink(missing_ok=True)


def _unused_name(name: str, taken: set[str]) -> str:
    """Return a name that differs from those taken by more than case, which some file systems ignore."""
    free, copy = name, 1
    while free.casefold() in taken:
        copy += 1
        free = f"{copy}-{name}"
    taken.add(free.casefold())
    return free


def _write_set(home: Path, output: SetOutput) -> None:
    import pyarrow.parquet as pq

    home.mkdir(parents=True)
    output.record.save(home / "record.parquet")
    if output.predictions is not None:
        versioned = output.predictions.replace_schema_metadata({"steelyard.format": "1"})
        pq.write_table(versioned, home / "predictions.parquet")
        write_csv(output.predictions, home / "predictions.csv")


class RunFolder:
    """A finished run, for reading. `sets` are the names of its sets, in order."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        found = _manifest(self.path)
        if found is None and (self.path / _MANIFEST).exists():
            raise _damaged(self.path)
        if found is None:
            problem = "is not the folder of a Steelyard run" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}; give the folder that a run wrote with {option('out')}")
        if found.get("finished") is not True:
            raise InputError(f"{self.path} holds a run that has not finished; run its command again to finish it")
        self.format: int = found["format"]
        self.identity: dict[str, Any] = found["identity"]
        self.sets: list[str] = list(found["sets"])
        self._manifest = found

    def _home(self, name: str) -> str:
        if name not in self.sets:
            raise InputError(f"{self.path} has no set {name!r}; {suggest(name, self.sets)}")
        return str(self._manifest["sets"][name])

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{self.path / name} is missing or damaged ({error}); run its command again") from None

    def report(self) -> dict[str, Any]:
        """Return the object that `--json` printed."""
        with self._reading(_REPORT) as path:
            return dict(json.loads(path.read_bytes()))

    def record(self, name: str) -> Record:
        """Return a set's record."""
        from steelyard.record.record import Record

        return Record.load(self.path / self._home(name) / "record.parquet")

    def predictions(self, name: str) -> Cells | None:
        """Return a set's examples in input order, as `SetOutput` describes them, or None if none were written."""
        import pyarrow.parquet as pq

        file = f"{self._home(name)}/predictions.parquet"
        if file not in self._manifest["files"]:
            return None
        with self._reading(file) as path:
            return pq.ParquetFile(path).read()

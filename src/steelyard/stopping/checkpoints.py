"""The best few checkpoints of a run."""

from __future__ import annotations

import functools
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from steelyard.distributed.exchange import working_alone
from steelyard.errors import InputError
from steelyard.stopping.direction import Comp, Direction
from steelyard.stopping.folder import Checkpoint, CheckpointFolder, flush_tree, from_metadata, read_checkpoint
from steelyard.stopping.monitor import Monitor, as_number, float_to_json
from steelyard.stopping.ranks import RankGroup, exact_mean
from steelyard.stopping.timestamps import Timestamp

_RANKED_BY = {True: "higher", False: "lower", None: "function"}
_NEEDS_ALL_RANKS = (
    "save starts a collective, as Lightning's save_checkpoint and FSDP's state_dict do, but only rank 0 calls it; "
    "pass BestCheckpoints(..., sharded=True), so that every rank does. It is given a folder, as in "
    'save=lambda path: trainer.save_checkpoint(path / "model.ckpt")'
)


class BestCheckpoints:
    """Keeps the `keep` best checkpoints in `folder`. Of equal scores the later wins; NaN is never kept.

    `monitor`, `dataloader_label` and `comp` are as for `EarlyStopper`. `save(path)` writes a checkpoint into the empty
    folder `path`: on rank 0, or on every rank if `sharded`, for which all must see the same `folder`. Every rank
    calls `offer` and `restore`, unless `local`. `timeout` bounds the wait for another rank's `save`.

    The folder is all the state there is, and it remembers which way is better. `inherited` says whether it held
    checkpoints when it was opened. `offer` then needs `resume=True`, the caller's word that this run continues the
    one that wrote them. One run writes to a folder at a time.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        monitor: Any,
        dataloader_label: str | None = None,
        comp: Comp = None,
        *,
        save: Callable[[Path], object] | None = None,
        keep: int = 1,
        resume: bool = False,
        sharded: bool = False,
        local: bool = False,
        group: Any = None,
        timeout: float = 3600,
    ) -> None:
        if isinstance(keep, bool) or not hasattr(keep, "__index__") or keep < 1:
            raise InputError(f"keep must be a whole number from 1, not {keep!r}")
        if "://" in os.fspath(folder):
            raise InputError(f"{folder} is not a folder of a file system; keep checkpoints in one, and upload the best")
        self.folder = Path(folder).expanduser().absolute()
        if not (save is None or callable(save)):
            raise InputError(f"save must be a function that writes into the folder it is given, not {save!r}")
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file; give a folder for the checkpoints")
        self.monitored = Monitor(monitor, dataloader_label, comp)
        self._save, self._keep, self._sharded = save, int(keep), sharded
        self._ranks, self._folder = RankGroup(group, timeout, local), CheckpointFolder(self.folder)
        existing = self._folder.checkpoints()
        self._direction(existing)  # a folder kept for another metric or direction is refused now, not after an epoch
        self.resume, self.inherited = resume, bool(existing)

    @property
    def direction(self) -> Direction:
        """Whether higher or lower is better. Printing it also shows where that was taken from."""
        return self._direction(self._folder.checkpoints())

    @property
    def kept(self) -> list[Checkpoint]:
        """The checkpoints on the disk now, best first. After a kill there may be one too many, until the next offer."""
        checkpoints = self._folder.checkpoints()
        direction = self._direction(checkpoints)
        if direction.source or any(checkpoint.ranked_by is None for checkpoint in checkpoints):
            return _ranked(checkpoints, direction)
        replayed: list[Checkpoint] = []  # the function that ranked them is missing, but their places are stored
        for checkpoint in checkpoints:
            replayed.insert(checkpoint.place, checkpoint)
        return replayed

    @property
    def best(self) -> Checkpoint | None:
        return next(iter(self.kept), None)

    def offer(self, value_or_report: Any, *, epoch: Any = None, batch: Any = None) -> Path | None:
        """Save the model if this score is among the best, and return the checkpoint's folder; else None.

        Takes what `EarlyStopper.step` takes; a value that differs between ranks is averaged. If `save` fails on any
        rank, all raise, and the folder holds what it held.
        """
        metadata: dict[str, Any] = {}

        def contribute() -> float:
            if self._save is None:
                raise InputError("offer needs BestCheckpoints(..., save=), a function that writes into a given folder")
            current = self.monitored.read(value_or_report)
            metadata.update(Timestamp.of(epoch, batch)._asdict(), report=_report_to_json(value_or_report))
            metadata.update(watched=str(self.monitored), greater_is_better=current.greater_is_better)
            return current.value

        def reserve(values: list[float]) -> str | None:
            metadata["value"] = exact_mean(values)
            offered, existing = from_metadata(self.folder, metadata), self._folder.checkpoints()
            self.inherited = self.inherited and bool(existing)
            if self.inherited and not self.resume:
                raise InputError(
                    f"{self.folder} already held checkpoints, which this run would compete with and delete; give a new "
                    "folder, or pass BestCheckpoints(..., resume=True) if this run continues the one that wrote them"
                )
            direction = self._direction([*existing, offered])
            direction.require()
            self._prune()
            if direction.is_invalid(offered.value):
                return None
            metadata.update(
                better=_RANKED_BY[direction.higher],
                place=_ranked([*self._folder.checkpoints(), offered], direction).index(offered),
            )
            return self._folder.create_scratch().name if metadata["place"] < self._keep else None

        def commit(_: object) -> str:
            final = self._folder.commit(scratch, {**metadata, "value": float_to_json(metadata["value"])})
            self._prune()
            return final.name

        settings = f"{self.monitored}, keep={self._keep}, sharded={self._sharded}"
        name = self._ranks.reduce("BestCheckpoints.offer", contribute, reserve, settings)
        if name is None:
            return None
        scratch = self.folder / name
        try:
            return self.folder / str(self._ranks.reduce("BestCheckpoints.save", lambda: self._write(scratch), commit))
        finally:
            if self._ranks.is_first:
                shutil.rmtree(scratch, ignore_errors=True)

    def restore(self, load: Callable[[Path], object]) -> Checkpoint:
        """Call `load(path)` with the best checkpoint's folder, on every rank, and return that checkpoint."""

        def choose(_: object) -> str:
            best = self.best
            if best is None:
                raise InputError(f"{self.folder} holds no checkpoint to restore; none was offered, or all were NaN")
            return best.path.name

        def read() -> None:
            _call_with_folder(load, self._require_visible(path))

        path = self.folder / self._ranks.reduce("BestCheckpoints.restore", lambda: None, choose)
        self._ranks.reduce("BestCheckpoints.load", read)
        return read_checkpoint(path)

    def _write(self, scratch: Path) -> None:
        if self._save is None or not (self._sharded or self._ranks.is_first):
            return
        others_wait = not self._sharded and self._ranks.size > 1
        with working_alone(InputError(_NEEDS_ALL_RANKS), self._ranks.group) if others_wait else nullcontext():
            mode = self._require_visible(scratch).stat().st_mode
            try:
                _call_with_folder(self._save, scratch)
            finally:
                if scratch.is_dir() and not scratch.stat().st_mode & stat.S_IXUSR:
                    scratch.chmod(mode)  # given the folder itself, Lightning saves into it and gives it a file's mode
        if not self._ranks.is_first:  # rank 0 cannot flush another host's cache
            flush_tree(scratch)

    def _require_visible(self, path: Path) -> Path:
        if not path.is_dir():
            raise InputError(f"this rank cannot see {path}; give every rank one folder on a shared file system")
        return path

    def _direction(self, checkpoints: list[Checkpoint]) -> Direction:
        """Return the direction of `comp`, or else that of these checkpoints' ranking, report or name."""
        for checkpoint in checkpoints:
            if checkpoint.monitor != str(self.monitored):
                raise InputError(
                    f"{checkpoint.path} was kept for its {checkpoint.monitor}, not {self.monitored}; give another"
                    " folder"
                )
        better = next((c.ranked_by for c in reversed(checkpoints) if c.ranked_by is not None), None)
        comp = self.monitored.comp
        if better is None:
            reported = next((c.greater_is_better for c in checkpoints if c.greater_is_better is not None), None)
            return self.monitored.direction(reported)
        if better == "function":
            return comp or Direction.unknown(f"{self.folder} was ranked by a function; pass that function as comp=")
        if comp is not None and comp.higher is not None and _RANKED_BY[comp.higher] != better:
            raise InputError(
                f"{self.folder} keeps the checkpoints with the {better} {self.monitored}, and {comp.source} says the "
                "opposite; leave comp out, or give another folder"
            )
        return comp or Direction.of(better == "higher", "the folder")

    def _prune(self) -> None:
        """Delete all checkpoints but the best `keep`."""
        seen: set[tuple[float, int | None, int | None]] = set()
        places = self._keep
        for checkpoint in self.kept:
            # A resumed run repeats the checks since its last save; a repeat takes no second place.
            key = (checkpoint.value, checkpoint.epoch, checkpoint.batch)
            if places == 0 or (key in seen and checkpoint.batch is not None):
                self._folder.delete(checkpoint)
            else:
                places -= 1
                seen.add(key)


def _ranked(checkpoints: list[Checkpoint], direction: Direction) -> list[Checkpoint]:
    """Sort checkpoints, which are given oldest first, from best to worst. Of equal scores the later wins."""

    def order(a: Checkpoint, b: Checkpoint) -> int:
        return direction.is_better(b.value, a.value) - direction.is_better(a.value, b.value)

    latest_first = checkpoints[::-1]  # the sort is stable
    return sorted(latest_first, key=functools.cmp_to_key(order))


def _call_with_folder(function: Callable[[Path], object], folder: Path) -> None:
    try:
        function(folder)
    except (OSError, RuntimeError) as error:  # torch.save raises the second
        if isinstance(error, IsADirectoryError) or str(folder) in str(error).split():
            error.add_note('save and load are given a folder; name a file inside it, as in path / "model.pt"')
        raise


def _report_to_json(source: Any) -> Any:
    """Convert reports to their JSON and numbers to floats, and leave everything else out."""
    if isinstance(source, Mapping):
        if hasattr(source, "to_json"):
            return source.to_json()
        return {str(key): described for key, item in source.items() if (described := _report_to_json(item)) is not None}
    try:
        return as_number("a value", source)
    except InputError:
        return None

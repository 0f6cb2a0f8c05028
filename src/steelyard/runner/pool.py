"""The processes that run batches: this one alone, this one with local workers, or a launcher's ranks."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from steelyard.arrays.frameworks import Array
from steelyard.distributed.background import pauses
from steelyard.distributed.capacity import usable_cores, usable_memory
from steelyard.distributed.mailbox import Mailbox
from steelyard.distributed.transport import find
from steelyard.distributed.workers import LocalWorkers
from steelyard.errors import InputError, RankError
from steelyard.models import machine
from steelyard.models.base import Model
from steelyard.models.outputs import run_batch
from steelyard.runner import worker
from steelyard.runner.batching import deal
from steelyard.runner.packing import pack, unpack

if TYPE_CHECKING:
    from steelyard.runner.plan import Plan
    from steelyard.runner.settings import Settings

_PRELOAD = (
    "torch",
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)
_AHEAD = 16  # batches that a worker holds, so that it never waits while rank 0 runs one of its own
_WORKER_BYTES = 600 << 20  # torch and a batch's activations, beside the weights
_FAREWELL_SECONDS = 5.0


@dataclass(frozen=True)
class Effort:
    """What running some batches took. `seconds` is the wall time from the first to the last, over all workers."""

    seconds: float
    workers: int
    batches: int


def usual_size(model: Model, batches: int) -> int:
    """A worker for every GPU, or else for the cores that memory allows; never more than there are batches."""
    room = usable_memory() // (model.weight_bytes + _WORKER_BYTES)
    return max(
        1, min(batches, machine.accelerators(model.spec.device) or min(usable_cores() // model.spec.threads, room))
    )


class Crew:
    """Rank 0 plans, deals and scores; every rank runs its share. One crew can run several models in turn.

    Enter it before torch is imported, so that local workers start up meanwhile. In a running process group, every
    rank enters one, and each that is not `leading` calls `follow`.
    """

    def __init__(self, settings: Settings, *, alone: bool = False, local: bool = False) -> None:
        """`alone` starts no workers, as for a model in memory. `local` leaves a running group out of it."""
        running = find()
        if (settings.workers or 1) > 1 and (alone or running is not None):
            size = 1 if running is None or local else running.size
            if settings.workers != size:
                why = (
                    "a model in memory cannot be sent to workers"
                    if running is None
                    else f"this job's ranks ({size}) do the work"
                )
                raise InputError(f"--workers {settings.workers}: {why}; leave the option out")
        self._settings = settings
        self._transport = running if running is not None and running.size > 1 and not local else None
        self._may_start = running is None and not alone and (settings.workers or usable_cores()) > 1
        self._local: LocalWorkers | None = None
        self._mailbox: Mailbox | None = None
        self._gone: set[int] = set()

    @property
    def leading(self) -> bool:
        """Whether this is rank 0."""
        return self._transport is None or self._transport.rank == 0

    @property
    def size(self) -> int:
        """The number of ranks. Local workers are counted at the first `run`."""
        return 1 if self._transport is None else self._transport.size

    def __enter__(self) -> Self:
        if self._transport is not None:
            self._mailbox = Mailbox(self._transport, self._settings.timeout)
        elif self._may_start:
            self._local = LocalWorkers(f"{worker.__name__}:serve", _PRELOAD)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if self._mailbox is not None and self.leading:
                if self._local is None:
                    self._dismiss(self._mailbox, error)
                self._mailbox.close()
        finally:
            if self._local is not None:
                self._local.close()

    def _dismiss(self, mailbox: Mailbox, error: BaseException | None) -> None:
        """Tell the ranks, and stay until they have heard: the store may end with this process."""
        for rank in range(1, self.size):
            mailbox.send(rank, pack({"stop": True, **worker.report_of(error)}))
        for _ in pauses(_FAREWELL_SECONDS):
            with contextlib.suppress(RankError):  # a rank that is lost need not be told
                self._gone.update(rank for rank, letter in mailbox.receive(wait=False) if "gone" in unpack(letter)[0])
            if len(self._gone) == self.size - 1:
                break

    def follow(self, held: tuple[Any, Any] | None = None) -> None:
        """On a rank that is not leading, work until rank 0 leaves the crew. Its error is raised here too."""
        if self._mailbox is not None:
            worker.follow(self._mailbox, held)

    def run(
        self,
        model: Model,
        plan: Plan,
        numbers: Sequence[int],
        keep: Callable[[int, Array, str], None],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Effort:
        """Run these batches, and call `keep` with each one's number, outputs and hardware, in the order they finish.

        `meanwhile` is called while the workers load the model.
        """
        self._muster(model, len(numbers))
        others = range(1, self.size)
        for rank in others:
            self._send(rank, {"load": asdict(model.spec), "held": model.held})
        meanwhile()
        hardware = self._roll_call(model)
        mine, *theirs = map(collections.deque, deal(plan.costs, numbers, self.size))

        def feed(rank: int) -> None:
            if theirs[rank - 1]:
                number = theirs[rank - 1].popleft()
                self._send(rank, {"batch": number}, plan.inputs(number))

        start, left = time.perf_counter(), len(numbers)
        for _ in range(_AHEAD):
            for rank in others:
                feed(rank)
        with machine.threads(model.spec.threads):
            while left:
                if mine:
                    number = mine.popleft()
                    keep(number, run_batch(model, plan.inputs(number)), hardware[0])
                    left -= 1
                for rank, header, arrays in self._receive(wait=bool(left) and not mine):
                    feed(rank)
                    keep(header["batch"], arrays["outputs"], hardware[rank])
                    left -= 1
        return Effort(time.perf_counter() - start, self.size, len(numbers))

    def _muster(self, model: Model, batches: int) -> None:
        if self._local is None or self._mailbox is not None:
            return
        size = self._settings.workers or usual_size(model, batches)
        if size <= 1 or not batches:
            self._local.close()
            self._local = None
            return
        self._local.start(size)
        self._transport = find()
        if self._transport is not None:
            self._mailbox = Mailbox(self._transport, self._settings.timeout, self._local.check)

    def _roll_call(self, model: Model) -> list[str]:
        """Wait until every rank has loaded the model, check that it is the same one, and return each one's hardware."""
        answers: dict[int, dict[str, Any]] = {}
        while len(answers) < self.size - 1:
            answers |= {rank: header for rank, header, _ in self._receive(wait=True)}
        for rank, answer in sorted(answers.items()):
            if answer["revision"] != model.revision:
                raise InputError(
                    f"rank {rank} has other weights for {model.spec.source!r} than rank 0, so the scores would depend "
                    "on the number of workers; load trained weights, or seed whatever is random, on every rank"
                )
            if answer["dtype"] != model.dtype:
                raise InputError(
                    f"rank {rank} runs {model.spec.source!r} in {answer['dtype']}, and rank 0 in {model.dtype}; "
                    "give every rank the same model, settings and versions"
                )
        return [machine.describe(model.spec.device), *(answer["hardware"] for _, answer in sorted(answers.items()))]

    def _send(self, rank: int, header: dict[str, Any], arrays: Any = None) -> None:
        if self._mailbox is not None:
            self._mailbox.send(rank, pack(header, arrays))

    def _receive(self, *, wait: bool) -> list[tuple[int, dict[str, Any], dict[str, Array]]]:
        if self._mailbox is None:
            return []
        letters = [(rank, *unpack(message)) for rank, message in self._mailbox.receive(wait=wait)]
        self._gone.update(rank for rank, header, _ in letters if "gone" in header)
        for rank, header, _ in letters:
            worker.raise_reported(header, rank)
        return letters

"""What every rank but 0 does: load the models that rank 0 names, and run the batches that it sends.

A worker reads no data and scores nothing, so it needs neither the files nor the start-up that scoring costs.
"""

from __future__ import annotations

import collections
import contextlib
from dataclasses import replace
from typing import Any

from steelyard.distributed.mailbox import Mailbox
from steelyard.distributed.transport import find
from steelyard.errors import InputError, RankError
from steelyard.models import load_model, machine
from steelyard.models.base import Model, ModelSpec
from steelyard.models.outputs import run_batch
from steelyard.models.torch_module import wrap
from steelyard.runner.packing import pack, unpack


def report_of(error: BaseException | None) -> dict[str, Any]:
    """An error as it travels between ranks."""
    if error is None:
        return {}
    ours = isinstance(error, InputError | RankError)
    return {"error": str(error) if ours else f"{type(error).__name__}: {error}", "input": isinstance(error, InputError)}


def raise_reported(header: dict[str, Any], rank: int) -> None:
    """Raise the error that another rank reported, if it did."""
    if "error" in header:
        raise (InputError if header["input"] else RankError)(f"rank {rank}: {header['error']}")


def follow(mailbox: Mailbox, held: tuple[Any, Any] | None = None) -> None:
    """Obey rank 0 until it says stop. `held` is this rank's own module and tokenizer, if the model is in memory."""
    orders: collections.deque[tuple[dict[str, Any], Any]] = collections.deque()
    model: Model | None = None
    try:
        while True:
            orders.extend(unpack(message) for _, message in mailbox.receive(wait=not orders))
            header, arrays = orders.pop() if "stop" in orders[-1][0] else orders.popleft()
            if "stop" in header:
                raise_reported(header, 0)
                mailbox.send(0, pack({"gone": True}))
                return
            if "load" in header:
                model = None  # the last one must not take memory beside the next
                model = _load(ModelSpec(**header["load"]), held if header["held"] else None)
                hardware = machine.describe(model.spec.device)
                mailbox.send(0, pack({"revision": model.revision, "dtype": model.dtype, "hardware": hardware}))
            elif model is not None:
                with machine.threads(model.spec.threads):
                    mailbox.send(0, pack(header, {"outputs": run_batch(model, arrays)}))
    except BaseException as error:
        mailbox.send(0, pack({"gone": True, **report_of(error)}))
        raise
    finally:
        mailbox.close()


def _load(spec: ModelSpec, held: tuple[Any, Any] | None) -> Model:
    if held is None:
        return replace(load_model(spec), tokenizer=None)  # rank 0 encodes, and a tokenizer can take tens of megabytes
    device = "cpu" if spec.device == "cpu" else machine.choose_device(None, held[0])
    return wrap(*held, replace(spec, device=device), held=True)


def serve() -> None:
    """The job of a local worker. Rank 0 reports its errors."""
    transport = find()
    if transport is not None:
        with contextlib.suppress(Exception):
            follow(Mailbox(transport, float("inf")))

"""The backend for an ONNX file, through onnxruntime. The tokenizer and the names of the labels come from beside it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array
from steelyard.errors import InputError, require
from steelyard.models import hub, machine, traits
from steelyard.models.base import Inputs, Model, ModelSpec, Positions, revision_of

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_ALIASES = {"input_mask": "attention_mask", "mask": "attention_mask", "segment_ids": "token_type_ids"}
_DTYPES = {"int64": np.int64, "int32": np.int32, "float": np.float32, "float16": np.float16, "bool": np.bool_}


def matches(source: str) -> bool:
    """Whether this is an ONNX file, or a folder whose only weights are `model.onnx`."""
    path = Path(source)
    if not os.path.isdir(source):  # noqa: PTH112 (it takes any text without raising)
        return path.suffix.lower() == ".onnx"
    return (path / "model.onnx").is_file() and not any(path.glob("*.safetensors")) and not any(path.glob("*.bin"))


def _file(source: str) -> Path:
    return Path(source) / "model.onnx" if Path(source).is_dir() else Path(source)


def home_of(source: str, holding: str) -> str | None:
    """The folder beside the file that holds this other file. Exporters also put the graph in a subfolder `onnx`."""
    folder = _file(source).absolute().parent
    homes = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    return next((str(home) for home in homes if (home / holding).is_file()), None)


@contextlib.contextmanager
def _blaming(source: str, doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        cause = " ".join(str(error).split())[:400]
        raise InputError(
            f"onnxruntime cannot {doing} {source!r}: {cause}; export it again, with dynamic axes"
        ) from error


def _session(spec: ModelSpec) -> tuple[Any, ModelSpec, str]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read when the library loads
    runtime = require("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = spec.threads, 1, 4
    providers: list[Any] = ["CPUExecutionProvider"]
    if spec.device.startswith("cuda") and "CUDAExecutionProvider" in runtime.get_available_providers():
        index = machine.own_device(spec.device).partition(":")[2] or 0
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(index), "use_tf32": 0}))
    with _blaming(spec.source, "load"):
        session = runtime.InferenceSession(str(_file(spec.source)), options, providers)
    session.disable_fallback()  # or an error on the GPU would move the rest of the run to the CPU
    # A provider that is built in is still dropped, without an error, if its libraries are missing.
    on_gpu = "CUDAExecutionProvider" in session.get_providers()
    return session, spec if on_gpu else replace(spec, device="cpu"), runtime.__version__


class _Forward:
    """Feeds the inputs that the graph has. Where it fixes a size, batches are cut or padded to that."""

    def __init__(self, session: Any, source: str, pad_id: int) -> None:
        self._session, self._source, self._pad_id = session, source, pad_id
        given = session.get_inputs()
        self.roles = {each.name: _ALIASES.get(each.name, each.name) for each in given}
        if given and "input_ids" not in self.roles.values():  # exported without names: take them in the usual order
            free = (role for role in _INPUTS if role not in self.roles.values())
            self.roles |= dict(zip([n for n, role in self.roles.items() if role not in _INPUTS], free, strict=False))
        self._dtypes = {each.name: _DTYPES.get(each.type.removeprefix("tensor(")[:-1]) for each in given}
        odd = [
            e.name for e in given if self.roles[e.name] not in _INPUTS or not self._dtypes[e.name] or len(e.shape) > 2
        ]
        if odd or not given:
            raise InputError(
                f"{source!r} takes the inputs {', '.join(odd) or '(none)'}; export it with no more than "
                f"{', '.join(_INPUTS)}, and without a cache of keys and values"
            )
        shape = next(each.shape for each in given if self.roles[each.name] == "input_ids")
        self.rows, self.width = (size if isinstance(size, int) else None for size in [*shape, None, None][:2])
        names = [each.name for each in session.get_outputs()]
        self._output = "logits" if "logits" in names else names[0]

    def __call__(self, inputs: Inputs, last: int) -> Array:
        rows, width = inputs["input_ids"].shape
        step, full = self.rows or rows, max(self.width or 0, width)
        if full > width and "attention_mask" not in self.roles.values():
            raise InputError(f"{self._source!r} takes exactly {full} tokens and no mask; export it with dynamic axes")
        order = np.arange(-(-rows // step) * step).clip(max=rows - 1)
        feed = {}
        for name, role in self.roles.items():
            feed[name] = np.full((len(order), full), self._pad_id * (role == "input_ids"), self._dtypes[name])
            if role == "position_ids":
                feed[name][:] = np.arange(full)
            elif role in inputs:
                feed[name][:, :width] = inputs[role][order]
        with _blaming(self._source, f"run a batch of {step} by {full} tokens through"):
            cuts = ({name: array[at : at + step] for name, array in feed.items()} for at in range(0, len(order), step))
            parts = [self._session.run([self._output], cut)[0] for cut in cuts]
        logits: Array = (parts[0] if len(parts) == 1 else np.concatenate(parts))[:rows]
        return logits[:, :width] if logits.ndim == 3 else logits


def _stored_files(path: Path) -> list[Path]:
    """The graph, and every file of external data that it names."""
    graph = require("onnx", "onnx").load(path, format="protobuf", load_external_data=False)
    return [path, *(path.parent / name for name in sorted(set(_external_files(graph))))]


def _external_files(message: Any) -> Iterator[str]:
    """Yield the file of each external tensor in a part of a graph. Subgraphs and constants hold tensors too."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _external_files(part)


def load(spec: ModelSpec) -> Model:
    """Open the file. `spec.revision` is that of the tokenizer's repository."""
    if not _file(spec.source).is_file():
        raise InputError(f"there is no file {spec.source!r}; check the path")
    if spec.dtype not in (None, "float32"):
        raise InputError(f"an ONNX file runs as it was exported, and not in {spec.dtype}; export that variant instead")
    trust, revision = spec.trust_remote_code, spec.revision
    origin = spec.tokenizer or home_of(spec.source, "tokenizer_config.json") or home_of(spec.source, "tokenizer.json")
    if origin is None:
        raise InputError(
            f"{spec.source!r} has no tokenizer beside it; name the model that it came from with --tokenizer"
        )
    session, spec, version = _session(spec)
    tokenizer, config = hub.load_tokenizer(origin, revision, trust_remote_code=trust), None
    with contextlib.suppress(InputError):  # the labels then have no names
        config = hub.load_config(home_of(spec.source, "config.json") or origin, revision, trust_remote_code=trust)
    forward = _Forward(session, spec.source, tokenizer.pad_token_id or 0)
    ids = np.array(tokenizer(["a a"])["input_ids"])
    logits = forward({"input_ids": ids, "attention_mask": np.ones_like(ids)}, 0)
    if (logits.ndim == 3) == (spec.head == "sequence"):
        each = "token" if logits.ndim == 3 else "text"
        suited = "ner or lm" if logits.ndim == 3 else "classification or regression"
        raise InputError(
            f"{spec.source!r} gives outputs for each {each}, which does not suit this --task; try {suited}"
        )
    count = 0 if spec.head == "causal" else logits.shape[-1] if logits.ndim > 1 else 1
    labels = () if config is None else traits.label_names(config)
    positions = None if config is None else traits.positions(config)
    masks = "attention_mask" in forward.roles.values() and config is not None and traits.pads_safely(config, tokenizer)
    files = _stored_files(_file(spec.source))
    return Model(
        spec=spec,
        forward=forward,
        tokenizer=tokenizer,
        labels=labels if len(labels) == count else tuple(f"LABEL_{index}" for index in range(count)),
        positions=positions if forward.width is None else Positions(forward.width, hard=True),
        vocabulary=getattr(config, "vocab_size", None),
        pads=spec.head == "causal" or masks,
        weight_bytes=sum(file.stat().st_size for file in files),
        revision=revision_of(files),
        dtype=f"onnxruntime {version}",
        multilabel=traits.is_multilabel(config),
        coarse=forward.rows is not None,  # rows that run apart get other scales, if the graph is quantised
    )

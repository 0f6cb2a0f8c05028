"""The backend for an ONNX file, through onnxruntime. The processor and the names of the labels come from beside it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError, option, require
from steelyard.models import hub, machine, weights
from steelyard.models.mapped_files import FileVersion
from steelyard.models.protocol import Arrays, Head, Model, ModelInfo, ModelSpec

_DTYPES = {
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(float16)": np.float16,
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
}


def matches(source: str) -> bool:
    """Return whether this is an ONNX file, or a folder whose only weights are `model.onnx`."""
    path = Path(source)
    if not os.path.isdir(source):  # noqa: PTH112 (it takes any text without raising)
        return path.suffix.lower() == ".onnx"
    return (path / "model.onnx").is_file() and not any(path.glob("*.safetensors")) and not any(path.glob("*.bin"))


def _file(source: str) -> Path:
    return Path(source) / "model.onnx" if Path(source).is_dir() else Path(source)


def folder_with(source: str, *names: str) -> str | None:
    """Return the graph's folder if it holds one of these files. Exporters also put the graph in a subfolder `onnx`."""
    folder = _file(source).absolute().parent
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    return next((str(each) for name in names for each in folders if (each / name).is_file()), None)


@contextlib.contextmanager
def _as_input_error(source: str, doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        cause = " ".join(str(error).split())[:400]
        raise InputError(
            f"onnxruntime cannot {doing} {source!r}: {cause}; export it again, with dynamic axes"
        ) from error


def _open_session(spec: ModelSpec) -> tuple[Any, ModelSpec, str]:
    """Return the session, the spec with the device that it runs on, and the runtime's version."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library loads.
    runtime = require("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = spec.threads, 1, 4
    providers: list[Any] = ["CPUExecutionProvider"]
    if spec.device.startswith("cuda") and "CUDAExecutionProvider" in runtime.get_available_providers():
        index = machine.own_device(spec.device).partition(":")[2] or 0
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(index), "use_tf32": 0}))
    with _as_input_error(spec.source, "load"):
        session = runtime.InferenceSession(str(_file(spec.source)), options, providers)
    session.disable_fallback()  # Or an error on the GPU would move the rest of the run to the CPU.
    # A provider that is built in is still dropped, without an error, if its libraries are missing.
    on_gpu = "CUDAExecutionProvider" in session.get_providers()
    return session, spec if on_gpu else replace(spec, device="cpu"), runtime.__version__


def _match_inputs(session: Any, head: Head, axes: int, source: str) -> dict[str, Any]:
    """Return the graph's input for each array that it takes. Inputs with unknown names go by the head's order."""
    meanings = {name: name for name in head.inputs} | dict(head.graph_inputs)
    known = list(dict.fromkeys(meanings.values()))
    given = session.get_inputs()
    inputs = {meanings[each.name]: each for each in given if each.name in meanings}
    if known[0] not in inputs:
        free = [name for name in known if name not in inputs]
        inputs |= dict(zip(free, (each for each in given if each.name not in meanings), strict=False))
    usable = {each.name for each in inputs.values() if each.type in _DTYPES and len(each.shape) <= axes}
    if (others := [each.name for each in given if each.name not in usable]) or known[0] not in inputs:
        raise InputError(
            f"{source!r} takes the inputs {', '.join(others) or '(none)'}; export it with no more than "
            f"{', '.join(known)}, and without a cache of keys and values"
        )
    return inputs


@dataclass(eq=False)
class OnnxModel(Model):
    """A model that is an ONNX graph. `inputs` has the graph's input for each array that it takes."""

    info: ModelInfo
    session: Any
    inputs: Mapping[str, Any]

    def forward(self, **arrays: Any) -> Mapping[str, Any]:
        """Run one batch, and return the graph's output `logits`, or else its first."""
        return {"logits": self.info.head.run_graph(self._run, arrays, self.info)}

    def _run(self, arrays: Arrays) -> Array:
        """Return the logits. Where the graph fixes the size of a batch, the rows are cut and padded to that."""
        first = np.asarray(arrays[self.info.head.inputs[0]])
        size = _fixed_batch_size(self.info) or len(first)
        names = [each.name for each in self.session.get_outputs()]
        output, parts = "logits" if "logits" in names else names[0], []
        for start in range(0, len(first), size):
            rows = np.arange(start, start + size).clip(max=len(first) - 1)
            feed = {
                each.name: np.asarray(arrays[name] if name in arrays else 0 * first, _DTYPES[each.type])[rows]
                for name, each in self.inputs.items()
            }
            with _as_input_error(self.info.spec.source, f"run a batch of shape {(size, *first.shape[1:])} through"):
                parts += self.session.run([output], feed)
        logits: Array = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return logits[: len(first)]


def _fixed_batch_size(info: ModelInfo) -> int | None:
    return next(iter((info.input_shapes or {})[info.head.inputs[0]]), None)


def _stored_files(path: Path) -> list[Path]:
    """Return the graph, and every file of external data that it names."""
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


def check(source: str, head: Head) -> None:
    """Refuse a file that is missing, or that no installed package can read."""
    if not _file(source).is_file():
        raise InputError(f"there is no file {source!r}; check the path")
    require("onnx", "onnx")


def load(spec: ModelSpec, head: Head) -> Model:
    """Open the file. `spec.revision` is that of the processor's repository."""
    check(spec.source, head)
    if spec.dtype not in (None, "float32"):
        raise InputError(f"an ONNX file runs as it was exported, and not in {spec.dtype}; export that variant instead")
    origin = spec.tokenizer or folder_with(spec.source, *head.processor_files)
    if origin is None:
        raise InputError(
            f"{spec.source!r} has no {head.processor_name} beside it; name the model that it came from with "
            f"{option('tokenizer')}"
        )
    session, spec, version = _open_session(spec)
    revision, trust, config = spec.revision, spec.trust_remote_code, None
    processor = hub.load_processor(head, origin, revision, trust_remote_code=trust)
    with contextlib.suppress(InputError):  # The labels then have no names.
        config = hub.load_config(folder_with(spec.source, "config.json") or origin, revision, trust_remote_code=trust)
    sample, files = head.sample(processor), _stored_files(_file(spec.source))
    if head.inputs[0] not in sample:
        raise InputError(
            f"{spec.source!r}: this task runs only exports that take {head.inputs[0]}, and this kind of model takes "
            f"{', '.join(sample)}; give it as a checkpoint"
        )
    inputs = _match_inputs(session, head, sample[head.inputs[0]].ndim, spec.source)
    shapes = {name: tuple(n if isinstance(n, int) else None for n in each.shape) for name, each in inputs.items()}
    info = ModelInfo(
        spec=spec,
        head=head,
        processor=processor,
        config=config,
        labels=(),
        revision=weights.hash_of_files(files),
        dtype=f"onnxruntime {version}",
        weight_bytes=sum(file.stat().st_size for file in files),
        multilabel=hub.is_multilabel(config),
        mapped_files=tuple(map(FileVersion.of, files[1:])),  # onnxruntime maps external data into memory
        input_shapes=shapes,
    )
    shape = OnnxModel(info, session, inputs).forward(**sample)["logits"].shape
    if max(len(shape), 2) != head.axes:
        raise InputError(
            f"{spec.source!r} gives logits with {len(shape)} axes, which does not suit this task: it needs "
            f"{head.axes}; check {option('task')}"
        )
    labels = hub.labels_of_outputs(hub.label_names(config), shape, head) if head.labelled else ()
    # Rows that run apart get other scales, if the graph is quantised.
    return OnnxModel(replace(info, labels=labels, low_precision=bool(_fixed_batch_size(info))), session, inputs)

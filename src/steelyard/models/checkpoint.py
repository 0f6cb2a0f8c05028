"""The backend for a transformers checkpoint, by name or folder."""

from __future__ import annotations

import functools
import gc
import importlib.util
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.errors import InputError, option, require
from steelyard.models import hub, machine, variants, weights
from steelyard.models.calling import ModuleCaller
from steelyard.models.mapped_files import FileVersion, overwritten
from steelyard.models.protocol import Head, Model, ModelSpec
from steelyard.models.torch_module import wrap

_ADAPTER = "adapter_config.json"


def matches(source: str) -> bool:
    """Return True: whatever no other backend takes may be a folder or a name on the hub."""
    return True


def check(source: str, head: Head) -> None:
    """Refuse a source that is neither a checkpoint's folder nor on the hub."""
    hub.pin(source, None)


def load(spec: ModelSpec, head: Head) -> Model:
    """Load a checkpoint. One that lacks any weight is refused, since that weight would be random."""
    commit = hub.pin(spec.source, spec.revision)
    trust = spec.trust_remote_code
    config = hub.load_config(spec.source, commit, trust_remote_code=trust)
    default_dtype = None if getattr(config, "quantization_config", None) else "float32"  # None is "as it was saved"
    spec = replace(spec, revision=commit, dtype=spec.dtype or default_dtype)
    processor = hub.load_processor(
        head, spec.tokenizer or spec.source, None if spec.tokenizer else commit, trust_remote_code=trust
    )
    head.check_architectures(spec.source, config.architectures or (), config)
    files = functools.partial(_stored_files, Path(spec.source), config)
    before = [] if commit else list(map(FileVersion.of, files()))
    if (Path(spec.source) / _ADAPTER).is_file():
        module = _load_with_adapter(processor, spec, head, config)
    else:
        module = _load_module(spec, head, config)
    model = wrap(module, processor, spec, head, revision=commit or weights.hash_of_files(files()))
    if not commit and before != list(map(FileVersion.of, files())):  # The hash may be that of other weights.
        raise overwritten(Path(spec.source))
    return model


def loads_onto_device(spec: ModelSpec) -> bool:
    """Return whether each weight goes straight to the accelerator, so that the host never holds the whole model.

    Our own variants are quantised on the host, as the device may have room for the result only.
    """
    quantises = spec.dtype is not None and variants.find(spec.dtype).quantise is not None
    return spec.device != "cpu" and not quantises and importlib.util.find_spec("accelerate") is not None


def _load_module(spec: ModelSpec, head: Head, config: Any) -> Any:
    with hub.loading("model", spec.source) as transformers:
        module, found = getattr(transformers, head.auto_class_for(config)).from_pretrained(
            spec.source,
            config=config,
            revision=spec.revision,
            dtype=variants.find(spec.dtype).stored if spec.dtype else "auto",
            device_map={"": machine.own_device(spec.device)} if loads_onto_device(spec) else None,
            trust_remote_code=spec.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are listed below
        )
    _refuse_fresh_weights(spec.source, found)
    _refuse_dropped_layers(spec.source, module, found)
    return module


def _load_with_adapter(processor: Any, spec: ModelSpec, head: Head, config: Any) -> Any:
    """Load the module, unless its adapter cannot be applied, or leaves a weight which the model needs random.

    With an adapter, transformers does not list the weights that the checkpoint lacks. But they differ between loads.
    """
    if importlib.util.find_spec("peft") is None:
        raise InputError(
            f"{spec.source!r} holds an adapter ({_ADAPTER}), and without peft the model would be scored without it; "
            "install peft, or move the adapter's files away"
        )
    sample, as_loaded = head.sample(processor), spec if loads_onto_device(spec) else replace(spec, device="cpu")
    first = ModuleCaller(_load_module(spec, head, config), as_loaded, head).logits(sample)
    gc.collect()  # The device may have room for one copy only.
    module = _load_module(spec, head, config)
    second = ModuleCaller(module, as_loaded, head).logits(sample)
    if not first.nan_to_num().equal(second.nan_to_num()):
        raise InputError(
            f"neither {spec.source!r} nor its adapter holds all the weights of this task's head: some would be freshly "
            "initialised, and the scores random. Name those layers in the adapter's modules_to_save when training it"
        )
    return module


def _stored_files(folder: Path, config: Any) -> list[Path]:
    """Return the files of the configuration, the weights and any adapter."""
    usual = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    named = [folder / config.transformers_weights] if getattr(config, "transformers_weights", None) else []
    indexes = [path for path in [*named, *sorted(folder.glob("*.index.json"))] if path.suffix == ".json"]
    shards = {name for index in indexes for name in json.loads(index.read_bytes()).get("weight_map", {}).values()}
    # An index of the older format may lie beside the weights that are loaded, with or without its shards.
    named += [folder / name for name in sorted(shards) if not usual or Path(name).suffix == usual[0].suffix]
    files = [folder / "config.json", *usual, *named, *sorted(folder.glob("adapter_*"))]
    return [path for path in dict.fromkeys(files) if path.is_file()]


def _refuse_dropped_layers(source: str, module: Any, found: dict[str, Any]) -> None:
    """Refuse a checkpoint of somebody's own class if transformers' class has no place for some of its weights.

    Among transformers' own classes, unused weights are usual: a pooler, or the head from pre-training.
    """
    transformers, loaded = require("transformers", "text"), type(module).__name__
    own = [name for name in module.config.architectures or () if name != loaded and not hasattr(transformers, name)]
    dropped = sorted(name for name in found["unexpected_keys"] if ".pooler." not in name)
    if own and dropped:
        raise InputError(
            f"{source!r} was saved from the class {own[0]}, and {loaded} would run without its weight {dropped[0]!r}, "
            "so as another model; give a module:function that loads it with its own class, or "
            f"{option('trust_remote_code', True)} if its repository holds that class"
        )


def _refuse_fresh_weights(source: str, found: dict[str, Any]) -> None:
    missing = [name for name in found["missing_keys"] if not name.endswith(weights.TRAINING_ONLY)]
    fresh = sorted([*missing, *(name for name, *_ in found["mismatched_keys"])])
    if fresh:
        more = f" and {len(fresh) - 1} more" if len(fresh) > 1 else ""
        raise InputError(
            f"{source!r} has no trained weights for {fresh[0]!r}{more}: they would be freshly initialised, "
            "and the scores random. Use a checkpoint that was fine-tuned for this task"
        )

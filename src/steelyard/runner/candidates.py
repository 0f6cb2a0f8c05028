"""How `verify` opens a baseline and a candidate, what it refuses of them, and what it says of how they differ."""

from __future__ import annotations

import inspect
import os
import re
from dataclasses import replace
from typing import Any, cast

from steelyard.arrays.frameworks import to_numpy, widen
from steelyard.errors import InputError, option, require, suggest
from steelyard.models import check_source, factory, gguf_file, machine, onnx, server, variants, weights
from steelyard.models.protocol import Model, ModelInfo
from steelyard.models.turns import WaitingModel, open_beside
from steelyard.runner.labels import find_name
from steelyard.runner.memory import take_turns_if_needed
from steelyard.runner.running import open_model
from steelyard.runner.settings import ModelOptions, Settings


def is_variant(candidate: str) -> bool:
    """Return whether a candidate's name stands for the baseline in another dtype."""
    return candidate.casefold() in variants.VARIANTS


def check(name: str, settings: Settings) -> None:
    """Refuse a candidate that is misspelt or missing, or whose package is. No model is loaded."""
    try:
        if is_variant(name):
            variant = variants.find(name)
            variant.require_package()  # Choosing a device needs torch, which the variant's extra brings too.
            variant.check(machine.choose_device(settings.model.device))
        else:
            check_source(name, settings.task.head)
    except InputError as error:
        exists = is_variant(name) or os.path.exists(name)  # noqa: PTH110 (it takes any text without raising)
        is_word = re.fullmatch(r"[\w -]+", name) and not exists
        hint = f"; for a dtype, {suggest(name, variants.VARIANTS)}" if is_word else ""
        raise type(error)(f"{option('candidate')}: {error}{hint}") from None


def open_models(source: str, name: str, settings: Settings, one_at_a_time: bool | None = None) -> tuple[Model, Model]:
    """Return the baseline, and the candidate that `name` stands for. They take turns in memory if they need to."""
    if server.matches(source):
        raise InputError(
            "the baseline of verify must be a model's own weights, and not a server; to compare two servers, run "
            "`steelyard eval --out` on each and then `steelyard compare`"
        )
    check(name, settings)
    baseline = open_model(source, settings.task, settings.model)
    if server.matches(name):  # It takes none of this machine's memory.
        return baseline, _open_server(name, baseline.info, settings)
    baseline = take_turns_if_needed(baseline, settings.task, one_at_a_time)
    before = _snapshot(baseline) if factory.matches(name) and not onnx.matches(source) else None
    candidate = open_beside(baseline, lambda: _open_candidate(name, baseline.info, settings))
    is_same_module = baseline.info.module is not None and candidate.info.module is baseline.info.module
    if before is not None and ((is_same_module and name != source) or _snapshot(baseline) != before):
        raise InputError(
            f"{name} returns or changes the baseline's own module, or patches code that it runs, so the model would "
            "be compared with itself; change only a copy, or run `steelyard eval --out` on each and then "
            "`steelyard compare`"
        )
    return baseline, candidate


def _open_candidate(name: str, baseline: ModelInfo, settings: Settings) -> Model:
    if is_variant(name):
        dtype = variants.find(name).name
        if dtype == baseline.dtype and dtype != "float32":  # float32 against itself is a control, and may run.
            raise InputError(
                f"{option('candidate', dtype)} changes nothing, since the baseline runs in {dtype} too; "
                f"give a float32 baseline, as with {option('dtype', 'float32')}"
            )
        return open_variant(baseline, dtype, settings)
    if onnx.matches(name):
        return _open_export(name, baseline, settings)
    if gguf_file.matches(name):
        return _open_gguf(name, baseline, settings)
    try:
        model = open_model(name, settings.task, replace(settings.model, revision=None))
    except InputError as error:
        raise InputError(f"{option('candidate')}: {error}") from None
    return model if hasattr(model.info.module, "config") else _with_labels_of(baseline, model)


def open_variant(baseline: ModelInfo, dtype: str, settings: Settings) -> Model:
    """Open the baseline's own weights in another dtype."""
    options = replace(settings.model, dtype=dtype, revision=baseline.spec.revision)
    variant = open_model(baseline.spec.source, settings.task, options)
    if variant.info.revision != baseline.revision:
        raise InputError(
            f"{baseline.spec.source!r} had other weights when it was loaded again, to run in {dtype}; leave its files "
            "as they are during the run, and seed whatever is random"
        )
    return variant


def _open_export(name: str, baseline: ModelInfo, settings: Settings) -> Model:
    """Open an ONNX file, which takes from the baseline whatever does not lie beside it."""
    source = baseline.spec.source
    baselines = onnx.folder_with(source, *baseline.head.processor_files) if onnx.matches(source) else source
    origin = settings.model.tokenizer or onnx.folder_with(name, *baseline.head.processor_files)
    origin = origin or getattr(baseline.processor, "name_or_path", None) or baselines
    revision = baseline.spec.revision if origin == source else None
    export = open_model(name, settings.task, replace(settings.model, dtype=None, tokenizer=origin, revision=revision))
    return export if onnx.folder_with(name, "config.json") else _with_labels_of(baseline, export)


def _open_gguf(name: str, baseline: ModelInfo, settings: Settings) -> Model:
    """Open a GGUF file with the baseline's tokenizer, so that both models read the same tokens."""
    if baseline.config is not None:
        gguf_file.check_same_architecture(name, baseline.config)
    dtype = settings.model.dtype and variants.find(settings.model.dtype).stored
    return open_model(name, settings.task, replace(_with_tokenizer_of(baseline, settings), dtype=dtype))


def _open_server(address: str, baseline: ModelInfo, settings: Settings) -> Model:
    """Open a server, which is sent the baseline's token ids."""
    if baseline.is_seq2seq:
        raise InputError(f"a server continues its prompt, and {baseline.spec.source!r} has an encoder; give weights")
    options = replace(_with_tokenizer_of(baseline, settings), dtype=None)
    if options.tokenizer is None:
        raise InputError(f"a server is sent the baseline's token ids; name its tokenizer with {option('tokenizer')}")
    return open_model(address, settings.task, options)


def _with_tokenizer_of(baseline: ModelInfo, settings: Settings) -> ModelOptions:
    origin = settings.model.tokenizer or getattr(baseline.processor, "name_or_path", None) or None
    revision = baseline.spec.revision if origin == baseline.spec.source else None
    return replace(settings.model, tokenizer=origin, revision=revision)


def _with_labels_of(baseline: ModelInfo, model: Model) -> Model:
    """Give the baseline's labels to a candidate that has no configuration, if it has as many outputs."""
    if len(model.info.labels) == len(baseline.labels):
        model.info = replace(model.info, labels=baseline.labels)
    return model


def _snapshot(model: Model) -> tuple[Any, ...]:
    """Return what other code could change about a torch model: its weights, its layers' code, and so its answers."""
    torch, info = require("torch", "text"), model.info
    with torch.random.fork_rng(devices=[]):  # With the same random numbers, a model that draws some answers alike.
        torch.default_generator.manual_seed(0)
        logits = model.forward(**info.head.sample(info.processor))["logits"]
    answers = widen(to_numpy(logits)).tobytes()
    if info.module is None:  # It takes turns, and is loaded anew for each.
        return (answers,)
    code = [inspect.getattr_static(layer, "forward", None) for layer in info.module.modules()]
    return weights.hash_of(info.module), code, answers


def label_order(baseline: ModelInfo, candidate: ModelInfo) -> list[int] | None:
    """Return the candidate's output for each of the baseline's labels, if it has the same labels in another order."""
    if baseline.labels == candidate.labels:
        return None
    places = [find_name(label, candidate.labels) for label in baseline.labels]
    matched = len(places) == len(candidate.labels) > 1 and set(places) == set(range(len(places)))
    return cast("list[int]", places) if matched else None


def _changed_share(old: Model, new: Model) -> float | None:
    """Return the share of the baseline's parameters that differ in the candidate, if both are torch models."""
    if isinstance(old, WaitingModel) and isinstance(new, WaitingModel):
        ours, theirs = old.parameter_hashes, new.parameter_hashes
        return None if ours is None or theirs is None else weights.changed_share_of_hashes(ours, theirs)
    both_torch = old.info.module is not None and new.info.module is not None
    return weights.changed_share(old.info.module, new.info.module) if both_torch else None


def describe(models: tuple[Model, Model]) -> dict[str, Any]:
    """Return what each model ran in, their sizes, how much the candidate changed, and how much is quantised."""
    baseline, candidate = (model.info for model in models)
    old, new = (info.stored_bytes or info.weight_bytes for info in (baseline, candidate))
    return {
        "dtypes": {"a": baseline.dtype, "b": candidate.dtype},
        "quantised_share": candidate.quantised_share,
        "changed_share": _changed_share(*models),
        "size": {"a_bytes": old, "b_bytes": new, "ratio": new / max(old, 1)} if new else None,
    }

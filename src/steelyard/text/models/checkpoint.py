"""The backend for a transformers checkpoint, by name or folder."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.text.labels import listed
from steelyard.text.models import hub, variants
from steelyard.text.models.base import Model, ModelSpec
from steelyard.text.models.torch_module import check_head, wrap

_CLASSES = {
    "sequence": "AutoModelForSequenceClassification",
    "token": "AutoModelForTokenClassification",
    "causal": "AutoModelForCausalLM",
}


def load(spec: ModelSpec) -> Model:
    """Load a checkpoint. One that lacks any weight is refused, since that weight would be random."""
    commit = hub.pin(spec.source, spec.revision)
    spec = replace(spec, revision=commit, dtype=spec.dtype or "float32")
    trust = spec.trust_remote_code
    config = hub.load_config(spec.source, commit, trust_remote_code=trust)
    tokenizer = hub.load_tokenizer(
        spec.tokenizer or spec.source, None if spec.tokenizer else commit, trust_remote_code=trust
    )
    for architecture in config.architectures or ():
        check_head(architecture, spec)
    with hub.loading("model", spec.source) as transformers:
        module, found = getattr(transformers, _CLASSES[spec.head]).from_pretrained(
            spec.source,
            config=config,
            revision=commit,
            dtype=variants.find(spec.dtype).stored,
            trust_remote_code=trust,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are listed below
        )
    _refuse_fresh_weights(spec.source, found)
    return wrap(module, tokenizer, spec, ours=True, revision=commit or _hash_folder(Path(spec.source)))


def _hash_folder(folder: Path) -> str:
    """A hash of the configuration and the weights as they are stored, whatever dtype they are loaded in."""
    digest = hashlib.sha256()
    weights = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    for path in [folder / "config.json", *(weights or sorted(folder.glob("*.safetensors")))]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def _refuse_fresh_weights(source: str, found: dict[str, Any]) -> None:
    fresh = sorted([*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])])
    if fresh:
        raise InputError(
            f"{source!r} has no trained weights for {listed(fresh)}: they would be freshly initialised, "
            "and the scores random. Use a checkpoint that was fine-tuned for this task"
        )

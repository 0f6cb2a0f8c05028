"""The backend for a transformers checkpoint, by name or folder."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.errors import InputError
from steelyard.text.models import hub, variants
from steelyard.text.models.base import Model, ModelSpec, revision_of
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
    return wrap(module, tokenizer, spec, ours=True, revision=commit or revision_of(_stored_files(Path(spec.source))))


def _stored_files(folder: Path) -> list[Path]:
    """The configuration and the weights, which are the same whatever dtype they are loaded in."""
    weights = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    return [folder / "config.json", *(weights or sorted(folder.glob("*.safetensors")))]


def _refuse_fresh_weights(source: str, found: dict[str, Any]) -> None:
    fresh = sorted([*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])])
    if fresh:
        more = f" and {len(fresh) - 1} more" if len(fresh) > 1 else ""
        raise InputError(
            f"{source!r} has no trained weights for {fresh[0]!r}{more}: they would be freshly initialised, "
            "and the scores random. Use a checkpoint that was fine-tuned for this task"
        )

"""Configurations and tokenizers from the hub or a folder, with one clear message when that fails."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steelyard.errors import InputError, require


@contextlib.contextmanager
def loading(what: str, source: str) -> Iterator[Any]:
    """Yield transformers, silenced. Whatever goes wrong inside is a fault of the files, in one line."""
    require("torch", "text")
    transformers = require("transformers", "text")
    if not Path(source).is_dir() and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise InputError(
            f"cannot load the {what} {source!r}: it is neither a folder nor a name on the hub; check the path"
        )
    # Or transformers asks the hub, from a thread, to convert checkpoints in the older format.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging._tqdm_active = False  # `disable_progress_bar` would hide the progress of downloads too
    try:
        yield transformers
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot load the {what} {source!r}: {_cause(source, error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging._tqdm_active = bars


def _cause(source: str, error: Exception) -> str:
    message = " ".join(str(error).split())
    if "trust_remote_code" in message:
        return "it needs code from its own repository; if you trust that code, pass --trust-remote-code"
    return f"{message[:400].rstrip('.') or type(error).__name__}; check that its files are all there and whole"


def pin(source: str, revision: str | None) -> str | None:
    """The hub's commit for a name, so that every later read and every worker gets one version. None for a folder."""
    if Path(source).is_dir():
        if not (Path(source) / "config.json").is_file():
            raise InputError(f"the folder {source!r} has no config.json; name the folder that save_pretrained wrote")
        return None
    with loading("model", source):
        try:
            path = require("huggingface_hub", "text").hf_hub_download(source, "config.json", revision=revision)
        except Exception as error:
            raise InputError(
                f"cannot find the model {source!r}: no folder has that name, and the hub did not supply it "
                f"({type(error).__name__}); check the name, the network and your access"
            ) from error
    return Path(path).parent.name


def load_config(source: str, revision: str | None = None, *, trust_remote_code: bool = False) -> Any:
    """A model's configuration."""
    with loading("model", source) as transformers:
        return transformers.AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=trust_remote_code)


def load_tokenizer(source: str, revision: str | None = None, *, trust_remote_code: bool = False) -> Any:
    """A model's tokenizer."""
    with loading("tokenizer of", source) as transformers:
        options = {"revision": revision, "trust_remote_code": trust_remote_code}
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    # Given only a configuration, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"{source!r} has no tokenizer files; save the tokenizer there, or name one with --tokenizer")
    return tokenizer


def check_tokenizer(tokenizer: Any) -> None:
    """Refuse an object that is no tokenizer of transformers'."""
    if not hasattr(tokenizer, "num_special_tokens_to_add"):
        raise InputError(
            f"the tokenizer must be one of transformers', not {type(tokenizer).__name__}; "
            "load it with transformers.AutoTokenizer.from_pretrained"
        )

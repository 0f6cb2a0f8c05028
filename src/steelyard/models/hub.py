"""Configurations and processors from the hub or a folder, with one clear message when that fails."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from steelyard.errors import InputError, option, require
from steelyard.models.protocol import Head

_WINDOW_SETTINGS = ("window", "window_size", "attention_chunk_size")


def loading(what: str, source: str) -> contextlib.AbstractContextManager[Any]:
    """Return `silenced` for a source that has to be a folder or a name on the hub."""
    if not Path(source).is_dir() and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise InputError(
            f"cannot load the {what} {source!r}: it is neither a folder nor a name on the hub; check the path"
        )
    return silenced(what, source)


@contextlib.contextmanager
def silenced(what: str, source: str) -> Iterator[Any]:
    """Yield transformers, silenced. Any error inside the block is raised as an `InputError` of one line."""
    require("torch", "text")
    transformers = require("transformers", "text")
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
        return (
            f"it needs code from its own repository; if you trust that code, pass {option('trust_remote_code', True)}"
        )
    return f"{message[:400].rstrip('.') or type(error).__name__}; check that its files are all there and whole"


def pin(source: str, revision: str | None) -> str | None:
    """Return the hub's commit for a name, so that every read and every worker gets one version; None for a folder."""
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
    """Return a model's configuration."""
    with loading("model", source) as transformers:
        return transformers.AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=trust_remote_code)


def load_processor(head: Head, source: str, revision: str | None = None, *, trust_remote_code: bool = False) -> Any:
    """Return a model's tokenizer or processor."""
    with loading(f"{head.processor_name} of", source) as transformers:
        options = {"revision": revision, "trust_remote_code": trust_remote_code}
        processor = getattr(transformers, head.processor_class).from_pretrained(source, **options)
    head.check_processor(processor, source)
    return processor


def is_multilabel(config: Any) -> bool:
    """Return whether a configuration, if there is one, says that an example may have several labels."""
    return getattr(config, "problem_type", None) == "multi_label_classification"


def attention_windows(config: Any) -> list[int]:
    """Return each limit that a configuration sets on how far back its layers of local attention see."""
    settings = config.get_text_config().to_dict().items()
    return [size for name, size in settings if name.endswith(_WINDOW_SETTINGS) and type(size) is int and size > 0]


def label_names(config: Any) -> tuple[str, ...]:
    """Return the name that a configuration gives each output, or nothing if it names none."""
    if not hasattr(config, "id2label"):
        return ()
    return tuple(str(config.id2label.get(index, f"LABEL_{index}")) for index in range(len(config.id2label)))


def labels_of_outputs(names: tuple[str, ...], shape: Sequence[int], head: Head) -> tuple[str, ...]:
    """Return the names if there is one for each output of logits of this shape, and otherwise numbered ones."""
    count = shape[-1] if len(shape) >= head.axes else 1
    return names if len(names) == count else tuple(f"LABEL_{index}" for index in range(count))

"""The backend for `module:function`: a user's own code makes the torch model and its tokenizer."""

from __future__ import annotations

import importlib
import re
import sys
from pathlib import Path

from steelyard.errors import InputError
from steelyard.text.models.base import Model, ModelSpec
from steelyard.text.models.torch_module import wrap


def matches(source: str) -> bool:
    """Whether the source reads `package.module:function` or `path/to/file.py:function`."""
    return bool(re.fullmatch(r"([\w.]+|.+\.py):\w+", source)) and not Path(source).exists()


def load(spec: ModelSpec) -> Model:
    """Call the function, in every worker. It returns `(model, tokenizer)`."""
    name, _, function = spec.source.rpartition(":")
    folder, name = (Path(name).resolve().parent, Path(name).stem) if name.endswith(".py") else (Path.cwd(), name)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        made = getattr(importlib.import_module(name), function)()
    except Exception as error:
        raise InputError(f"cannot make the model {spec.source!r}: {type(error).__name__}: {error}") from error
    if not isinstance(made, tuple | list) or len(made) != 2:
        raise InputError(f"{spec.source} must return (model, tokenizer), not {type(made).__name__}")
    return wrap(made[0], made[1], spec, ours=True)

"""One HTML file for an evaluation, a comparison or a parity result. It needs no network, and holds no script."""

from __future__ import annotations

import base64
import html
import importlib.resources
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

import steelyard
from steelyard.analysis.comparing.results import Comparison
from steelyard.analysis.comparing.runs import ComparedRun, Side
from steelyard.analysis.report import Report
from steelyard.analysis.run import FORMAT, Run
from steelyard.analysis.scoring import report_of
from steelyard.errors import InputError
from steelyard.record.record import Record
from steelyard.render.page import comparisons, evaluations, parities
from steelyard.render.page.blocks import Content
from steelyard.runs.loading import SCORE_FIRST, is_record, load_folder, load_record
from steelyard.utils.atomic import atomic_write
from steelyard.utils.escaping import escape_controls
from steelyard.utils.home import without_home

NAME = "report.html"
_LONGEST = 2000
_GENERATOR = b'<meta name="generator" content="Steelyard'


@dataclass(frozen=True, repr=False)
class Page:
    """A whole HTML document. A notebook shows it in a frame, so that its style stays its own."""

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file, whole or not at all. A file that is not a page of Steelyard's is never replaced."""
        check_path(Path(path))
        try:
            with atomic_write(path) as scratch:
                scratch.write_text(self.html, encoding="utf-8")
        except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
            raise InputError(f"{path} cannot be written ({error.strerror}); name another file") from None

    def __repr__(self) -> str:
        return f"<Page of {len(self.html):,} characters; write it with .save(path)>"

    def _repr_html_(self) -> str:
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox title="Steelyard report" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def check_path(path: Path) -> None:
    """Refuse to replace a folder, or a file that is neither empty nor an earlier page."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / NAME}")
    if path.exists():
        with path.open("rb") as file:
            if not path.is_file() or ((head := file.read(1000)) and _GENERATOR not in head):
                raise InputError(f"{path} exists and is not a Steelyard page; name another file, or delete this one")


def _shown(value: Any) -> Any:
    if type(value) is not str:  # the template's own markup
        return value
    value = without_home(value)
    return escape_controls(value if len(value) <= _LONGEST else f"{value[:_LONGEST]}…")


def _render(content: Content) -> Page:
    environment = jinja2.Environment(
        autoescape=True, finalize=_shown, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    template = environment.from_string(importlib.resources.files(__name__).joinpath("page.html").read_text("utf-8"))
    return Page(template.render(content=content, version=steelyard.__version__, base64=base64.b64encode))


def _of_json(stored: Any, sides: Mapping[str, Side], where: object, *, resample: bool) -> Content:
    if not (isinstance(stored, Mapping) and ("sets" in stored or stored.get("kind") == "parity")):
        raise InputError(f"{where} is not the --json output of a Steelyard command, nor a result; {SCORE_FIRST}")
    if stored.get("format") != FORMAT:
        raise InputError(f"{where} has format {stored.get('format')!r}, and this Steelyard reads {FORMAT}; upgrade it")
    try:
        if stored.get("kind") == "parity":
            return parities.content(stored)
        if stored.get("kind") == "comparison":
            both = {name: (sides[f"{name}.a"], sides[f"{name}.b"]) for name in stored["sets"] if sides}
            return comparisons.content(stored, both)
        return evaluations.content(stored, sides, resample=resample)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        if sides:  # with records at hand, the fault is likelier ours than the file's
            raise
        raise InputError(f"{where} is damaged ({type(error).__name__}: {error}); run its command again") from error


def _of_path(path: Path, *, resample: bool) -> Content:
    if not path.is_file():
        stored, sides = load_folder(path)
        return _of_json(without_home(stored), without_home(sides), path, resample=resample)
    if is_record(path):
        return _content(load_record(path))
    with path.open("rb") as file:
        head = file.read(1000)
    try:
        stored = json.loads(path.read_bytes() if b"{" in head else head)  # a table of any size is told by its start
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is neither a record nor the --json output of a Steelyard command ({error}); {SCORE_FIRST}"
        ) from None
    return _of_json(stored, {}, path, resample=resample)


def _content(result: Any, *, resample: bool = True) -> Content:
    if isinstance(result, str | os.PathLike):
        return _of_path(Path(result), resample=True)
    if isinstance(result, Record):
        result = report_of(result)
    if isinstance(result, Report):
        result = Run({"": result}, result.signature, warnings=result.warnings)
    if isinstance(result, Run):
        tables = result.predictions
        sides = {name: Side(r.record, tables.get(name)) for name, r in result.sets.items() if r.record is not None}
        return evaluations.content(result.to_json(), without_home(sides), resample=resample)
    if isinstance(result, Comparison):
        a, b = map(Side, result.records)
        result = ComparedRun({"": result}, {"": (a, b)}, ("a", "b"), result.warnings)
    if isinstance(result, ComparedRun):
        return comparisons.content(result.to_json(), without_home(dict(result.sides)))
    stored = result.to_json() if hasattr(result, "to_json") else result
    return _of_json(stored, {}, f"this {type(result).__name__}", resample=False)


def page(result: Any) -> Page:
    """The page of a report, a record, a run, a comparison or a parity result; or of a folder or file that holds one."""
    return _render(_content(result))


def add_page(folder: Path) -> None:
    """Write `report.html` into a finished `--out` folder, with no more intervals than come at no cost."""
    _render(_of_path(folder, resample=False)).save(folder / NAME)


def render_page(result: Any) -> Page:
    """Return the page of a result in memory, with no more intervals than come at no cost."""
    return _render(_content(result, resample=False))

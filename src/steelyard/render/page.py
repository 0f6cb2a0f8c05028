"""A document as one HTML file, which loads nothing and holds no script."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from pathlib import Path

import steelyard
from steelyard.errors import InputError
from steelyard.render.blocks import Document
from steelyard.render.plots import draw
from steelyard.render.templates import fill_template
from steelyard.utils.atomic import atomic_write

PAGE_NAME = "report.html"
_GENERATOR = b'<meta name="generator" content="Steelyard'


@dataclass(frozen=True, repr=False)
class Page:
    """A whole HTML file. A notebook shows it in a frame, which keeps the two styles apart."""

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
        raise InputError(f"{path} is a folder; name a file, such as {path / PAGE_NAME}")
    if path.exists() and not _is_empty_or_page(path):
        raise InputError(f"{path} exists and is not a Steelyard page; name another file, or delete this one")


def _is_empty_or_page(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe would wait for a writer.
        return False
    with path.open("rb") as file:
        head = file.read(1000)
    return not head or _GENERATOR in head


def to_page(document: Document) -> Page:
    """Return a document as a page, with its plots drawn."""
    return Page(fill_template("page.html", document=document, draw=draw, version=steelyard.__version__))

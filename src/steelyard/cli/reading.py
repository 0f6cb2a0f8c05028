"""The options that settle how a file is read. Each is a keyword of `read_table`, and defaults to None."""

from __future__ import annotations

from typing import Annotated

import typer

Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header", help="Whether the first row holds the columns' names. Default: judged from the content."
    ),
]
Quoting = Annotated[
    bool | None,
    typer.Option(
        "--quoting/--no-quoting",
        help="Whether quotation marks enclose cells, or are part of the text. Default: judged from the content.",
    ),
]
Separator = Annotated[
    str | None,
    typer.Option(
        metavar="MARK", help="What separates the columns: one character, or the word tab, comma, semicolon or space."
    ),
]
DecimalMark = Annotated[str | None, typer.Option("--decimal", metavar="MARK", help="The decimal mark: point or comma.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text encoding, such as cp1252 or gbk. Default: UTF-8.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet to read, if an xlsx workbook has several.")]

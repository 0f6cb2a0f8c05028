"""The options that settle how a file is read. Each is a keyword of `read_table`, and defaults to None."""

from __future__ import annotations

from typing import Annotated

import typer

Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row holds names. Default: from the content."),
]
Quoting = Annotated[
    bool | None,
    typer.Option(
        "--quoting/--no-quoting", help="Whether quotes enclose cells, or are text. Default: from the content."
    ),
]
Separator = Annotated[
    str | None, typer.Option(metavar="MARK", help="One character, or tab, comma, semicolon or space.")
]
DecimalMark = Annotated[str | None, typer.Option("--decimal", metavar="MARK", help="The decimal mark: point or comma.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The text encoding, such as cp1252 or gbk. Default: UTF-8.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx workbook that has several.")]
